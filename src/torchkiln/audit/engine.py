"""Run every check, and set waived findings aside."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

from torchkiln.audit import cuda_checks, loading_checks, packaging_checks, siblings, system_checks
from torchkiln.audit.model import Finding, Waived
from torchkiln.audit.subject import Subject
from torchkiln.config import Waiver

_CHECKS = (
    loading_checks.driver_link,
    cuda_checks.cupti,
    cuda_checks.features,
    cuda_checks.cuda_archs,
    loading_checks.unresolved,
    loading_checks.undefined_symbols,
    loading_checks.rpath,
    system_checks.exec_stack,
    system_checks.page_size,
    system_checks.machine,
    system_checks.glibc,
    system_checks.macos_target,
    loading_checks.openmp,
    system_checks.cxx_abi,
    packaging_checks.cmake_metadata,
    packaging_checks.layout,
    packaging_checks.wheel_record,
    packaging_checks.wheel_tag,
    packaging_checks.requirements,
)


@dataclass(frozen=True)
class Result:
    subject: Subject
    findings: tuple[Finding, ...]
    waived: tuple[Waived, ...]

    def count(self, severity: str) -> int:
        return sum(finding.severity == severity for finding in self.findings)

    def passes(self, strict: bool) -> bool:
        return not (self.findings if strict else self.count("error"))


def _covers(waiver: Waiver, finding: Finding) -> bool:
    file = finding.file or ""
    named = fnmatchcase(file, waiver.file) or fnmatchcase(file.rpartition("/")[2], waiver.file)
    return waiver.check.lower() == finding.check and named and waiver.match in finding.message


def judge(subject: Subject, others: Sequence[Subject] = (), extra: Iterable[Finding] = ()) -> Result:
    found = [*(f for check in _CHECKS for f in check(subject)), *siblings.compare(subject, others), *extra]
    findings, waived = [], []
    for finding in dict.fromkeys(found):
        if waiver := next((waiver for waiver in subject.policy.waivers if _covers(waiver, finding)), None):
            waived.append(Waived(finding, waiver.reason))
        else:
            findings.append(finding)
    for waiver in subject.policy.waivers:
        if not any(_covers(waiver, finding) for finding in found):
            message = f"the waiver of {waiver.check} for {waiver.file} ({waiver.reason}) matches nothing"
            findings.append(Finding("waiver", "warning", None, message, "Remove it from torchkiln.toml."))
    findings.sort(key=lambda finding: finding.severity)
    return Result(subject, tuple(findings), tuple(waived))
