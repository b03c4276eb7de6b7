"""The audit's report."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from torchkiln.audit import gpu_support
from torchkiln.audit.engine import Result
from torchkiln.audit.model import Facts, Finding, GpuRow
from torchkiln.core.units import format_size
from torchkiln.errors import KilnError
from torchkiln.report import load_graph
from torchkiln.report.document import Bars, Block, Heading, Notice, Paragraph, Table, Tone, plural

Outcome = tuple[Path, Result | KilnError]
TITLE = "torchkiln audit"
_SUPPORT_TONES: dict[str, Tone] = {"machine code": "good", "PTX": "", "uncertain": "warning", "no": "bad"}
_SHOWN_FILES, _SHOWN_MESSAGES, _SHOWN_LIBRARIES = 3, 6, 15


def as_json(outcomes: Sequence[Outcome], strict: bool) -> dict[str, object]:
    def entry(result: Result | KilnError) -> dict[str, object]:
        if isinstance(result, KilnError):
            return {
                "passed": False,
                "error": result.message,
                "remedy": result.remedy,
                "facts": None,
                "findings": [],
            }
        return {
            "passed": result.passes(strict),
            "facts": result.subject.facts,
            "findings": result.findings,
            "waived": result.waived,
        }

    return {"schema": 1, "artifacts": [{"path": str(path), **entry(result)} for path, result in outcomes]}


def blocks(outcomes: Sequence[Outcome], strict: bool) -> list[Block]:
    found: list[Block] = []
    if len(outcomes) > 1:
        good = sum(isinstance(result, Result) and result.passes(strict) for _, result in outcomes)
        verdict = "PASS" if good == len(outcomes) else "FAIL"
        found.append(Paragraph(f"{verdict}: {good} of {len(outcomes)} artifacts pass"))
    for path, result in outcomes:
        if isinstance(result, KilnError):
            found.append(Heading(f"UNREADABLE {path.name}", tone="bad"))
            found.append(Notice("error", "bad", result.message, [f"remedy: {result.remedy}"]))
        else:
            found += _artifact(path, result, strict)
    return found


def _artifact(path: Path, result: Result, strict: bool) -> Iterator[Block]:
    subject, facts, passes = result.subject, result.subject.facts, result.passes(strict)
    counts = f"{plural(result.count('error'), 'error')}, {plural(result.count('warning'), 'warning')}"
    yield Heading(f"{'PASS' if passes else 'FAIL'} {path.name or path}: {counts}", tone="good" if passes else "bad")
    yield from _folded(result.findings)
    reasons = dict.fromkeys((waived.finding.check, waived.reason) for waived in result.waived)
    yield from (Notice(f"waived [{check}]", "", reason) for check, reason in reasons)
    yield Heading("Facts", 3)
    yield _summary(facts)
    kernels = gpu_support.main_code(subject.artifact)
    asked = [gpu_support.row(kernels, gpu, facts.cuda, facts.machine) for gpu in subject.policy.gpus]
    for title, rows in (("The GPUs asked about", asked), ("GPUs", facts.gpus)):
        if rows:
            yield Heading(title, 3)
            yield _gpu_table(rows)
    yield load_graph.draw(subject.loading)
    largest = sorted(facts.library_bytes.items(), key=lambda item: -item[1])[:_SHOWN_LIBRARIES]
    sizes = [*largest, ("everything else", facts.bytes - sum(size for _, size in largest))]
    yield Bars("Size by library", [(name, size, format_size(size)) for name, size in sizes])


def _folded(findings: Sequence[Finding]) -> Iterator[Notice]:
    """One notice for each message, however many files share it; the JSON has every finding."""
    by_check: dict[tuple[str, str], dict[str, list[Finding]]] = {}
    for finding in findings:
        by_check.setdefault((finding.severity, finding.check), {}).setdefault(finding.message, []).append(finding)
    for (severity, check), messages in by_check.items():
        label, groups = f"{severity} [{check}]", list(messages.values())
        tone: Tone = "bad" if severity == "error" else "warning"
        for group in groups[:_SHOWN_MESSAGES]:
            names = [finding.file for finding in group if finding.file]
            more = f" and {len(names) - _SHOWN_FILES} more" if names[_SHOWN_FILES:] else ""
            where = [f"in {', '.join(names[:_SHOWN_FILES])}{more}"] if names else []
            yield Notice(label, tone, group[0].message, [*where, f"remedy: {group[0].remedy}"])
        if rest := sum(map(len, groups[_SHOWN_MESSAGES:])):
            yield Notice(label, tone, f"and {rest} more; --format json lists them")


def _summary(facts: Facts) -> Table:
    def having(value: bool | None) -> str:
        return " ".join(name.removeprefix("USE_") for name, actual in facts.features.items() if actual is value)

    packed = f"{format_size(facts.archive_bytes)}, unpacked " if facts.archive_bytes else ""
    rows = {
        "for": f"{facts.system} on {facts.machine}",
        "needs": ", ".join(f"{name} {version}" for name, version in facts.system_floor.items()),
        "CUDA": facts.cuda and f"{facts.cuda}, CUPTI {facts.cupti or 'not settled'}",
        "with": having(True),
        "without": having(False),
        "not settled": having(None),
        "size": f"{packed}{format_size(facts.bytes)} in {plural(facts.files, 'file')}",
    }
    return Table((facts.kind, f"PyTorch {facts.version or ''}"), [(k, v) for k, v in rows.items() if v])


def _gpu_table(rows: Sequence[GpuRow]) -> Table:
    cells = [(row.capability, row.generation, ", ".join(row.examples), row.support, row.note) for row in rows]
    return Table(("capability", "generation", "such as", "runs", ""), cells, [_SUPPORT_TONES[r.support] for r in rows])
