"""The downloads and builds of torch that serve NVIDIA's GPUs."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace
from packaging.version import Version

from torchkiln.audit.findings import SERVED, Step
from torchkiln.audit.subject import Subject
from torchkiln.devices.cuda import answers
from torchkiln.devices.cuda import libraries as nvidia
from torchkiln.devices.cuda.answers import NvidiaCard
from torchkiln.devices.cuda.fatbin import CodeGroup
from torchkiln.devices.vendor import Offer, release_of, releases_for
from torchkiln.model import architectures, gpus, releases
from torchkiln.model.base import OFFICIAL
from torchkiln.model.releases import Release
from torchkiln.model.versions import version_of

_TARGETS = {"linux-x86_64": "linux-cuda", "linux-aarch64": "linux-aarch64-cuda", "windows-x86_64": "win-cuda"}
_OTHER_TRITONS = ("triton-rocm", "pytorch-triton-rocm", "triton-xpu", "pytorch-triton-xpu")
# conda-forge has no nvcc before CUDA 12. NVIDIA's installers and JetPack put a toolkit here.
_OLDEST_PACKAGED = Version("12.0")
_LINUX_HOME, _WINDOWS_HOME = "/usr/local/cuda-{}", "C:/Program Files/NVIDIA GPU Computing Toolkit/CUDA/v{}"
# From this toolkit on, Jetsons take the same libraries as servers. Thor has never had others.
_JETSONS_UNIFIED = Version("13.2")
_THOR = (11, 0)


def runtime(toolkit: str) -> str:
    return f"CUDA {toolkit.partition('.')[0]}"


def all_for(torch: Subject, cards: Sequence[NvidiaCard]) -> Iterator[Offer]:
    machine = next(filter(None, (card.gpu.machine for card in cards)), torch.facts.machine)
    platform = f"{'windows' if torch.facts.system == 'windows' else 'linux'}-{machine}"
    if platform not in _TARGETS:
        return
    offers = list(_with_a_newer_driver(torch, cards))
    for release in releases_for(torch):
        offers += (*_downloads(release, platform, cards), *_builds(release, platform, cards))
    updated = tuple(replace(card, driver=None) for card in cards)
    yield from (replace(offer, cards=updated) if offer.by_hand else offer for offer in offers)


def refusal(cards: Sequence[NvidiaCard]) -> str | None:
    for card in cards:
        if toolkit := _jetpack(card):
            return (
                f"No PyTorch that torchkiln knows runs on {card}, whose JetPack has CUDA {toolkit}. "
                "Only the older releases that NVIDIA built for that JetPack do."
            )
    return None


def _jetpack(card: NvidiaCard) -> str | None:
    return card.jetpack or card.gpu.usual_toolkit


def _driver_step(cards: Sequence[NvidiaCard], floor: str | None) -> tuple[Step, ...]:
    for card in cards:
        if card.driver and not gpus.driver_meets(card.driver, floor):
            return (Step("driver", (), f"Install NVIDIA's driver {floor} or later, in place of {card.driver}."),)
    return ()


def _with_a_newer_driver(torch: Subject, cards: Sequence[NvidiaCard]) -> Iterator[Offer]:
    code, facts = answers.main_code(torch.artifact), torch.facts
    fits = [answers.fit(code, replace(card, driver=None), facts.cuda, facts.machine) for card in cards]
    floor = max(filter(None, (one.driver for one in fits)), key=version_of, default=None)
    if all(one.support in SERVED for one in fits) and (by_hand := _driver_step(cards, floor)):
        yield Offer(release=release_of(torch), is_installed=True, by_hand=by_hand)


def _takes_servers_libraries(card: NvidiaCard, toolkit: str) -> bool:
    own = _jetpack(card)
    if own is None:
        return True
    is_unified = card.gpu.number >= _THOR or version_of(toolkit) >= _JETSONS_UNIFIED
    return is_unified and version_of(toolkit) <= version_of(own)


def _downloads(release: Release, platform: str, cards: Sequence[NvidiaCard]) -> Iterator[Offer]:
    cuda = release.row.cuda
    own = gpus.parse_archs(card.target for card in cards)
    published = dict.fromkeys((cuda.pypi, *reversed(cuda.official)))
    # A toolkit that does not know a GPU may have code that runs on it, but cannot compile for it at run time.
    for toolkit in sorted(published, key=lambda one: not architectures.known_to(one).issuperset(own)):
        archs = gpus.parse_archs(releases.toolkits().official_code(platform, toolkit, release.version))
        code = [CodeGroup(1, archs, ())]
        has_code = all(answers.support(code, card.gpu, toolkit, None)[0] in SERVED for card in cards)
        if not has_code or not all(_takes_servers_libraries(card, toolkit) for card in cards):
            continue
        major = int(toolkit.partition(".")[0])
        is_default = toolkit == cuda.pypi and platform == "linux-x86_64"
        # conda-forge builds with the last toolkit of a major version, and with it for all that it knows.
        newest = max(card.gpu.number for card in cards)
        lowest = toolkit if newest >= (10, 0) else f"{major}"
        yield Offer(
            release=release.version,
            label=None if is_default else f"cu{toolkit.replace('.', '')}",
            conda=(f"pytorch={release.version}=cuda*", f"cuda-version>={lowest},<{major + 1}"),
            runtime=runtime(toolkit),
            states={"cuda": toolkit},
            conflicts=_conflicts(major),
            by_hand=_driver_step(cards, gpus.driver_floor(toolkit).machine_code),
            note=f"The official build for CUDA {toolkit} has machine code for {answers.listed(set(archs))}.",
        )


def _conflicts(major: int) -> tuple[str, ...]:
    """cuDNN and NCCL for one CUDA install the same files as for another."""
    apart = [library for library in nvidia.libraries() if not library.abi]
    others = [other for other in (11, 12, 13) if other != major]
    return (*(library.distribution(other) for library in apart for other in others), *_OTHER_TRITONS)


def _builds(release: Release, platform: str, cards: Sequence[NvidiaCard]) -> Iterator[Offer]:
    cuda, archs = release.row.cuda, gpus.parse_archs(card.target for card in cards)
    if not all(architectures.is_made_for(cuda, arch) for arch in archs):
        return
    jetpack = next(filter(None, map(_jetpack, cards)), None)
    oldest = max(cuda.lowest, str(_OLDEST_PACKAGED), key=version_of)
    usual = (cuda.default, *reversed(cuda.official), oldest, *reversed(releases.toolkits().published))
    for toolkit in dict.fromkeys([jetpack] if jetpack else usual):
        is_packaged = version_of(toolkit) >= _OLDEST_PACKAGED
        if not cuda.allows(toolkit) or not architectures.known_to(toolkit).issuperset(archs):
            continue
        if jetpack and not is_packaged:  # That JetPack's Python and compiler are too old.
            continue
        words = [_TARGETS[platform], "--release", release.version, "--cuda", toolkit]
        words += ["--arch", ",".join(map(str, archs))]
        note = ""
        if not all(_takes_servers_libraries(card, toolkit) for card in cards):
            words += ["--toolchain", "system"]
            note = f"Build on the board, against the CUDA {toolkit} of its JetPack."
        elif not is_packaged:
            words += ["--cuda-home", (_WINDOWS_HOME if platform.startswith("windows") else _LINUX_HOME).format(toolkit)]
            note = f"Install NVIDIA's CUDA {toolkit} first."
        if platform.startswith("linux") and not jetpack and release.nearest == release.version:
            words += ["--base", OFFICIAL]
        yield Offer(
            release=release.version,
            build=tuple(words),
            is_untried=platform.startswith("windows"),
            runtime=runtime(toolkit),
            states={"cuda": toolkit},
            conflicts=_conflicts(int(toolkit.partition(".")[0])),
            by_hand=_driver_step(cards, gpus.driver_floor(toolkit).machine_code),
            note=note,
        )
