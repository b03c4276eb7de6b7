"""The audit's report. It begins with two answers: do the extensions fit, and does it all run on these GPUs?"""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import msgspec

from torchkiln.audit import gpu_checks
from torchkiln.audit.engine import Result
from torchkiln.audit.findings import SERVED, Answer, Facts, Finding, some
from torchkiln.audit.subject import Subject
from torchkiln.core import process
from torchkiln.core.units import format_size
from torchkiln.devices import vendors
from torchkiln.errors import KilnError
from torchkiln.model.gpus import DriverFloor
from torchkiln.report import load_graph, steps
from torchkiln.report.document import Bars, Block, Heading, Notice, Paragraph, Table, Tone, plural

_SHOWN_FILES = 3
_VERDICTS: dict[str, tuple[str, Tone]] = {"no": ("NO", "bad"), "uncertain": ("MAYBE", "warning")}
_YES: tuple[str, Tone] = ("YES", "good")
Outcome = tuple[Path, Result | KilnError]
TITLE = "torchkiln audit"
_SHOWN_MESSAGES, _SHOWN_LIBRARIES = 6, 15


def _named(facts: Facts) -> str:
    return f"{facts.name} {facts.version or ''}".strip()


def _details(finding: Finding, result: Result) -> list[str]:
    where = [f"in {some(finding.files, _SHOWN_FILES)}"] if finding.files else []
    return [*where, *_remedy(finding, result)]


def _remedy(finding: Finding, result: Result) -> list[str]:
    """None where the steps at the end of the answers are the remedy."""
    commands = [process.quote(step.command) or step.why for step in result.steps]
    is_in_steps = finding.mend is not None and any(command in finding.remedy for command in commands)
    return [] if is_in_steps else [f"remedy: {finding.remedy}"]


def _answers(result: Result) -> Iterator[tuple[Facts, Answer]]:
    facts = result.subject.facts
    return ((one, answer) for one in (facts, *facts.extensions) for answer in one.answers)


def _is_answered(finding: Finding) -> bool:
    """Whether the answers show this finding."""
    return finding.gpu is not None or (finding.extension is not None and finding.severity == "error")


def _extension_blocks(results: Sequence[Result]) -> Iterator[Block]:
    notices = []
    for result in results:
        subject = result.subject
        hosts = " or ".join(dict.fromkeys(_named(host.facts) for host in result.hosts or [subject]))
        described = [subject.facts] if subject.is_extension else subject.facts.extensions
        for facts in described:
            own = (one for one in result.findings if one.extension == facts.name and one.severity == "error")
            if faults := [one for one in own if one.gpu is None]:
                for one in faults:
                    title = one.message if one.check == "extension" else f"{_named(facts)}: {one.message}"
                    notices.append(Notice(*_VERDICTS["no"], title, _details(one, result)))
            elif result.hosts or subject.artifact.is_torch:
                notices.append(Notice(*_YES, f"{_named(facts)} fits {hosts}"))
            else:
                advice = "Give torch's wheel too, or audit the environment."
                notices.append(Notice("NOT KNOWN", "", f"{_named(facts)} was not compared with a torch", [advice]))
    if notices:
        yield Heading("Do the extensions load?")
        yield from sorted(notices, key=lambda notice: notice.tone != "bad")


def _gpu_blocks(results: Sequence[Result]) -> Iterator[Block]:
    by_gpu: dict[str, list[Notice]] = {}
    for result in results:
        for facts, answer in _answers(result):
            alike = sum(_named(other.subject.facts) == _named(facts) for other in results) > 1
            name = result.subject.artifact.path.name if alike else _named(facts)
            driver = f", with driver {answer.driver} or later" if answer.driver else ""
            how, lines = f"it runs as {answer.support}{driver}", [answer.note] if answer.note else []
            if not answer.is_served:
                own = (one for one in result.findings if one.gpu == answer.gpu and one.remedy == answer.remedy)
                how, lines = answer.note, next((_remedy(one, result) for one in own), [])
            notice = Notice(*_VERDICTS.get(answer.support, _YES), f"{name}: {how}", lines)
            by_gpu.setdefault(gpu_checks.about(answer), []).append(notice)
    for gpu, notices in by_gpu.items():
        yield Heading(f"Does it run on {gpu}?")
        yield from notices


def _stated(finding: Finding) -> dict[str, object]:
    return {key: value for key, value in msgspec.structs.asdict(finding).items() if key not in ("mend", "gpu")}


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
            "findings": list(map(_stated, result.findings)),
            "waived": [{"finding": _stated(one.finding), "reason": one.reason} for one in result.waived],
            "steps": result.steps,
        }

    return {"schema": 1, "artifacts": [{"path": str(path), **entry(result)} for path, result in outcomes]}


def blocks(outcomes: Sequence[Outcome], strict: bool, remarks: Mapping[str, str] | None = None) -> list[Block]:
    """What was asked, then each artifact's verdict with the findings that are left, then the facts.

    `remarks` end the verdicts of the artifacts of those names.
    """
    results = [result for _, result in outcomes if isinstance(result, Result)]
    found = [*_extension_blocks(results), *_gpu_blocks(results)]
    found += steps.blocks(list(dict.fromkeys(step for result in results for step in result.steps)))
    if len(outcomes) > 1:
        good = sum(result.passes(strict) for result in results)
        verdict = "PASS" if good == len(outcomes) else "FAIL"
        found.append(Heading(f"{verdict}: {good} of {len(outcomes)} artifacts pass"))
    for path, result in outcomes:
        if isinstance(result, KilnError):
            found.append(Heading(f"UNREADABLE {path.name}", tone="bad"))
            found.append(Notice("error", "bad", result.message, [f"remedy: {result.remedy}"]))
        else:
            found += _verdict(path, result, strict, (remarks or {}).get(path.name))
    for result in results:
        found += _facts(result.subject)
    return found


