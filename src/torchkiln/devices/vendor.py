"""What the audit and `fix` ask of a vendor of GPUs."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import msgspec

from torchkiln.audit.findings import Answer, Card, Facts, Finding, Linkage, Step
from torchkiln.audit.libraries import Libraries
from torchkiln.audit.subject import Subject
from torchkiln.core.shell import Shell
from torchkiln.errors import UsageError
from torchkiln.inspect.artifact import Artifact
from torchkiln.inspect.claims import Dependency
from torchkiln.model import releases
from torchkiln.model.versions import Python, version_of


class Fitted(NamedTuple):
    """One vendor's GPUs in this machine."""

    cards: Sequence[Card] = ()
    problem: str | None = None
    """Why there are none."""
    is_silent: bool = False
    """Whether a driver is installed, and fails to say which there are."""


class Offer(msgspec.Struct, frozen=True, kw_only=True):
    """A torch that serves some cards: the one that is installed, a download or a build."""

    release: str
    is_installed: bool = False
    label: str | None = None
    """The local version of upstream's wheels, which is also the name of their index."""
    index: str | None = None
    """A vendor's own index. With neither this nor a label, a download is from the default index."""
    extras: tuple[str, ...] = ()
    conda: tuple[str, ...] = ()
    """The specs that choose its like in a conda environment, if conda-forge has one."""
    build: tuple[str, ...] = ()
    """For a build, its target and options."""
    is_untried: bool = False
    """Whether such a build has never been made, so that any download is better."""
    runtime: str | None = None
    """As `Vendor.runtime` would give it. Extensions with GPU code must be built for the same."""
    states: dict[str, str | None] = {}
    """What its ``version.py`` says of its toolkit, by which some packages choose a library."""
    conflicts: tuple[str, ...] = ()
    """Packages whose files it would overwrite."""
    by_hand: tuple[Step, ...] = ()
    """What the user has to do beside."""
    cards: tuple[Card, ...] = ()
    """The cards as they are once that is done, if it changes them."""
    note: str = ""


class Mismatch(NamedTuple):
    """An extension and its torch are for different versions of one toolkit."""

    message: str
    is_refused: bool
    """Whether the extension sees that when it is imported, and stops."""


class Variant(NamedTuple):
    """What tells an installer which GPUs a wheel is for."""

    label: str
    namespace: str
    provider: Mapping[str, object]
    properties: dict[str, list[str]]


class Vendor:
    """A vendor overrides what it knows."""

    name: str
    toolkit: str
    check = "gpu-code"
    """The check that reports a GPU which is not served."""
    torch_device = "cuda"
    """What torch calls its GPUs."""
    is_everywhere = False
    """Whether most machines have such a GPU without their owners meaning to compute on it."""

    def named(self, shell: Shell, text: str) -> Sequence[Card] | None:
        """The cards that `text` stands for; None if it is not of this vendor."""
        raise NotImplementedError

    def fitted(self, shell: Shell) -> Fitted:
        raise NotImplementedError

    def is_for(self, package: Subject) -> bool:
        """Whether it was built for this vendor's GPUs."""
        raise NotImplementedError

    def answer(self, package: Subject, libraries: Libraries, card: Card) -> Answer:
        """Whether a package that `is_for` this vendor runs on `card`."""
        raise NotImplementedError

    def offers(self, torch: Subject, cards: Sequence[Card]) -> Iterable[Offer]:
        """Each torch for the same system and Python that serves all `cards`, the better of two alike first."""
        raise NotImplementedError

    def refusal(self, cards: Sequence[Card]) -> str:
        """What to say if there is no offer."""
        return f"torchkiln knows no PyTorch that runs on {' and '.join(map(str, cards))} with this system and Python."

    def advice(self, answer: Answer) -> Sequence[str]:
        """For a card that a package serves only in part."""
        return ()

    def runtime(self, package: Subject) -> str | None:
        return self.toolkit if self.is_for(package) else None

    def described(self, package: Subject, libraries: Libraries) -> Facts:
        """The package's facts, with this vendor's added."""
        return package.facts

    def has_library(self, name: str) -> bool:
        """Whether a library is of its toolkit, or is torch's own for its GPUs."""
        return False

    def profiler_linkage(self, torch: Artifact, features: Mapping[str, bool | None]) -> Linkage | None:
        return None

    def mismatch(self, extension: Subject, torch: Subject, python_code: bytes) -> Mismatch | None:
        """`python_code` is all of the extension's."""
        return None

    def conda_labels(self, torch: Subject) -> tuple[str, str] | None:
        """The first word of a conda build string, and the local version that says the same."""
        return None

    def conda_depends(self, package: Subject, torch: Subject, needed: Iterable[str]) -> Iterable[Dependency]:
        """In conda-forge's names. `needed` are the libraries that `package` loads and does not hold."""
        return ()

    def variant(self, torch: Subject) -> Variant:
        message = f"{torch.artifact.path} is for {self.toolkit}, and variants are made only for CUDA"
        raise UsageError(message, "Index it without --variants.")

    def findings(self, package: Subject) -> Iterable[Finding]:
        return ()

    def architectures(self, package: Subject) -> dict[str, str]:
        """For ``diff``: each target, with the code that there is for it."""
        return {}

    def losses(self, old: Subject, new: Subject) -> dict[str, list[str]]:
        """For ``diff``: by kind, the GPU code that `old` has and `new` lacks."""
        return {}


def release_of(torch: Subject) -> str:
    version = version_of((torch.facts.version or "").partition("+")[0].partition("a")[0])
    return f"{version.major}.{version.minor}.{version.micro}"


def releases_for(torch: Subject) -> list[releases.Release]:
    """Its own release if that is of a known series, and the newest of each series that has its Python."""
    own = releases.release(release_of(torch))
    found = [own] if own.has_row else []
    for version in releases.newest_of_each_series():
        other = releases.release(version)
        pythons = [version_of(Python.of(one).version) for one in torch.pythons]
        lowest, highest = version_of(other.row.python.lowest), version_of(other.row.python.highest)
        if version != own.version and all(lowest <= python <= highest for python in pythons):
            found.append(other)
    return found
