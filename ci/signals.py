"""How nox and invoke pass a signal on to the torchkiln that they run. This uses the standard library only."""

import os
import signal
from collections.abc import Callable
from types import FrameType


def on_stop(handler: Callable[[int, FrameType | None], object]) -> None:
    """Handle the signals that ask a program to end, but for those that its caller ignores, as nohup does."""
    for name in ("SIGINT", "SIGTERM", "SIGHUP"):
        if hasattr(signal, name) and signal.getsignal(getattr(signal, name)) != signal.SIG_IGN:
            signal.signal(getattr(signal, name), handler)


def launcher_env() -> dict[str, str]:
    """Makes torchkiln end when this process is killed outright."""
    return {"TORCHKILN_LAUNCHER": str(os.getpid())}
