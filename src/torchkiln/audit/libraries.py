"""The libraries of an extension: which of them count beside a torch, and which it cannot do without.

Real packages have a library for each release of torch, each CUDA, each version of a codec or each optional feature.
"""

import posixpath
import re
from collections import defaultdict
from fnmatch import fnmatchcase
from functools import cached_property

from torchkiln.inspect import openings
from torchkiln.inspect.artifact import Artifact
from torchkiln.inspect.claims import Claims
from torchkiln.model.versions import version_of

# What a library's name says that it is for, as in libops_cuda126.so and libops_torch29.so.
_VARIANT = re.compile(r"[-_](torch|cuda|cu|rocm|xpu)_?(\d+)")
# Each of those words, and the name in torch's version.py that has its version.
_STATED_AS = {"torch": "__version__", "cuda": "cuda", "cu": "cuda", "rocm": "hip", "xpu": "xpu"}

Choice = tuple[str, ...]
"""Libraries of which the package needs any one."""


def word_of(member: str) -> str:
    """A library's name as Python code spells it."""
    return posixpath.basename(member).partition(".")[0]


def is_bundled(member: str) -> bool:
    return ".libs/" in member or "/.dylibs/" in member


class Libraries:
    """With no `torch`, any of a package's variants may be the one that is opened."""

    def __init__(self, artifact: Artifact, name: str, torch: Claims | None) -> None:
        self._artifact, self._name, self._torch = artifact, name, torch
        self.choices: list[Choice] = []
        self.lacking: list[str] = []
        """What torch is, for each set of variants that has none for it. Such as ``cuda 13.0``."""
        self.has_variants = False
        families = defaultdict(list)
        for member, binary in sorted(artifact.binaries.items()):
            if not binary.executable and not is_bundled(member):
                plain = _VARIANT.sub("-", word_of(member)).rstrip("0123456789")
                families[posixpath.dirname(member), plain].append(member)
        for family in families.values():
            if chosen := self._chosen(family):
                self.choices.append(chosen)

    @property
    def members(self) -> list[str]:
        return [member for choice in self.choices for member in choice]

    def _chosen(self, family: list[str]) -> Choice:
        variants = {member: match for member in family if (match := _VARIANT.search(word_of(member)))}
        if self._torch is None or len(variants) < 2:
            return tuple(family)
        self.has_variants = True
        for kind in dict.fromkeys(match[1] for match in variants.values()):
            stated = self._torch.version_py.get(_STATED_AS[kind]) or (self._torch.version if kind == "torch" else None)
            if not stated:
                continue
            own = {member: match[2] for member, match in variants.items() if match[1] == kind}
            if fitting := _fitting(own, kind, version_of(stated).release[:2]):
                return fitting
            self.lacking.append(f"{kind} {stated}")
        return ()

    @cached_property
    def _openings(self) -> openings.Openings:
        return openings.of(self._artifact.modules)

    def is_main(self, member: str) -> bool:
        """By custom it is called ``_C``, or after its package. Packages that catch its failure fail a moment later."""
        word = _VARIANT.sub("", word_of(member)).removeprefix("lib").lstrip("_")
        return word in ("C", self._name.replace("-", "_"), member.partition("/")[0]) or word.startswith("C_stable")

    def is_essential(self, choice: Choice) -> bool:
        """Whether the import of the package needs one of these."""
        return any(map(self.is_main, choice)) or any(_spellings(member) & self._openings.always for member in choice)

    def is_optional(self, choice: Choice) -> bool:
        """Whether the package is seen to go on without these."""
        guarded = self._openings.guarded
        patterns = [word for word in guarded if "*" in word]
        is_named = any(_spellings(member) & guarded for member in choice)
        is_sought = any(fnmatchcase(posixpath.basename(member), one) for member in choice for one in patterns)
        return (is_named or is_sought) and not self.is_essential(choice)


def _spellings(member: str) -> set[str]:
    return {posixpath.basename(member), word_of(member)}


def _fitting(variants: dict[str, str], kind: str, wanted: tuple[int, ...]) -> Choice:
    """A library for a release serves only that. One for a toolkit also serves later ones of its major version."""
    if kind == "xpu":
        return tuple(variants)
    cut = len(str(wanted[0]))
    versions = {member: (int(digits[:cut]), int(digits[cut:] or 0)) for member, digits in variants.items()}
    same_major = [version for version in versions.values() if version[0] == wanted[0]]
    earlier = [version for version in same_major if version <= wanted]
    best = wanted if kind == "torch" else max(earlier, default=min(same_major, default=None))
    return tuple(member for member, version in versions.items() if version == best)
