"""The cheapest torch that serves the GPUs, and the step that gets it."""

from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from torchkiln.audit.findings import Step
from torchkiln.cache import official_wheels
from torchkiln.core import resources
from torchkiln.core.shell import Shell
from torchkiln.core.units import format_duration
from torchkiln.devices import backends, vendors
from torchkiln.devices.vendor import Offer, release_of
from torchkiln.model import targets
from torchkiln.model.base import Kept
from torchkiln.model.versions import version_of
from torchkiln.remedy.stack import Stack


def ranked(stack: Stack) -> list[Offer]:
    """The cheapest first. The installed release is kept wherever that can work, even at the price of a build."""
    assert stack.torch is not None
    own = version_of(release_of(stack.torch))
    if len({card.vendor for card in stack.cards}) > 1:
        return []
    offers = vendors.of(stack.cards[0]).offers(stack.torch, stack.cards)

    def cost(offer: Offer) -> tuple[object, ...]:
        release = version_of(offer.release)
        needs_driver = any(step.kind == "driver" for step in offer.by_hand)
        direction = 1 if release >= own else -1
        distance = [direction * part for part in (release.major, release.minor, release.micro)]
        effort = (bool(offer.build), needs_driver, not offer.is_installed, bool(offer.by_hand))
        return (offer.is_untried, release != own, release < own, *effort, distance)

    return sorted(offers, key=cost)


def refusal(stack: Stack) -> Step:
    if len({card.vendor for card in stack.cards}) > 1:
        return Step("other", (), "No one torch serves the GPUs of two vendors. Keep an environment for each.")
    return Step("other", (), vendors.of(stack.cards[0]).refusal(stack.cards))


def index_of(shell: Shell, offer: Offer) -> str | None:
    return offer.index or (official_wheels.index(shell, offer.label) if offer.label else None)


def requirement(name: str, version: str, offer: Offer) -> str:
    """``===`` tells the default index's build from one with a label, which ``==`` admits too."""
    if offer.index:
        extras = f"[{','.join(offer.extras)}]" if offer.extras and name == "torch" else ""
        return f"{name}{extras}=={version}"
    return f"{name}=={version}+{offer.label}" if offer.label else f"{name}==={version}"


def change_of_release(stack: Stack, offer: Offer) -> str:
    assert stack.torch is not None
    own = release_of(stack.torch)
    if version_of(offer.release) == version_of(own):
        return ""
    direction = "a DOWNGRADE" if version_of(offer.release) < version_of(own) else "an upgrade"
    cards = " and ".join(map(str, stack.cards))
    return f"torchkiln knows no way to run {own} on {cards} here, so this is {direction} to {offer.release}."


def quicker(shell: Shell, offers: Sequence[Offer]) -> str:
    """A download of another release, for a user who would rather have that than build or change the driver."""
    best = offers[0]
    if not best.build and not any(step.kind == "driver" for step in best.by_hand):
        return ""
    for one in offers:
        if not (one.build or one.by_hand or one.is_installed):
            index = f" from {index_of(shell, one)}" if index_of(shell, one) else ""
            return f"If another release will do, {requirement('torch', one.release, one)}{index} needs only a download."
    return ""


def build_seconds(offer: Offer) -> int:
    target = targets.read({}, Path())[0][offer.build[0]]
    archs = offer.build[offer.build.index("--arch") + 1].split(",")
    kept: Kept | None = "CPU libraries" if "--base" in offer.build else None
    return backends.of(target).cpu_seconds(replace(target, arch=tuple(archs)), "release", kept)


def expected(cpu_seconds: float) -> str:
    cores = resources.cores()
    least, most = (format_duration(60 * max(round(factor * cpu_seconds / cores / 60), 1)) for factor in (1, 2))
    return f"It takes roughly {least.removesuffix('00s')} to {most.removesuffix('00s')} on {cores} cores."
