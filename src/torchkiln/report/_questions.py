"""The answers that an audit's report begins with: do the extensions fit, and does it all run on these GPUs?"""

from collections.abc import Iterator, Sequence

from torchkiln.audit._causes import some
from torchkiln.audit.engine import Result
from torchkiln.audit.model import Answer, Facts, Finding
from torchkiln.report.document import Block, Heading, Notice, Tone

_SHOWN_FILES = 3
_VERDICTS: dict[str, tuple[str, Tone]] = {"no": ("NO", "bad"), "uncertain": ("MAYBE", "warning")}
_YES: tuple[str, Tone] = ("YES", "good")


def named(facts: Facts) -> str:
    return f"{facts.name} {facts.version or ''}".strip()


def details(finding: Finding) -> list[str]:
    where = [f"in {some(finding.files, _SHOWN_FILES)}"] if finding.files else []
    return [*where, f"remedy: {finding.remedy}"]


def _answers(result: Result) -> Iterator[tuple[Facts, Answer]]:
    facts = result.subject.facts
    return ((one, answer) for one in (facts, *facts.extensions) for answer in one.answers)


def _is_about_a_gpu(result: Result, finding: Finding) -> bool:
    return any(answer.remedy == finding.remedy for _, answer in _answers(result))


def is_answered(result: Result, finding: Finding) -> bool:
    """Whether the answers show this finding."""
    return _is_about_a_gpu(result, finding) or (finding.extension is not None and finding.severity == "error")


def extensions(results: Sequence[Result]) -> Iterator[Block]:
    notices = []
    for result in results:
        subject = result.subject
        hosts = " or ".join(dict.fromkeys(named(host.facts) for host in result.hosts or [subject]))
        for facts in subject.facts.extensions if subject.artifact.is_torch else [subject.facts]:
            own = (one for one in result.findings if one.extension == facts.name and one.severity == "error")
            if faults := [one for one in own if not _is_about_a_gpu(result, one)]:
                for one in faults:
                    title = one.message if one.check == "extension" else f"{named(facts)}: {one.message}"
                    notices.append(Notice(*_VERDICTS["no"], title, details(one)))
            elif result.hosts or subject.artifact.is_torch:
                notices.append(Notice(*_YES, f"{named(facts)} fits {hosts}"))
            else:
                advice = "Give torch's wheel too, or audit the environment."
                notices.append(Notice("NOT KNOWN", "", f"{named(facts)} was not compared with a torch", [advice]))
    if notices:
        yield Heading("Do the extensions load?")
        yield from sorted(notices, key=lambda notice: notice.tone != "bad")


def gpus(results: Sequence[Result]) -> Iterator[Block]:
    by_gpu: dict[str, list[Notice]] = {}
    for result in results:
        for facts, answer in _answers(result):
            alike = sum(named(other.subject.facts) == named(facts) for other in results) > 1
            name = result.subject.artifact.path.name if alike else named(facts)
            driver = f", with driver {answer.driver} or later" if answer.driver else ""
            how = answer.note if answer.remedy else f"it runs as {answer.support}{driver}"
            lines = [f"remedy: {answer.remedy}"] if answer.remedy else []
            notice = Notice(*_VERDICTS.get(answer.support, _YES), f"{name}: {how}", lines)
            by_gpu.setdefault(answer.gpu, []).append(notice)
    for gpu, notices in by_gpu.items():
        yield Heading(f"Does it run on GPUs of capability {gpu}?")
        yield from notices
