"""Run every check, and set waived findings aside."""

import dataclasses
from collections.abc import Iterable, Iterator, Sequence
from fnmatch import fnmatchcase

from msgspec.structs import replace

from torchkiln.audit import (
    content_checks,
    environment_checks,
    extension_checks,
    feature_checks,
    gpu_checks,
    loading_checks,
    packaging_checks,
    processor_checks,
    symbol_checks,
    system_checks,
)
from torchkiln.audit.findings import Finding, Mend, Step, Waived, merged
from torchkiln.audit.subject import Subject
from torchkiln.devices import vendors
from torchkiln.model.targets import Waiver

_OF_TORCH = (
    feature_checks.features,
    loading_checks.unresolved,
    symbol_checks.undefined,
    loading_checks.openmp,
    loading_checks.opened_by_name,
    content_checks.lost_modules,
    extension_checks.not_judged,
    environment_checks.unmet_requirements,
    environment_checks.claimed_twice,
    environment_checks.several_releases,
)
# Whether it runs: this is all that is asked of an extension that is installed already.
_OF_RUNNING = (
    system_checks.exec_stack,
    system_checks.page_size,
    processor_checks.cpu_baseline,
    system_checks.load_commands,
    loading_checks.numpy,
    packaging_checks.layout,
)
_OF_FILES = (
    system_checks.machine,
    system_checks.modes,
    packaging_checks.wheel_record,
    packaging_checks.python_modules,
)
# Only a packager can act on these, so an environment that is in use is spared them.
_OF_PACKAGING_TORCH = (
    loading_checks.driver_link,
    system_checks.cxx_abi,
    content_checks.lost_headers,
    content_checks.kernels,
)
_OF_PACKAGING = (
    loading_checks.rpath,
    system_checks.glibc,
    system_checks.macos_target,
    loading_checks.cxx_runtime,
    system_checks.archive,
    content_checks.surplus,
    content_checks.stray_packages,
    packaging_checks.cmake_metadata,
    packaging_checks.wheel_tag,
    packaging_checks.requirements,
)
# In an environment, an error of these means that the package's files are not as they were installed.
_OF_DAMAGE = ("layout", "wheel-record", "contents", "wheel-tag", "features")


@dataclasses.dataclass(frozen=True)
class Result:
    subject: Subject
    findings: tuple[Finding, ...]
    waived: tuple[Waived, ...]
    hosts: tuple[Subject, ...] = ()
    """For an extension's package, each torch that it was judged against."""
    steps: tuple[Step, ...] = ()
    """What mends the errors, in order."""

    def count(self, severity: str) -> int:
        return sum(finding.severity == severity for finding in self.findings)

    def passes(self, strict: bool) -> bool:
        return not (self.findings if strict else self.count("error"))


def _covers(waiver: Waiver, finding: Finding) -> bool:
    file = finding.file or ""
    named = fnmatchcase(file, waiver.file) or fnmatchcase(file.rpartition("/")[2], waiver.file)
    return waiver.check.lower() == finding.check and named and waiver.match in finding.message


def _with_answers(package: Subject, torch: Subject | None, found: list[Finding]) -> Subject:
    """The package with its answers for the GPUs. What is wrong goes into `found`."""
    answers = list(gpu_checks.answers(package, torch))
    name = package.facts.name if package.is_extension else None
    found += (replace(finding, extension=name) for _, finding in answers if finding)
    extensions = tuple(_with_answers(extension, package, found) for extension in package.extensions)
    facts = replace(
        package.facts,
        answers=tuple(answer for answer, _ in answers),
        extensions=tuple(extension.facts for extension in extensions),
    )
    return dataclasses.replace(package, facts=facts, extensions=extensions)


def _of_running(package: Subject) -> Iterator[Finding]:
    for vendor in vendors.ALL:
        yield from vendor.findings(package)
    for check in _OF_RUNNING:
        yield from check(package)


def _of_extension(extension: Subject, hosts: Sequence[Sequence[Subject]]) -> Iterator[Finding]:
    found = [finding for host in hosts or [[]] for finding in extension_checks.check(extension, host)]
    found += _of_running(extension)
    return (replace(finding, extension=extension.facts.name) for finding in found)


def _found(subject: Subject, others: Sequence[Subject], hosts: Sequence[Sequence[Subject]]) -> Iterator[Finding]:
    subject = dataclasses.replace(subject, in_stack=any(one.in_stack for one in (subject, *others)))
    is_torch = subject.artifact.is_torch
    if not is_torch and not subject.is_extension:
        yield from packaging_checks.damaged(subject)
        return
    for extension in subject.extensions:
        yield from _of_extension(extension, [[subject]])
    yield from _of_running(subject) if is_torch else _of_extension(subject, hosts)
    checks = [*(_OF_TORCH if is_torch else ()), *_OF_FILES]
    if not subject.is_in_use:
        checks += [*(_OF_PACKAGING_TORCH if is_torch else ()), *_OF_PACKAGING]
    for check in checks:
        yield from check(subject)
    yield from packaging_checks.siblings(subject, others)


def _with_mend(finding: Finding, subject: Subject) -> Finding:
    is_damage = subject.disk and finding.check in _OF_DAMAGE and finding.severity == "error"
    was_asked_for = finding.check == "features" and subject.policy.features
    if finding.mend or not is_damage or was_asked_for:
        return finding
    return replace(finding, mend=Mend("reinstall", (finding.extension or "torch",)))


def judge(subject: Subject, others: Sequence[Subject] = (), extra: Iterable[Finding] = ()) -> Result:
    hosts = extension_checks.hosts(subject, others) if subject.is_extension else []
    found = [*_found(subject, others, hosts), *extra]
    subject = _with_answers(subject, hosts[0][0] if hosts else subject if subject.artifact.is_torch else None, found)
    findings, waived = [], []
    for finding in dict.fromkeys(found):
        if waiver := next((waiver for waiver in subject.policy.waivers if _covers(waiver, finding)), None):
            waived.append(Waived(merged([finding])[0], waiver.reason))
        else:
            findings.append(_with_mend(finding, subject))
    if subject.artifact.is_torch:
        for waiver in subject.policy.waivers:
            if not any(_covers(waiver, finding) for finding in found):
                message = f"the waiver of {waiver.check} for {waiver.file} ({waiver.reason}) matches nothing"
                findings.append(Finding("waiver", "warning", None, message, "Remove it from torchkiln.toml."))
    findings = sorted(merged(findings), key=lambda finding: finding.severity)
    return Result(subject, tuple(findings), tuple(waived), tuple(host[0] for host in hosts))
