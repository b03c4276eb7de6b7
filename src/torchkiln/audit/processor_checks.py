"""Checks of each file against the oldest processor that the artifact promises to serve."""

from collections.abc import Iterator

from torchkiln.audit import loading_checks
from torchkiln.audit.findings import Finding, Severity, listing
from torchkiln.audit.subject import Subject
from torchkiln.model import cpus

_CHECK = "cpu-baseline"


def _promised(subject: Subject) -> cpus.Level | None:
    """The level of the build's record or of the target, or else the one in the version. None is the baseline."""
    claims = subject.claims
    # A conda package has its local version only in version.py.
    stated = (
        cpus.find(subject.policy.cpu),
        cpus.in_version(claims.version),
        cpus.in_version(claims.version_py.get("__version__")),
    )
    return next((level for level in stated if level and level.machine == claims.machine), None)


def cpu_baseline(subject: Subject) -> Iterator[Finding]:
    artifact, claims = subject.artifact, subject.claims
    # Every Mac with an Arm processor has ARMv8.4.
    if (claims.system, claims.machine) == ("darwin", "aarch64"):
        return
    level = _promised(subject)
    is_lenient = level is None and loading_checks.is_for_this_site(subject)
    severity: Severity = "warning" if is_lenient else "error"
    remedy = (
        f"Compile for {level.name if level else 'the baseline'}, without -march=native. "
        "If only newer processors are meant, build with --cpu LEVEL, or waive this."
    )
    for name, binary in artifact.binaries.items():
        flags = cpus.flags_above(binary.marks.get("flags", "").split(), level, binary.machines[0])
        if flags:
            served = f"{level.name} processors" if level else "processors"
            harm = f", so it dies with 'Illegal instruction' on {served} that lack what that allows"
            yield listing(_CHECK, severity, name, "it was compiled with ", flags, harm, remedy)
        elif binary.above_baseline and not cpus.has_instructions(level, binary.above_baseline):
            served = f"some {level.name}" if level else f"older {binary.machines[0]}"
            harm = f" without a test, so it dies with 'Illegal instruction' on {served} processors"
            used = severity if loading_checks.is_used(subject, name) else "warning"
            yield listing(_CHECK, used, name, "it uses ", [binary.above_baseline], harm, remedy)
