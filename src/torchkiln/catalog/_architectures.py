"""The architectures that a toolkit builds for, and the lists that stand in when none is named."""

import re
from collections.abc import Iterable

from torchkiln.catalog import _machine, _releases
from torchkiln.catalog.gpus import Arch, gpu_for, parse_archs
from torchkiln.catalog.manylinux import numbers
from torchkiln.catalog.toolchains import tables

# Upstream's words for whole lists.
_LISTS = re.compile(r"(?<![\w.-])(all|common)(?![\w.-])", re.IGNORECASE)
_AUTO = re.compile(r"(?<![\w.-])auto(?![\w.-])", re.IGNORECASE)


def known_to(cuda: str) -> set[Arch]:
    archs: set[Arch] = set()
    for step in tables().toolkits:
        if numbers(step.since) <= numbers(cuda):
            archs = archs.union(parse_archs(step.adds)).difference(parse_archs(step.drops))
    return archs


def is_made_for(release: _releases.Cuda, arch: Arch) -> bool:
    return arch.capability < numbers(release.arch_below)


def default(platform: str, release: _releases.Cuda, cuda: str) -> list[Arch]:
    chosen: tuple[Arch, ...] = ()
    for since, text in _releases.toolkits().architectures.get(platform, {}).items():
        if numbers(since) <= numbers(cuda) and all(is_made_for(release, arch) for arch in parse_archs(text)):
            chosen = parse_archs(text)
    return _with_ptx(known_to(cuda).intersection(chosen))


def with_native(words: Iterable[str]) -> list[str]:
    """`words` with this machine's capabilities in place of ``native``, which upstream calls ``Auto``."""
    return _machine.expand_native(_AUTO.sub("native", word) for word in words)


def is_open(words: Iterable[str]) -> bool:
    """Whether a list's meaning depends on the toolkit or on the machine."""
    return _machine.names_native(words := list(words)) or any(_LISTS.search(w) or _AUTO.search(w) for w in words)


def expand(words: Iterable[str], platform: str, machine: str, release: _releases.Cuda, cuda: str) -> list[str]:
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
