"""Intel's GPUs. Upstream has one build for them, whose code is not judged."""

import re
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from torchkiln.audit.findings import Answer, Card, Facts
from torchkiln.audit.libraries import Libraries
from torchkiln.audit.subject import Subject
from torchkiln.core.shell import Shell
from torchkiln.devices import display
from torchkiln.devices.vendor import Fitted, Offer, Vendor, releases_for
from torchkiln.inspect import binaries

_NAME = re.compile(r"\b(intel|arc|iris|xpu|ponte vecchio|data center gpu|a(310|380|580|750|770)|b5[78]0)\b")
_PCI_VENDOR = "0x8086"
_NOT_JUDGED = "torchkiln does not judge the code for Intel's GPUs"


class Intel(Vendor):
    name, toolkit = "Intel", "XPU"
    torch_device = "xpu"
    is_everywhere = True

    def named(self, shell: Shell, text: str) -> Sequence[Card] | None:
        return [Card(vendor=self.name, target="xpu", products=(text.strip(),))] if _NAME.search(text.lower()) else None

    def fitted(self, shell: Shell) -> Fitted:
        card = Card(vendor=self.name, target="xpu", products=("Intel",), is_here=True)
        return Fitted([card] if _PCI_VENDOR in display.vendors() else [])

    def is_for(self, package: Subject) -> bool:
        names = (name for one in package.artifact.binaries.values() for name in (one.soname or "", *one.needed))
        return any(binaries.stem(name) in ("torch_xpu", "c10_xpu", "sycl") for name in names)

    def answer(self, package: Subject, libraries: Libraries, card: Card) -> Answer:
        return Answer(
            package.facts.name, str(card), card.target, "uncertain", f"it is for XPU, but {_NOT_JUDGED}", None
        )

    def advice(self, answer: Answer) -> Sequence[str]:
        return ["Ask torch itself: torch.xpu.is_available()."]

    def described(self, package: Subject, libraries: Libraries) -> Facts:
        if not self.is_for(package):
            return package.facts
        return replace(package.facts, not_judged=(*package.facts.not_judged, "its code for Intel's GPUs"))

    def offers(self, torch: Subject, cards: Sequence[Card]) -> Iterator[Offer]:
        if torch.facts.machine == "x86_64" and torch.facts.system in ("linux", "windows"):
            for release in releases_for(torch):
                yield Offer(
                    release=release.version,
                    label="xpu",
                    runtime=self.toolkit,
                    conflicts=("triton", "triton-rocm", "pytorch-triton-rocm"),
                    note=f"Upstream's XPU build is for Arc and the Max series; {_NOT_JUDGED}.",
                )
