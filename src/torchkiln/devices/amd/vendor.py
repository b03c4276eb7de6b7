"""AMD, as the audit and `fix` see it."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from torchkiln.audit.findings import Answer, Card, Facts, Step
from torchkiln.audit.libraries import Libraries
from torchkiln.audit.subject import Subject
from torchkiln.core.shell import Shell
from torchkiln.devices.amd import answers, cards, table
from torchkiln.devices.amd.cards import OVERRIDE, AmdCard
from torchkiln.devices.vendor import Fitted, Offer, Vendor, release_of, releases_for
from torchkiln.inspect import binaries, suppliers
from torchkiln.model import versions

_OTHER_TRITONS = ("triton", "triton-xpu", "pytorch-triton-xpu")


class Amd(Vendor):
    name, toolkit = "AMD", "ROCm"

    def named(self, shell: Shell, text: str) -> Sequence[Card] | None:
        return cards.named(shell, text)

    def fitted(self, shell: Shell) -> Fitted:
        return cards.fitted(shell)

    def is_for(self, package: Subject) -> bool:
        if package.artifact.is_torch:
            return bool(package.facts.features.get("USE_ROCM") or answers.libraries_of(package))
        return bool(answers.libraries_of(package))

    def has_library(self, name: str) -> bool:
        return "rocm" in suppliers.pypi_packages(name) or (binaries.is_of_torch(name) and "hip" in name)

    def answer(self, package: Subject, libraries: Libraries, card: Card) -> Answer:
        assert isinstance(card, AmdCard)
        return answers.answer(package, libraries, card)

    def advice(self, answer: Answer) -> Sequence[str]:
        return answers.advice(answer)

    def offers(self, torch: Subject, cards: Sequence[Card]) -> Iterator[Offer]:
        own = [card for card in cards if isinstance(card, AmdCard)]
        libraries = Libraries(torch.artifact, "torch", None)
        for setting, taken_for in _settings(own):
            pairs = zip(own, taken_for, strict=True)
            changed = tuple(replace(card, target=other, override=None) for card, other in pairs)
            if all(answers.answer(torch, libraries, card).support != "no" for card in changed):
                yield Offer(release=release_of(torch), is_installed=True, by_hand=setting, cards=changed)
            yield from (replace(offer, cards=changed) for offer in _downloads(torch, taken_for, setting))

    def refusal(self, cards: Sequence[Card]) -> str:
        return (
            f"{super().refusal(cards)} torchkiln does not build for ROCm. Debian's packages serve more of AMD's GPUs."
        )

    def described(self, package: Subject, libraries: Libraries) -> Facts:
        unread = [
            f"the GPU code of {title} that is in {' or '.join(sorted(library.unread))}"
            for title, library in answers.libraries_of(package, libraries).items()
            if library.unread
        ]
        return replace(package.facts, not_judged=(*package.facts.not_judged, *unread))

    def architectures(self, package: Subject) -> dict[str, str]:
        having: dict[str, list[str]] = {}
        for title, library in answers.libraries_of(package).items():
            for target in library.targets:
                having.setdefault(target, []).append(title)
        return {target: ", ".join(titles) for target, titles in having.items()}

    def losses(self, old: Subject, new: Subject) -> dict[str, list[str]]:
        after, lost = answers.libraries_of(new), []
        for title, library in answers.libraries_of(old).items():
            kept = after[title].targets if title in after else []
            if gone := [target for target in library.targets if target not in kept]:
                lost.append(f"{title}: {' '.join(gone)}")
        return {"AMD targets": lost}


def _settings(own: Sequence[AmdCard]) -> Iterator[tuple[tuple[Step, ...], list[str]]]:
    """Each way to set the runtime up, with the processors that it then takes the cards for."""
    unset = Step(
        "other", ("unset", OVERRIDE), f"{OVERRIDE} hides the GPU's own processor. Take it out of your profile."
    )
    steps = (unset,) if any(card.override for card in own) else ()
    yield steps, [card.target for card in own]
    rows = table.read().processors
    others = {rows[card.target].same_as or card.target if card.target in rows else card.target for card in own}
    if len(others) == 1 and others != {card.target for card in own}:  # The variable holds for every GPU.
        (other,) = others
        why = f"{own[0].target} has the instructions of {other}, so it runs that code. Put this into your profile."
        step = Step("other", ("export", f"{OVERRIDE}={cards.version_of(other)}"), why)
        yield () if all(card.override == other for card in own) else (step,), [other] * len(own)


def _downloads(torch: Subject, processors: Sequence[str], by_hand: tuple[Step, ...]) -> Iterator[Offer]:
    if torch.facts.machine != "x86_64":
        return
    for release in releases_for(torch):
        for index in table.read().indexes:
            fits = torch.facts.system in index.systems and versions.is_between(
                release.version, index.since, index.below
            )
            if fits and set(processors) <= set(index.processors.split()):
                extras = [index.extra.format(processor=one) for one in processors] if index.extra else []
                maker = "AMD's build" if index.address else f"The official build for {index.label}"
                yield Offer(
                    release=release.version,
                    label=index.label,
                    index=index.address,
                    extras=tuple(dict.fromkeys(extras)),
                    runtime="ROCm",
                    states={"hip": (index.label or "").removeprefix("rocm") or None},
                    conflicts=_OTHER_TRITONS if not Amd().is_for(torch) else (),
                    by_hand=by_hand,
                    note=f"{maker} has code for {' and '.join(dict.fromkeys(processors))}.",
                )
