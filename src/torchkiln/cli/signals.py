"""Ctrl-C, SIGTERM and SIGHUP end every command in the same way: promptly, and with nothing left behind."""

import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from torchkiln.core import console, process, stopping, temporary

STATUS = 130
_SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK") if hasattr(signal, name)]
# Container runtimes and CI runners follow their signal with a kill after about ten seconds.
_GRACE_SECONDS = 6


def report() -> int:
    with suppress(OSError):  # After SIGHUP the terminal is gone.
        console.error("interrupted", "Run the same command to continue.")
    return STATUS


def _leave() -> None:
    """A thread is blocked where no exception reaches it, such as in a read from a silent server."""
    try:
        process.end_all()
        temporary.remove_all()
        report()
    finally:
        os._exit(STATUS)


def _follow(launcher: int, done: threading.Event) -> None:
    """nox and invoke cannot pass ``kill -9`` on, so they ask to be watched."""
    while not done.wait(0.5):
        if os.getppid() != launcher:
            os.kill(os.getpid(), signal.SIGTERM)
            return


@contextmanager
def handled() -> Iterator[None]:
    """The first signal raises KeyboardInterrupt. Later ones are ignored, so that they cannot break the clean-up."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    deadline, done, threads = threading.Timer(_GRACE_SECONDS, _leave), threading.Event(), set(threading.enumerate())
    deadline.daemon = True

    def stop(*_: object) -> None:
        if not done.is_set():
            done.set()
            deadline.start()
            stopping.request()

    # A signal that we were started to ignore, as by nohup, stays ignored.
    before = {number: signal.signal(number, stop) for number in _SIGNALS if signal.getsignal(number) != signal.SIG_IGN}
    if os.environ.get("TORCHKILN_LAUNCHER") == str(os.getppid()):
        threading.Thread(target=_follow, args=(os.getppid(), done), daemon=True).start()
    try:
        yield
    finally:
        done.set()
        process.end_all()
        # Python waits for worker threads at exit. While there are any, the request and its deadline must stand.
        if not stopping.requested.is_set() or all(thread.daemon for thread in set(threading.enumerate()) - threads):
            deadline.cancel()
            stopping.requested.clear()
            for number, handler in before.items():
                signal.signal(number, handler)
