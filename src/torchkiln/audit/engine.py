"""Run every check, and set waived findings aside."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase

import msgspec

from torchkiln.audit import (
    content_checks,
    cuda_checks,
    extension_checks,
    loading_checks,
    packaging_checks,
    processor_checks,
    system_checks,
)
from torchkiln.audit.findings import Finding, Waived, merged
from torchkiln.audit.subject import Subject
from torchkiln.model.targets import Waiver

_OF_TORCH = (
    loading_checks.driver_link,
    cuda_checks.cupti,
    cuda_checks.features,
    loading_checks.unresolved,
    loading_checks.undefined_symbols,
    loading_checks.stale_nvidia_libraries,
    loading_checks.openmp,
    system_checks.cxx_abi,
    loading_checks.opened_by_name,
    content_checks.lost_modules,
    content_checks.lost_headers,
    content_checks.kernels,
    extension_checks.not_judged,
)
# Whether it runs: this is all that is asked of an extension that is installed already.
_OF_RUNNING = (
    cuda_checks.cuda_archs,
    system_checks.exec_stack,
    system_checks.page_size,
    processor_checks.cpu_baseline,
    system_checks.load_commands,
    loading_checks.numpy,
    packaging_checks.layout,
)
_OF_PACKAGING = (
    loading_checks.rpath,
    system_checks.machine,
    system_checks.glibc,
    system_checks.macos_target,
    loading_checks.cxx_runtime,
    system_checks.modes,
    system_checks.archive,
    content_checks.surplus,
    content_checks.stray_packages,
    packaging_checks.cmake_metadata,
    packaging_checks.wheel_record,
    packaging_checks.wheel_tag,
    packaging_checks.python_modules,
    packaging_checks.requirements,
)


@dataclass(frozen=True)
class Result:
    subject: Subject
    findings: tuple[Finding, ...]
    waived: tuple[Waived, ...]
    hosts: tuple[Subject, ...] = ()
    """For an extension's package, each torch that it was judged against."""

    def count(self, severity: str) -> int:
        return sum(finding.severity == severity for finding in self.findings)

    def passes(self, strict: bool) -> bool:
        return not (self.findings if strict else self.count("error"))


def _covers(waiver: Waiver, finding: Finding) -> bool:
    file = finding.file or ""
    named = fnmatchcase(file, waiver.file) or fnmatchcase(file.rpartition("/")[2], waiver.file)
    return waiver.check.lower() == finding.check and named and waiver.match in finding.message


def _of_extension(extension: Subject, hosts: Sequence[Sequence[Subject]]) -> Iterator[Finding]:
    found = [finding for host in hosts or [[]] for finding in extension_checks.check(extension, host)]
    found += (finding for check in _OF_RUNNING for finding in check(extension))
    return (msgspec.structs.replace(finding, extension=extension.facts.name) for finding in found)


def _found(subject: Subject, others: Sequence[Subject], hosts: Sequence[Sequence[Subject]]) -> Iterator[Finding]:
    subject = replace(subject, in_stack=any(one.in_stack for one in (subject, *others)))
    for extension in subject.extensions:
        yield from _of_extension(extension, [[subject]])
    if subject.artifact.is_torch:
        yield from (finding for check in (*_OF_TORCH, *_OF_RUNNING) for finding in check(subject))
    else:
        yield from _of_extension(subject, hosts)
    yield from (finding for check in _OF_PACKAGING for finding in check(subject))
    yield from packaging_checks.siblings(subject, others)


def judge(subject: Subject, others: Sequence[Subject] = (), extra: Iterable[Finding] = ()) -> Result:
    hosts = [] if subject.artifact.is_torch else extension_checks.hosts(subject, others)
    found = [*_found(subject, others, hosts), *extra]
    findings, waived = [], []
    for finding in dict.fromkeys(found):
        if waiver := next((waiver for waiver in subject.policy.waivers if _covers(waiver, finding)), None):
            waived.append(Waived(merged([finding])[0], waiver.reason))
        else:
            findings.append(finding)
    if subject.artifact.is_torch:
        for waiver in subject.policy.waivers:
            if not any(_covers(waiver, finding) for finding in found):
                message = f"the waiver of {waiver.check} for {waiver.file} ({waiver.reason}) matches nothing"
                findings.append(Finding("waiver", "warning", None, message, "Remove it from torchkiln.toml."))
    findings = sorted(merged(findings), key=lambda finding: finding.severity)
    return Result(subject, tuple(findings), tuple(waived), tuple(host[0] for host in hosts))
