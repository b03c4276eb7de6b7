"""The steps of a remedy, as commands to copy."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from torchkiln.audit.findings import Finding, Step
from torchkiln.core import process
from torchkiln.report.document import Block, Heading, Notice, Paragraph

TITLE = "torchkiln fix"
_SHOWN_FAULTS = 6


def blocks(steps: Sequence[Step], title: str = "What to do") -> Iterator[Block]:
    if steps:
        yield Heading(title)
    for number, step in enumerate(steps, 1):
        yield Notice(f"step {number}", "", step.why, verbatim=process.quote(step.command))


def stated(fault: Finding) -> str:
    """Some messages speak of "it" or "the file", which the audit's report names beneath them."""
    is_unnamed = fault.file and fault.message.startswith(("it ", "its ", "the file "))
    return f"{fault.file}: {fault.message}" if is_unnamed else fault.message


def of_fix(
    environment: Path, gpus: Sequence[str], faults: Sequence[Finding], steps: Sequence[Step], left: Sequence[Step]
) -> list[Block]:
    held_to = f"for {' and '.join(gpus)}" if gpus else "with no GPU in mind; --gpu names one"
    if not steps:
        return [Heading(f"{environment} is sound, judged {held_to}", tone="good")]
    if not left:
        return [Heading(f"{environment} is mended: it passes the audit and imports", tone="good")]
    if left != steps:
        return list(blocks(left, f"What is left for you to do for {environment}"))
    found: list[Block] = [Heading(f"What is wrong with {environment}", tone="bad")]
    found += (Notice("fault", "bad", stated(fault)) for fault in faults[:_SHOWN_FAULTS])
    if rest := faults[_SHOWN_FAULTS:]:
        found.append(Paragraph(f"  and {len(rest)} more; `torchkiln audit` lists them"))
    found += blocks(steps)
    if any(step.command and step.kind not in ("driver", "other") for step in steps):
        found.append(
            Heading("With --apply, torchkiln runs the commands that install or build, and checks the result.", 3)
        )
    return found
