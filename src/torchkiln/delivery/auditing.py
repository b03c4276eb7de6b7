"""Read artifacts, judge them and keep the reports: the one place where inspect, audit and report meet."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from msgspec.structs import replace

from torchkiln.audit import engine, policy, subject
from torchkiln.audit.examine import examine
from torchkiln.audit.findings import Finding, Policy
from torchkiln.core import console, files, owned
from torchkiln.core.shell import Shell
from torchkiln.errors import KilnError, UsageError
from torchkiln.inspect import artifact
from torchkiln.model import record
from torchkiln.model.config import Config
from torchkiln.model.record import BuildRecord
from torchkiln.model.targets import Target
from torchkiln.remedy import steps
from torchkiln.report import audit as report
from torchkiln.report import document
from torchkiln.report.audit import Outcome

PolicyFor = Callable[[record.BuildRecord | None], Policy]


def named_target(settings: Config, name: str | None) -> Target | None:
    return None if name is None else settings.target(name)


def policy_for(settings: Config, built: BuildRecord | None, target: Target | None) -> Policy:
    """A build's record wins over its target, since it also knows what the command line changed.

    Waivers are those of the target that was named. With none named, they are the record's and its target's.
    """
    if built is None or (target and target.name != built.target):
        return policy.of_target(target) if target else Policy()
    own = target or settings.targets.get(built.target)
    waivers = (*(() if target else built.waivers), *(policy.of_target(own).waivers if own else ()))
    recorded = policy.of_record(built, settings.platforms.get(built.platform))
    return replace(recorded, waivers=tuple(dict.fromkeys(waivers)))


def audit(shell: Shell, paths: Sequence[Path], policy_for: PolicyFor) -> list[Outcome]:
    """An artifact that cannot be read does not keep the others from being audited."""
    read: dict[Path, tuple[subject.Subject, list[Finding]] | KilnError] = {}
    for path in paths:
        try:
            built = record.beside(path)
            read[path] = (
                examine(shell, artifact.read(shell, path, extension=True), policy_for(built)),
                _against_record(path, built),
            )
        except UsageError as problem:
            read[path] = problem
    subjects = [entry[0] for entry in read.values() if isinstance(entry, tuple)]
    return [
        (path, steps.attach(shell, engine.judge(entry[0], subjects, entry[1])) if isinstance(entry, tuple) else entry)
        for path, entry in read.items()
    ]


def _against_record(path: Path, built: record.BuildRecord | None) -> list[Finding]:
    if built is None or any((wheel.file, wheel.sha256) == (path.name, files.sha256(path)) for wheel in built.wheels):
        return []
    message = f"the wheel is not the one that {record.FILE_NAME} describes"
    return [Finding("wheel-record", "error", None, message, "Use the wheel as it was built, or move the record away.")]


def status(outcomes: Sequence[Outcome], strict: bool) -> int:
    results = [result for _, result in outcomes if isinstance(result, engine.Result)]
    return 2 if len(results) < len(outcomes) else int(not all(result.passes(strict) for result in results))


def require_pass(
    shell: Shell,
    paths: Sequence[Path],
    policy: Policy,
    out: Path,
    name: str = "audit",
    before_reporting: Callable[[bool], Mapping[str, str] | None] = lambda _: None,
    beside: Sequence[Path] = (),
) -> None:
    """Audit what torchkiln has just made, and leave the reports in `out`.

    `before_reporting` is given the verdict, so that what passed is in place before a report says so. It may
    return words to add to each artifact's verdict, by its name.
    `beside` is what they are to run with, and is not judged.
    """
    console.step(f"Auditing {', '.join(path.name for path in paths)}")
    outcomes = audit(shell, [*paths, *beside], lambda _: policy)[: len(paths)]
    remarks = before_reporting(not status(outcomes, strict=False))
    blocks = report.blocks(outcomes, strict=False, remarks=remarks)
    named = [(out / path.name, result) for path, result in outcomes]
    made = owned.Record(out)
    made.write(out / f"{name}.json", console.to_json(report.as_json(named, strict=False)))
    made.write(out / f"{name}.md", document.as_markdown(blocks) + "\n")
    made.write(out / f"{name}.html", document.as_html(blocks, report.TITLE))
    verdicts = [b for b in blocks if isinstance(b, document.Notice) or (isinstance(b, document.Heading) and b.tone)]
    console.info(document.as_text(verdicts))
    if status(outcomes, strict=False):
        raise KilnError(
            f"the audit failed, so nothing was delivered; its report is {out / name}.html",
            "Correct the cause, or waive the finding with a reason in torchkiln.toml.",
        )
