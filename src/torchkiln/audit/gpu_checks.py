"""Whether torch and each extension run on the GPUs that were asked about."""

from collections.abc import Iterator

from torchkiln.audit.findings import Answer, Card, Finding, Mend, Severity
from torchkiln.audit.libraries import Libraries
from torchkiln.audit.subject import Subject
from torchkiln.devices import vendors


def answers(package: Subject, torch: Subject | None) -> Iterator[tuple[Answer, Finding | None]]:
    """`torch` is the one that the package runs with, if that is known."""
    libraries = Libraries(package.artifact, package.facts.name, torch.claims if torch else None)
    for card in vendors.meant(package.policy.gpus, torch or package):
        if answer := vendors.answer(package, libraries, card):
            yield answer, None if answer.is_served else _finding(package, libraries, card, answer)


def _finding(package: Subject, libraries: Libraries, card: Card, answer: Answer) -> Finding:
    vendor, is_torch = vendors.of(card), package.artifact.is_torch
    having = [choice for choice in libraries.choices if any(name in package.artifact.gpu_code for name in choice)]
    can_do_without = package.is_extension and bool(having) and all(map(libraries.is_optional, having))
    severity: Severity = "error" if answer.support == "no" and not can_do_without else "warning"
    verdict = "are not" if answer.support == "no" else "may not be"
    message = f"{about(answer)} {verdict} served by {answer.package}: {answer.note}"
    mend: Mend | None = Mend("replace torch") if is_torch else Mend("serve", (answer.package,))
    remedy = "Take a build that has code for it."
    advice = vendor.advice(answer)
    if can_do_without:
        mend, remedy = None, f"Nothing has to be done: {answer.package} imports and runs without those kernels."
    elif advice and answer.support == "uncertain":
        mend, remedy = None, " ".join(advice)
    elif not is_torch and not package.is_extension:
        mend = None
    file = package.artifact.library("torch_cuda") or next((one.library for one in answer.libraries), None)
    file = file if file in package.artifact.members else None
    return Finding(vendor.check, severity, file, message, remedy, mend=mend, gpu=answer.gpu)


def about(answer: Answer) -> str:
    return f"GPUs of {'capability' if answer.capability[0].isdigit() else 'the kind'} {answer.gpu}"
