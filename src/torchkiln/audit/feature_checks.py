"""The check ``features``: a feature other than was asked, or witnesses that disagree."""

from collections.abc import Iterator

from torchkiln.audit.findings import Finding
from torchkiln.audit.subject import Subject


def _on(value: bool) -> str:
    return "ON" if value else "OFF"


def features(subject: Subject) -> Iterator[Finding]:
    for name, witnesses in subject.evidence.items():
        if len(set(witnesses.values())) > 1:
            said = ", ".join(f"{_on(value)} by {witness}" for witness, value in witnesses.items())
            remedy = "Files of two builds are mixed. Build again in an empty folder."
            yield Finding("features", "error", None, f"{name} is {said}", remedy)
    for name, wanted in subject.policy.features.items():
        actual = subject.facts.features.get(name)
        if actual is not None and actual != wanted:
            yield Finding(
                "features",
                "error",
                None,
                f"{name} was to be {_on(wanted)}, and is {_on(actual)}",
                "Upstream drops a feature with at most a warning. Its configure log says why.",
            )
        elif actual is None and name in subject.policy.insisted:
            message = f"{name} was to be {_on(wanted)}, and the bytes cannot settle that"
            yield Finding("features", "warning", None, message, "Ask the running library: torchkiln probe")
