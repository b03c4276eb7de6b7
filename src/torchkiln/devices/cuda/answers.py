"""Which GPUs an artifact's CUDA code runs on. A union of architectures would overstate that, so kernels are counted."""

import posixpath
import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from torchkiln.audit.findings import SERVED, Answer, Card, GpuRow, LibraryAnswer, Support, some
from torchkiln.audit.libraries import Choice, Libraries, is_bundled
from torchkiln.audit.subject import Subject
from torchkiln.devices.cuda import libraries as nvidia
from torchkiln.devices.cuda.fatbin import CodeGroup
from torchkiln.inspect.artifact import Artifact
from torchkiln.inspect.binaries import stem
from torchkiln.model import gpus
from torchkiln.model.gpus import Arch, Gpu
from torchkiln.model.versions import version_of

#: Statically linked NVIDIA libraries bring kernels of their own, so PyTorch's are not quite all there are.
NEARLY_ALL = 0.7
A_FEW = 0.25
_MAIN = ("torch_cuda", "torch_cuda_cu", "torch_cuda_cpp")
_BEST_FIRST = ("machine code", "PTX", "uncertain", "no")


class NvidiaCard(Card, frozen=True, kw_only=True):
    gpu: Gpu
    jetpack: str | None = None
    """For a Jetson that this runs on, the toolkit of its JetPack."""


def card_for(gpu: Gpu, *, is_here: bool = False, driver: str | None = None, jetpack: str | None = None) -> NvidiaCard:
    return NvidiaCard(
        vendor="NVIDIA",
        target=gpu.capability,
        products=gpu.names[:3],
        is_here=is_here,
        driver=None if gpu.jetson else driver,  # A Jetson's driver has numbers of its own.
        gpu=gpu,
        jetpack=jetpack,
    )


class Fit(NamedTuple):
    support: Support
    note: str = ""
    driver: str | None = None
    """The oldest that runs it."""


def code_of(artifact: Artifact, member: str) -> list[CodeGroup]:
    """None of a library that is NVIDIA's own."""
    groups = [one for one in artifact.gpu_code.get(member, ()) if isinstance(one, CodeGroup) and one.has_kernels]
    if not groups:
        return []
    is_nvidias = stem(member).startswith("nvjpeg") or nvidia.library_for(f"lib{stem(member)}.so") is not None
    return [] if is_nvidias or is_bundled(member) else groups


def main_code(artifact: Artifact) -> list[CodeGroup]:
    """PyTorch's own kernels or an extension's, without those of the libraries that it bundles."""
    own = (name for name in artifact.gpu_code if not artifact.is_torch or stem(name) in _MAIN)
    return [group for name in own for group in code_of(artifact, name)]


def built_for(groups: Sequence[CodeGroup]) -> tuple[set[Arch], set[Arch]]:
    """The architectures for which nearly all kernels have machine code, and PTX."""
    enough = NEARLY_ALL * sum(group.count for group in groups)
    counts: list[Counter[Arch]] = [Counter(), Counter()]
    for group in groups:
        counts[0].update(dict.fromkeys(group.sass, group.count))
        counts[1].update(dict.fromkeys(group.ptx, group.count))
    sass, ptx = ({arch for arch, count in counter.items() if count >= enough} for counter in counts)
    return sass, ptx


def support(groups: Sequence[CodeGroup], gpu: Gpu, cuda: str | None, machine: str | None) -> tuple[Support, str]:
    total = sum(group.count for group in groups)
    if not total:
        return "no", "there is no GPU code"
    if gpu.machine and machine not in (None, gpu.machine):
        return "no", f"{'a Jetson' if gpu.jetson else 'that machine'} needs an {gpu.machine} build"
    native = compiled = doubtful = 0
    for group in groups:
        fits = {gpus.machine_code_fit(arch, gpu, cuda) for arch in group.sass}
        if "yes" in fits:
            native += group.count
        elif "uncertain" in fits:  # The driver would take this code, and never look at the PTX.
            doubtful += group.count
        elif any(gpus.ptx_fit(arch, gpu) == "yes" for arch in group.ptx):
            compiled += group.count
    served = native + compiled + doubtful
    if native >= NEARLY_ALL * total:
        return "machine code", ""
    if native + compiled >= NEARLY_ALL * total:
        return "PTX", "compiled by the driver at start-up"
    if served >= NEARLY_ALL * total:
        return "uncertain", "Jetson and other GPUs do not reliably run each other's code"
    note = f"only {served} of {total} kernel files have code for it" if served else ""
    return "uncertain" if served >= A_FEW * total else "no", note


def listed(archs: set[Arch]) -> str:
    return " ".join(map(str, sorted(archs))) or "nothing"


