"""The vendors whose GPUs are judged. A new one is a package with a `Vendor`, and a row here."""

import re
from collections.abc import Mapping, Sequence

from torchkiln.audit.findings import Answer, Card, Linkage
from torchkiln.audit.libraries import Libraries
from torchkiln.audit.subject import Subject
from torchkiln.core import console
from torchkiln.core.shell import Shell
from torchkiln.devices.amd.vendor import Amd
from torchkiln.devices.cuda.vendor import Nvidia
from torchkiln.devices.intel import Intel
from torchkiln.devices.vendor import Vendor
from torchkiln.errors import UsageError
from torchkiln.inspect.artifact import Artifact
from torchkiln.model import gpus
from torchkiln.model.architectures import names_native, without_native

ALL: tuple[Vendor, ...] = (Nvidia(), Amd(), Intel())
"""In the order in which the GPUs of a machine that has several kinds are meant."""


def of(card: Card) -> Vendor:
    return next(vendor for vendor in ALL if vendor.name == card.vendor)


def behind(package: Subject) -> Vendor | None:
    return next((vendor for vendor in ALL if vendor.is_for(package)), None)


def behind_libraries(names: Sequence[str]) -> Vendor | None:
    """The vendor whose GPUs any of these are for."""
    return next((vendor for vendor in ALL if any(map(vendor.has_library, names))), None)


def profiler_linkage(torch: Artifact, features: Mapping[str, bool | None]) -> Linkage | None:
    return next(filter(None, (vendor.profiler_linkage(torch, features) for vendor in ALL)), None)


def named(shell: Shell, words: Sequence[str]) -> tuple[Card, ...]:
    """The cards of ``--gpu``."""
    if sum(map(len, words)) > gpus.MAX_LIST_LENGTH:
        raise UsageError(f"the list of GPUs is over {gpus.MAX_LIST_LENGTH} characters", "Shorten it.")
    cards = list(_native(shell)) if names_native(words) else []
    for text in re.split(r"[,;\n]", ";".join(without_native(words))):
        # The first takes bare numbers, and answers for any name that is nobody's.
        found = (vendor.named(shell, text) for vendor in reversed(ALL))
        cards += next(one for one in found if one is not None)
    return tuple(dict.fromkeys(cards))


def fitted(shell: Shell) -> tuple[Card, ...]:
    found = {vendor.name: vendor.fitted(shell) for vendor in ALL}
    for name, one in found.items():
        if one.is_silent:
            console.warn(f"{name}'s GPUs are not judged, as its driver does not name them ({one.problem}); give --gpu")
    return tuple(card for one in found.values() for card in one.cards)


def _native(shell: Shell) -> tuple[Card, ...]:
    if cards := fitted(shell):
        return cards
    problems = "; ".join(filter(None, (vendor.fitted(shell).problem for vendor in ALL)))
    raise UsageError(
        f"'native' means this machine's GPU, and no GPU was found: {problems}",
        "Name the GPU that is meant, such as h100, 8.6 or gfx1100.",
    )


def meant(cards: Sequence[Card], torch: Subject) -> list[Card]:
    """Of this machine's GPUs, one vendor's count: those that torch is for, or else the first."""
    here = [card for card in cards if card.is_here]
    own = [card for card in here if of(card).is_for(torch)] or here
    return [card for card in cards if not card.is_here or card.vendor == own[0].vendor]


def answer(package: Subject, libraries: Libraries, card: Card) -> Answer | None:
    """None for an extension with no GPU code, which runs wherever torch does."""
    if of(card).is_for(package):
        return of(card).answer(package, libraries, card)
    other = behind(package)
    if other is None and not package.artifact.is_torch:
        return None
    note = f"it is built for {other.toolkit}, which is for {other.name}'s GPUs" if other else "there is no GPU code"
    return Answer(package.facts.name, str(card), card.target, "no", note, None)


def architectures(package: Subject) -> dict[str, str]:
    return {target: code for vendor in ALL for target, code in vendor.architectures(package).items()}
