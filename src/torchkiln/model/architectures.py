"""The architectures that a toolkit and a tree can build, and the lists that stand in when none is named."""

import re
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

from torchkiln.core import files
from torchkiln.errors import UsageError
from torchkiln.model import releases
from torchkiln.model.gpus import Arch, gpu_for, parse_archs
from torchkiln.model.toolchains import tables
from torchkiln.model.versions import version_of

# Upstream's words for whole lists.
_LISTS = re.compile(r"(?<![\w.-])(all|common)(?![\w.-])", re.IGNORECASE)
AUTO = re.compile(r"(?<![\w.-])auto(?![\w.-])", re.IGNORECASE)
NATIVE = re.compile(r"(?<![\w.-])native(?![\w.-])", re.IGNORECASE)
TREE_PARSER = "cmake/Modules_CUDA_fix/upstream/FindCUDA/select_compute_arch.cmake"


def known_to(cuda: str) -> set[Arch]:
    archs: set[Arch] = set()
    for step in tables().toolkits:
        if version_of(step.since) <= version_of(cuda):
            archs = archs.union(parse_archs(step.adds)).difference(parse_archs(step.drops))
    return archs


def is_made_for(release: releases.Cuda, arch: Arch) -> bool:
    return arch.is_before(release.arch_below)


def default(platform: str, release: releases.Cuda, cuda: str) -> list[Arch]:
    chosen: tuple[Arch, ...] = ()
    for since, text in releases.toolkits().architectures.get(platform, {}).items():
        if version_of(since) <= version_of(cuda) and all(is_made_for(release, arch) for arch in parse_archs(text)):
            chosen = parse_archs(text)
    return _with_ptx(known_to(cuda).intersection(chosen))


def names_native(words: Iterable[str]) -> bool:
    return any(map(NATIVE.search, words))


def without_native(words: Iterable[str]) -> list[str]:
    return [NATIVE.sub("", word) for word in words]


def is_open(words: Iterable[str]) -> bool:
    """Whether a list's meaning depends on the toolkit or on the machine."""
    return names_native(words := list(words)) or any(_LISTS.search(w) or AUTO.search(w) for w in words)


def expand(words: Iterable[str], platform: str, machine: str, release: releases.Cuda, cuda: str) -> list[str]:
    """`words` with capabilities in place of upstream's ``Common`` and ``All``."""

    def meaning(match: re.Match[str]) -> str:
        if match[0].lower() == "common":
            return ";".join(map(str, default(platform, release, cuda)))
        fitting = (arch for arch in known_to(cuda) if gpu_for(arch).machine in (None, machine))
        return ";".join(map(str, _with_ptx(a for a in fitting if not a.suffix and is_made_for(release, a))))

    return [_LISTS.sub(meaning, word) for word in words]


def _with_ptx(archs: Iterable[Arch]) -> list[Arch]:
    ordered = sorted(archs)
    return [arch.with_ptx(arch == ordered[-1]) for arch in ordered]


def check_toolkit(archs: Sequence[Arch], cuda: str, supported: Collection[Arch]) -> None:
    for arch in (arch.with_ptx(False) for arch in archs):
        if arch not in supported:
            able = [step.since for step in tables().toolkits if arch in known_to(step.since)]
            other = f"CUDA {able[0]} can; choose a toolkit with --cuda. " if able else ""
            raise UsageError(
                f"CUDA {cuda} cannot build for architecture {arch}",
                f"{other}This one builds for: {' '.join(map(str, sorted(supported)))}.",
            )


def check_tree(archs: Sequence[Arch], tree: Path, release: str) -> None:
    text = files.read_text(tree / TREE_PARSER) if (tree / TREE_PARSER).is_file() else ""
    if unknown := unread(archs, text):
        raise UsageError(
            f"PyTorch {release} does not know architecture {unknown[0]}",
            "Build a newer release, or reach that GPU through +PTX on the newest that this one knows.",
        )


def unread(archs: Sequence[Arch], parser: str) -> list[Arch]:
    """Try each architecture on the pattern by which `parser`, a tree's CMake file, reads them."""
    found = re.search(r'arch_name MATCHES "(\^\(\[0-9\][^"]+)"', parser)
    plain = (arch.with_ptx(False) for arch in archs)
    return [arch for arch in plain if found and not re.search(found[1].replace("\\\\", "\\"), str(arch))]


def ptx_warning(archs: Sequence[Arch]) -> str | None:
    """PTX for an ``a`` or ``f`` architecture serves no later GPU, so the plain ones are what counts."""
    plain = [arch for arch in archs if not arch.suffix]
    carriers = [arch for arch in archs if arch.ptx]
    if not carriers or (plain and plain[-1].ptx):
        return None
    newest = plain[-1] if plain else Arch(archs[-1].major, archs[-1].minor)
    return (
        f"+PTX is on {carriers[-1].with_ptx(False)}, not on the newest architecture, {newest}: later GPUs "
        f"would run slower code or none. Write {newest}+PTX"
    )
