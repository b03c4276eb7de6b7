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
        if other is subject or not mine.version or (mine.kind, mine.name) != ("wheel", theirs.name):
            continue
        same_platform = (mine.system, mine.machine) == (theirs.system, theirs.machine)
        same_release = mine.version.partition("+")[0] == (theirs.version or "").partition("+")[0]
        if same_release and same_platform and {mine.cxx11_abi, theirs.cxx11_abi} == {True, False}:
            message = f"{name} is the same release with the other C++ ABI: an extension imports with only one of them"
            yield Finding("cxx-abi", "warning", None, message, "Build them all with one _GLIBCXX_USE_CXX11_ABI.")
        if mine.version != theirs.version:
            continue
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
