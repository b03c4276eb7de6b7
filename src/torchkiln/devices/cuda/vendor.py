"""NVIDIA, as the audit and `fix` see it."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import msgspec

from torchkiln.audit.findings import Answer, Card, Facts, Finding, Linkage
from torchkiln.audit.libraries import Libraries
from torchkiln.audit.subject import Subject
from torchkiln.core import files
from torchkiln.core.shell import Shell
from torchkiln.devices.cuda import answers, checks, conda, cupti, offers, smi, variants
from torchkiln.devices.cuda.answers import NvidiaCard
from torchkiln.devices.cuda.libraries import library_for
from torchkiln.devices.vendor import Fitted, Mismatch, Offer, Variant, Vendor
from torchkiln.inspect.artifact import Artifact
from torchkiln.inspect.binaries import is_of_torch, stem
from torchkiln.inspect.claims import Dependency
from torchkiln.model import gpus
from torchkiln.model.gpus import Arch

JETSON_RELEASE = Path("/etc/nv_tegra_release")


class Nvidia(Vendor):
    name, toolkit, check = "NVIDIA", "CUDA", "cuda-archs"

    def named(self, shell: Shell, text: str) -> Sequence[Card]:
        return [answers.card_for(gpu) for gpu in gpus.named_gpus(text)]

    def fitted(self, shell: Shell) -> Fitted:
        here = smi.detect(shell)
        release = re.search(r"\bR(\d+)\b", files.text_to_search(JETSON_RELEASE))
        jetpack = gpus.jetpack_toolkit(release[1]) if release else None
        cards = [answers.card_for(gpu, is_here=True, driver=here.driver, jetpack=jetpack) for gpu in here.gpus]
        return Fitted(cards, here.problem, here.is_silent)

    def is_for(self, package: Subject) -> bool:
        return bool(answers.main_code(package.artifact) or package.facts.features.get("USE_CUDA"))

    def answer(self, package: Subject, libraries: Libraries, card: Card) -> Answer:
        assert isinstance(card, NvidiaCard)
        return answers.answer(package, libraries, card)

    def offers(self, torch: Subject, cards: Sequence[Card]) -> Iterable[Offer]:
        return offers.all_for(torch, [card for card in cards if isinstance(card, NvidiaCard)])

    def refusal(self, cards: Sequence[Card]) -> str:
        return offers.refusal([card for card in cards if isinstance(card, NvidiaCard)]) or super().refusal(cards)

    def runtime(self, package: Subject) -> str | None:
        return offers.runtime(package.facts.cuda) if package.facts.cuda else super().runtime(package)

    def described(self, package: Subject, libraries: Libraries) -> Facts:
        cuda = _toolkit(package, libraries)
        facts = msgspec.structs.replace(package.facts, cuda=cuda, driver_floor=cuda and gpus.driver_floor(cuda))
        if not answers.main_code(package.artifact):
            return facts
        return msgspec.structs.replace(facts, gpus=answers.rows(replace(package, facts=facts), libraries))

    def has_library(self, name: str) -> bool:
        return library_for(name) is not None or (is_of_torch(name) and "cuda" in name)

    def profiler_linkage(self, torch: Artifact, features: Mapping[str, bool | None]) -> Linkage | None:
        return cupti.linkage(torch, features)

    def mismatch(self, extension: Subject, torch: Subject, python_code: bytes) -> Mismatch | None:
        return checks.mismatch(extension, torch, python_code)

    def conda_labels(self, torch: Subject) -> tuple[str, str] | None:
        digits = (torch.facts.cuda or "").replace(".", "")
        return (f"cuda{digits}", f"cu{digits}") if torch.facts.features["USE_CUDA"] else None

    def conda_depends(self, package: Subject, torch: Subject, needed: Iterable[str]) -> Iterable[Dependency]:
        return conda.depends(package, torch.facts.cuda or "", needed) if torch.facts.features["USE_CUDA"] else ()

    def variant(self, torch: Subject) -> Variant:
        return variants.of(torch)

    def findings(self, package: Subject) -> Iterator[Finding]:
        yield from checks.cuda_archs(package)
        if package.artifact.is_torch and (package.policy.cupti or not package.is_in_use):
            yield from checks.cupti(package)
            yield from checks.doubled_kernels(package)

    def architectures(self, package: Subject) -> dict[str, str]:
        sass, ptx = answers.built_for(answers.main_code(package.artifact))
        found = {}
        for arch in sorted(sass | ptx):
            kinds = [kind for kind, archs in (("machine code", sass), ("PTX", ptx)) if arch in archs]
            found[str(arch)] = " and ".join(kinds)
        return found

    def losses(self, old: Subject, new: Subject) -> dict[str, list[str]]:
        before, after = _counted(old), _counted(new)
        fewer = sorted((before - after).items(), key=lambda item: (item[0][0] == "PTX", item[0][1]))
        lost = [f"{kind} for {arch}: {count} of {before[kind, arch]} kernel files" for (kind, arch), count in fewer]
        return {"GPU kernels": lost}


def _counted(package: Subject) -> Counter[tuple[str, Arch]]:
    counts = Counter[tuple[str, Arch]]()
    for group in answers.main_code(package.artifact):
        for kind, archs in (("machine code", group.sass), ("PTX", group.ptx)):
            for arch in archs:
                counts[kind, arch] += group.count
    return counts


def _toolkit(package: Subject, libraries: Libraries) -> str | None:
    artifact, claims = package.artifact, package.claims
    pins = (d.versions for d in claims.dependencies if d.name in ("cuda-version", "cudatoolkit"))
    for text in (claims.version_py.get("cuda") or "", *pins):
        if match := re.search(r"\d+\.\d+", text):
            return match[0]
    # An extension on PyPI has its label only in its version.py.
    own = (module.content for name, module in artifact.modules.items() if re.fullmatch(r"\w+/version.py", name))
    if label := re.search(r"\+cu(\d\d)(\d)", " ".join([claims.version or "", *map(str, own)])):
        return f"{label[1]}.{label[2]}"
    members = [] if artifact.is_torch else libraries.members
    needs = (needed for member in members for needed in artifact.binaries[member].needed)
    runtime = next((needed for needed in needs if stem(needed).startswith("cudart")), "")
    return major[1] if (major := re.search(r"(?:\.so\.|64_)(1\d)", runtime)) else None
