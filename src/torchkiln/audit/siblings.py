"""The wheels of one release, checked against each other."""

from collections.abc import Iterator, Sequence

from packaging.requirements import Requirement

from torchkiln.audit.model import Finding
from torchkiln.audit.subject import Subject


def _requirements(subject: Subject) -> set[str]:
    claims = subject.claims
    return {str(Requirement(line)) for line in claims.requirements if line not in claims.unreadable}


def compare(subject: Subject, others: Sequence[Subject]) -> Iterator[Finding]:
    mine = subject.facts
    for other in others:
        theirs, name = other.facts, other.artifact.path.name
        if other is subject or not mine.version or (mine.kind, mine.version) != ("wheel", theirs.version):
            continue
        same_platform = (mine.system, mine.machine) == (theirs.system, theirs.machine)
        if theirs.kind == "wheel" and (differing := sorted(_requirements(subject) ^ _requirements(other))):
            yield Finding(
                "requirements",
                "error" if same_platform else "warning",
                None,
                f"{name} is the same release, yet only one of the two requires {', '.join(differing[:3])}"
                f"{f' and {len(differing) - 3} more' if differing[3:] else ''}: "
                "lock files take one wheel's requirements for all",
                "Give every wheel the same requirements, and tell platforms apart with markers.",
            )
        unlike = [f for f, value in mine.features.items() if {value, theirs.features[f]} == {True, False}]
        if same_platform and unlike:
            message = f"{name} is the same release for the same platform, yet differs in {', '.join(unlike)}"
            yield Finding("features", "warning", None, message, "Build them all from one target.")
