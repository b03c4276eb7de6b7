"""From the log of a process that crashed or hung to the few lines that say where."""

import re

_NEXT_TEST = "--- the next test starts ---"
_TIMEOUT = r"Timeout \(\d[\w:., ]*\)!"
# pytest's progress marks come without a line break, so these need not start a line.
_CAUSE = re.compile(rf"terminate called|libc\+\+abi: terminating|Fatal Python error|Windows fatal exception|{_TIMEOUT}")
_THREAD = re.compile(r"^(?=(?:Current thread|Thread) 0x|Stack \(most recent)", re.MULTILINE)
_HARNESS = re.compile(r'File "(<frozen |.*[/\\](_pytest|pluggy|unittest|verify[/\\]inside)[/\\])')
_CAUSE_LINES, _INNER_FRAMES, _OUTER_FRAMES, _THREADS = 6, 6, 4, 3
_TAIL = 6000


def explain(log: str) -> str:
    """The cause and the stacks of a crash or a hang, if the last test had one, and otherwise the end of the log."""
    text = log.replace("\r\n", "\n").rpartition(_NEXT_TEST)[2]
    if not (cause := _CAUSE.search(text)):
        return text[-_TAIL:].strip()
    head, *threads = _THREAD.split(text[cause.start() :])
    # The thread that crashed is marked. Of a process that hung, the main thread is printed last.
    threads.reverse()
    threads.sort(key=lambda thread: not thread.startswith("Current"))
    lines = [
        *filter(None, head.splitlines()[:_CAUSE_LINES]),
        *(line for one in threads[:_THREADS] for line in _own(one)),
    ]
    return "\n".join(line[:400] for line in lines)


def _own(thread: str) -> list[str]:
    """Where a thread was, and which line of the test led there. The frames of the test runner tell nothing."""
    title, *rest = thread.splitlines()
    frames = [line for line in rest if line.startswith("  File ") and not _HARNESS.search(line)]
    if len(frames) > _INNER_FRAMES + _OUTER_FRAMES:
        frames[_INNER_FRAMES:-_OUTER_FRAMES] = ["  ..."]
    return [title, *frames] if frames else []


def is_dump(explanation: str) -> bool:
    return bool(_CAUSE.match(explanation))


def timed_out(explanation: str) -> bool:
    return bool(re.search(_TIMEOUT, explanation))
