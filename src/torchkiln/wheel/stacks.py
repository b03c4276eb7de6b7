"""Sort a set of wheels into stacks: each torch with the extensions that were built for it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from packaging.specifiers import SpecifierSet

from torchkiln.audit.packaging_checks import admitted_pythons
from torchkiln.audit.subject import Subject
from torchkiln.errors import UsageError


@dataclass(frozen=True)
class Stack:
    torch: Subject
    extensions: list[Subject] = field(default_factory=list)

    @property
    def wheels(self) -> list[Path]:
        return [subject.artifact.path for subject in (self.torch, *self.extensions)]


def sort(subjects: Sequence[Subject]) -> list[Stack]:
    """An extension for the stable ABI joins the stack of every Python."""
    stacks = [Stack(subject) for subject in subjects if subject.artifact.is_torch]
    for extension in subjects:
        if extension.artifact.is_torch:
            continue
        path = extension.artifact.path
        fitting = [stack for stack in stacks if _fits(extension, stack.torch)]
        if not fitting:
            raise UsageError(
                f"{path.name} is an extension for torch{_wanted(extension)}, and no such torch for its Python is given",
                "Give the wheel of the torch that it was built against too.",
            )
        # Builds for different GPUs can have one version, but each has a folder of its own.
        beside = [stack for stack in fitting if stack.torch.artifact.path.parent == path.parent]
        for stack in beside or fitting:
            _add(extension, stack)
    return stacks


def _add(extension: Subject, stack: Stack) -> None:
    for other in stack.extensions:
        if other.facts.name == extension.facts.name:
            raise UsageError(
                f"{other.artifact.path} and {extension.artifact.path} are both for {stack.torch.artifact.path.name}",
                "Leave one of them out.",
            )
    stack.extensions.append(extension)


def _wanted(extension: Subject) -> str:
    return ",".join(one.versions for one in extension.claims.dependencies if one.name == "torch")


def _fits(extension: Subject, torch: Subject) -> bool:
    if (extension.facts.system, extension.facts.machine) != (torch.facts.system, torch.facts.machine):
        return False
    pythons = admitted_pythons(extension)
    if pythons and not pythons & admitted_pythons(torch):
        return False
    return SpecifierSet(_wanted(extension)).contains(torch.facts.version or "0", prereleases=True)