def _verdict(path: Path, result: Result, strict: bool, remark: str | None) -> Iterator[Block]:
    passes = result.passes(strict)
    counts = f"{plural(result.count('error'), 'error')}, {plural(result.count('warning'), 'warning')}"
    if remark:
        counts += f"; {remark}"
    yield Heading(f"{'PASS' if passes else 'FAIL'} {path.name or path}: {counts}", tone="good" if passes else "bad")
    left = [finding for finding in result.findings if not _is_answered(finding)]
    if above := len(result.findings) - len(left):
        yield Paragraph(f"That includes {plural(above, 'finding')} from the answers above.")
    yield from _folded(left, result)
    reasons = dict.fromkeys((waived.finding.check, waived.reason) for waived in result.waived)
    yield from (Notice(f"waived [{check}]", "", reason) for check, reason in reasons)


def _folded(findings: Sequence[Finding], result: Result) -> Iterator[Notice]:
    by_check: dict[tuple[str, str], list[Finding]] = {}
    for finding in findings:
        by_check.setdefault((finding.severity, finding.check), []).append(finding)
    for (severity, check), group in by_check.items():
        label = f"{severity} [{check}]"
        tone: Tone = "bad" if severity == "error" else "warning"
        yield from (Notice(label, tone, one.message, _details(one, result)) for one in group[:_SHOWN_MESSAGES])
        if rest := group[_SHOWN_MESSAGES:]:
            yield Notice(label, tone, f"and {len(rest)} more; --format json lists them")


def _facts(subject: Subject) -> Iterator[Block]:
    facts = subject.facts
    yield Heading(f"Facts of {_named(facts)}")
    yield _summary(facts)
    if columns := [one for one in (facts, *facts.extensions) if one.gpus]:
        yield Heading("GPUs", 3)
        yield _gpu_table(columns, {answer.capability for one in columns for answer in one.answers})
    if any("amdgpu" in code for code in facts.gpu_code.values()):
        yield Heading("AMD's GPUs", 3)
        yield Table(("target", "has code in"), list(vendors.architectures(subject).items()))
    yield load_graph.draw(subject.loading)
    largest = sorted(facts.library_bytes.items(), key=lambda item: -item[1])[:_SHOWN_LIBRARIES]
    sizes = [*largest, ("everything else", facts.bytes - sum(size for _, size in largest))]
    yield Bars("Size by library", [(name, size, format_size(size)) for name, size in sizes])


def _summary(facts: Facts) -> Table:
    def having(value: bool | None) -> str:
        return " ".join(name.removeprefix("USE_") for name, actual in facts.features.items() if actual is value)

    packed = f"{format_size(facts.archive_bytes)}, unpacked " if facts.archive_bytes else ""
    driver = facts.driver_floor or DriverFloor(None, None)
    floors = {"machine code": driver.machine_code, "PTX": driver.ptx}
    rows = {
        "kind": f"{facts.kind} for {facts.system} on {facts.machine}",
        "needs": ", ".join(f"{name} {version}" for name, version in facts.system_floor.items()),
        "Python": facts.requires_python,
        "C++ ABI": {True: "new (cxx11)", False: "old (pre-cxx11)", None: ""}[facts.cxx11_abi],
        "CUDA": facts.cuda and facts.cuda + (f", CUPTI {facts.cupti or 'not settled'}" if facts.features else ""),
        "oldest driver": ", ".join(f"{floor} for {code}" for code, floor in floors.items() if floor),
        "ROCm": "torchkiln judges its GPU code, and does not build it" if facts.features.get("USE_ROCM") else "",
        "not judged": "; ".join(dict.fromkeys(what for one in (facts, *facts.extensions) for what in one.not_judged)),
        "CPU kernels": " ".join(facts.cpu_variants),
        "with": having(True),
        "without": having(False),
        "not settled": having(None),
        "extensions": ", ".join(map(_named, facts.extensions)),
        "size": f"{packed}{format_size(facts.bytes)} in {plural(facts.files, 'file')}",
    }
    return Table(("fact", "value"), [(name, value) for name, value in rows.items() if value])


def _gpu_table(packages: Sequence[Facts], asked: set[str]) -> Table:
    """A GPU that nobody asked about is no fault, so only those that are served have a colour."""
    cells, tones = [], list[Tone]()
    for rows in zip(*(facts.gpus for facts in packages), strict=True):
        gpu, notes = rows[0], "; ".join(dict.fromkeys(row.note for row in rows if row.note))
        is_asked, is_served = gpu.capability in asked, all(row.support in SERVED for row in rows)
        capability = f"{gpu.capability} (asked)" if is_asked else gpu.capability
        cells.append((capability, gpu.generation, ", ".join(gpu.examples), *(row.support for row in rows), notes))
        tones.append("good" if is_served else "bad" if is_asked else "")
    return Table(("capability", "generation", "such as", *(facts.name for facts in packages), "note"), cells, tones)
