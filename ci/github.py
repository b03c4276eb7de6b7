"""What a step tells GitHub: outputs, the job summary, and the files to upload."""

import os
import shutil
from collections.abc import Iterable
from pathlib import Path

DIST = Path("dist")
OUTBOX = Path("outbox")
# GitHub drops a summary of over 1 MiB whole.
SUMMARY_BYTES = 10**6


def _append(variable: str, text: str) -> None:
    """Away from a runner, the text is printed."""
    if path := os.environ.get(variable):
        with Path(path).open("a", encoding="utf-8") as stream:
            stream.write(text)
    else:
        print(text, end="")


def output(name: str, value: str) -> None:
    if "\n" in value or "\r" in value:
        raise ValueError(f"the output {name} is not one line")
    _append("GITHUB_OUTPUT", f"{name}={value}\n")


def summarise(verdict: str, reports: Iterable[Path]) -> None:
    text = "\n\n".join([verdict, *(path.read_text("utf-8", "replace") for path in reports if path.is_file())])
    if len(text.encode()) > SUMMARY_BYTES:
        text = text.encode()[:SUMMARY_BYTES].decode(errors="ignore") + "\n\nThe rest is in this run's artifacts."
    _append("GITHUB_STEP_SUMMARY", f"{text}\n")


def link_or_copy(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    target.unlink(missing_ok=True)
    try:
        os.link(source, target)
    except OSError:
        shutil.copyfile(source, target)


def hand_over(paths: Iterable[Path]) -> None:
    """Put a step's own part of ``dist`` where the workflow uploads from, under the same names."""
    for path in paths:
        for file in filter(Path.is_file, (path, *path.rglob("*"))):
            link_or_copy(file, OUTBOX / file.relative_to(DIST))