def fit(groups: Sequence[CodeGroup], card: NvidiaCard, cuda: str | None, machine: str | None) -> Fit:
    found, note = support(groups, card.gpu, cuda, machine)
    if found not in SERVED:
        sass, ptx = built_for(groups)
        return Fit(found, note or f"there is machine code for {listed(sass)}, and PTX for {listed(ptx)}")
    floor, toolkit = gpus.driver_floor(cuda or "").machine_code, cuda
    least = floor
    if found == "PTX":
        # A package with no label knows only its toolkit's major version, but PTX states its own.
        written_by = gpus.toolkit_of_ptx(max(group.ptx_version for group in groups))
        toolkit = max(filter(None, (written_by, cuda)), key=version_of, default=None)
        floor = gpus.driver_floor(toolkit or "").ptx
        least = floor or gpus.least_driver_for_ptx(toolkit or "")
    if card.driver and not gpus.driver_meets(card.driver, least):
        needed = floor or f"{least} at least"
        return Fit("no", f"its {found} from CUDA {toolkit} needs driver {needed}, and this one is {card.driver}", floor)
    return Fit(found, note, floor)


def _general(groups: list[CodeGroup]) -> list[CodeGroup]:
    """An extension's library may hold many files for one generation each, beside those for all that it serves."""
    total = sum(group.count for group in groups)
    large = [group for group in groups if group.count >= A_FEW * total]
    return [max(large, key=lambda group: len({*group.sass, *group.ptx}))] if large else groups


def _is_for_other_generations(groups: Sequence[CodeGroup], gpu: Gpu) -> bool:
    """Whether the library looks meant for certain GPUs, and not just built without this one."""
    archs = {arch for group in _general(list(groups)) for arch in (*group.sass, *group.ptx)}
    is_narrow = len({arch.major for arch in archs}) == 1 or any(arch.suffix for arch in archs)
    has_ptx_for_it = any(gpus.ptx_fit(arch, gpu) == "yes" for group in groups for arch in group.ptx)
    return (is_narrow and not has_ptx_for_it) or min(archs).capability > gpu.number


def _fit_of_choice(package: Subject, choice: Choice, card: NvidiaCard) -> tuple[str, Fit] | None:
    """The best of those libraries, with its name."""
    facts, fits = package.facts, []
    for member in choice:
        if groups := code_of(package.artifact, member):
            fits += [(member, fit(some_of, card, facts.cuda, facts.machine)) for some_of in (_general(groups), groups)]
    return min(fits, key=lambda one: _BEST_FIRST.index(one[1].support), default=None)


def _of_extension(package: Subject, libraries: Libraries, card: NvidiaCard) -> tuple[Fit, list[LibraryAnswer]]:
    fits = dict(filter(None, (_fit_of_choice(package, choice, card) for choice in libraries.choices)))
    answers = [LibraryAnswer(member, one.support, one.note) for member, one in fits.items()]
    if not fits:
        return Fit("no", f"it has no library for {' or '.join(libraries.lacking) or 'this torch'}"), answers
    served = {member: one for member, one in fits.items() if one.support in SERVED}
    unserved = [member for member in fits if member not in served]
    fatal = [member for member in unserved if libraries.is_main(member) or not served]
    if fatal:
        member = min(fatal, key=lambda name: _BEST_FIRST.index(fits[name].support))
        where = f"in {posixpath.basename(member)}, " if len(fits) > 1 else ""
        return fits[member]._replace(note=where + fits[member].note), answers
    best = min(served.values(), key=lambda one: _BEST_FIRST.index(one.support))
    driver = max(filter(None, (one.driver for one in served.values())), key=version_of, default=None)
    for member in unserved:
        if not _is_for_other_generations(code_of(package.artifact, member), card.gpu):
            return Fit("uncertain", f"in {posixpath.basename(member)}, {fits[member].note}"), answers
    names = some([posixpath.basename(member) for member in unserved])
    return Fit(best.support, f"for other GPUs only: {names}" if unserved else best.note, driver), answers


def answer(package: Subject, libraries: Libraries, card: NvidiaCard) -> Answer:
    facts, each = package.facts, list[LibraryAnswer]()
    if package.artifact.is_torch:
        found = fit(main_code(package.artifact), card, facts.cuda, facts.machine)
    else:
        found, each = _of_extension(package, libraries, card)
    return Answer(facts.name, str(card), card.target, found.support, found.note, found.driver, libraries=tuple(each))


def rows(package: Subject, libraries: Libraries) -> tuple[GpuRow, ...]:
    """For every known GPU. That a GPU has no code at all goes without saying there."""
    found = []
    for gpu in gpus.known_gpus():
        one = answer(package, libraries, card_for(gpu))
        note = "" if re.search("there is machine code for|for other GPUs only", one.note) else one.note
        note = re.sub(r"^in \S+, (?=.*needs an aarch64)", "", note)  # That holds for the whole package.
        found.append(GpuRow(gpu.capability, gpu.generation, gpu.names[:3], one.support, note))
    return tuple(found)
