"""The first real error in a build's output, and whether the machine or the code is to blame."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from torchkiln.errors import DiskFull, KilnError

_ERROR = re.compile(
    r"^CMake Error|^ninja: error|^Traceback |\b(fatal )?error( [A-Z]+\d+)? ?:|undefined (reference|symbol)"
    r"|^nvcc fatal|^\S*(ld|mold): (?!warning)",
    re.MULTILINE,
)
_FAILED = re.compile(r"^FAILED: (?:\[code=\d+\] )?(.*?) *\n.*\n", re.MULTILINE)
_NEXT_STEP = re.compile(r"^\[\d+/\d+\] ", re.MULTILINE)
_OUT_OF_MEMORY = re.compile(
    r"Killed signal terminated program|out of memory allocating|virtual memory exhausted|died due to signal 9"
    r"|^FAILED: \[code=137\]|^Killed$|terminated with signal 9|unable to execute command: Killed|error C1060"
    r"|LLVM ERROR: out of memory|cannot allocate memory",
    re.MULTILINE | re.IGNORECASE,
)
_DISK_FULL = re.compile(r"No space left on device|Disk quota exceeded|not enough space on the disk|Disk full\?")
_CACHE_BROKEN = re.compile(r"^ccache: error", re.MULTILINE)
_NOT_FOUND = re.compile(r"(not|n't) (be )?(find|found)|NOTFOUND|unable to (find|locate)|is missing", re.IGNORECASE)
_CONTEXT_LINES = 12
_LINE_LENGTH = 400


def out_of_memory(output: str) -> bool:
    return bool(_OUT_OF_MEMORY.search(output))


def machine_failed(output: str) -> bool:
    return out_of_memory(output) or bool(_DISK_FULL.search(output))


def cache_broken(output: str) -> bool:
    return bool(_CACHE_BROKEN.search(output))


def failed_steps(output: str) -> Iterator[tuple[str, str]]:
    """What each failed step was to make, and what it printed."""
    for failure in _FAILED.finditer(output):
        following = _NEXT_STEP.search(output, failure.end())
        yield failure[1], output[failure.end() : following.start() if following else None]


def failed_output(output: str) -> str | None:
    """The first file that a failed step was to make."""
    return next((made.partition(" ")[0] for made, _ in failed_steps(output)), None)


def first_error(output: str) -> str:
    """Warnings and other steps' output are passed over, as is the failing command's very long line."""
    failed = _FAILED.search(output)
    text = output[failed.end() :] if failed else output
    if match := _ERROR.search(text):
        lines = text[text.rfind("\n", 0, match.start()) + 1 :].split("\n", 200)[:200]
        if lines[0].startswith("Traceback"):  # Its cause is at its end.
            end = next((i for i, line in enumerate(lines[1:], 1) if not line.startswith(" ")), len(lines))
            lines = lines[max(end - 2, 0) : end + 1]
    else:
        lines = text.splitlines()[:_CONTEXT_LINES] if failed else text.splitlines()[-_CONTEXT_LINES:]
    shown: list[str] = []
    for line in lines[:_CONTEXT_LINES]:
        if shown and line.startswith(("ninja: build stopped", "FAILED: ", "-- ")):
            break
        shown.append(line[:_LINE_LENGTH])
    return "\n".join(shown).rstrip()


def for_installed_copies(options: Mapping[str, str], error: str) -> str | None:
    """The remedy, if CMake's `error` may mean that an option such as ``USE_SYSTEM_ONNX`` found nothing."""
    asked = [name for name, value in options.items() if name.startswith("USE_SYSTEM_") and value == "ON"]
    if not asked or not _NOT_FOUND.search(" ".join(error.split())):
        return None
    named = [name for name in asked if name.split("_")[2].lower() in error.lower()]
    if not named and "USE_SYSTEM_LIBS" not in asked:
        return None
    return where_to_install(named[0] if named else "USE_SYSTEM_LIBS")


def where_to_install(option: str) -> str:
    return (
        f"{option}=ON needs a copy where the toolchain looks. Add its conda-forge package to toolchain.packages of "
        "the target or its folder to toolchain.roots, or use --toolchain system to search /usr."
    )


def explain(what: str, output: str, log: Path) -> KilnError:
    if _DISK_FULL.search(output):
        return DiskFull(f"the disk filled up during {what}", "Free some space; the same command continues.")
    where = f" at {name}" if (name := failed_output(output)) else ""
    if out_of_memory(output):
        return KilnError(
            f"{what} ran out of memory{where}",
            "Give the build more memory, or try --no-batch; the same command continues.",
        )
    batched = "To rule out a clash within this unity group, add --no-batch. " if "/batch-" in where else ""
    return KilnError(
        f"{what} failed{where}:\n{first_error(output)}",
        f"Correct that, and the same command continues. {batched}The full log is {log}.",
    )
