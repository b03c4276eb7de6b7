"""Wheels as conda packages with conda-forge's names: ``libtorch``, ``pytorch`` and one for each extension."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from msgspec.structs import replace
from packaging.version import Version

from torchkiln.audit.subject import Subject
from torchkiln.core import console, files
from torchkiln.devices import vendors
from torchkiln.errors import UsageError
from torchkiln.model.context import Context
from torchkiln.wheel import archive, conda_archive, conda_depends, conda_layout, licences, spdx
from torchkiln.wheel.conda_archive import Index, Package
from torchkiln.wheel.stacks import Stack

SUBDIRS = {
    ("linux", "x86_64"): "linux-64",
    ("linux", "aarch64"): "linux-aarch64",
    ("darwin", "aarch64"): "osx-arm64",
    ("darwin", "x86_64"): "osx-64",
    ("windows", "x86_64"): "win-64",
}
# Solvers take the higher build number, and avoid a package that tracks a feature.
ACCELERATED_BUILD_OFFSET = 100
# Every extension of conda-forge's requires libtorch, so this keeps them all away.
_NO_LIBTORCH = "libtorch <0.0a0"


def python_of(subject: Subject) -> str:
    """Such as ``3.12``, or ``3.13t`` for a free-threaded one."""
    match = re.match(r"cp3(\d+)-(?:cp3\d+(t?)|none)-", next(iter(subject.facts.tags), ""))
    if not match:
        raise UsageError(f"{subject.artifact.path.name} is not for one CPython", "Give a wheel tagged cp3X-cp3X.")
    return f"3.{match[1]}{match[2] or ''}"


def flavour(torch: Subject) -> str:
    """How a build string starts. conda-forge's extensions ask for ``cpu*``, on a Mac too, or for ``cuda*``."""
    facts = torch.facts
    labels = next(filter(None, (vendor.conda_labels(torch) for vendor in vendors.ALL)), None)
    words = [labels[0] if labels else "cpu"]
    if facts.features["USE_MPS"]:
        words.append("mps")
    # The local version is the back end alone unless the build was given a label or the quick profile.
    own = (*words, *(labels or ()), "")
    words += [part for part in (Version(facts.version or "0").local or "").split(".") if part not in own]
    return "_".join(words)


def _why_whole(torch: Subject) -> str | None:
    """Why this torch must not pass for conda-forge's libtorch, if so."""
    if torch.facts.system != "linux":
        return "only a Linux build is split"
    if torch.facts.cxx11_abi is False:
        return "it has the old C++ ABI, and conda-forge has the new one"
    return None


@dataclass(frozen=True)
class Made:
    """The packages of one stack."""

    libtorch: Package | None
    pytorch: Package
    extensions: list[Package]

    @property
    def packages(self) -> list[Package]:
        """Each comes after those that it requires."""
        return [*filter(None, [self.libtorch]), self.pytorch, *self.extensions]


@dataclass
class Maker:
    """Writes packages into `folder`. Stacks whose libraries are the same share one libtorch."""

    ctx: Context
    folder: Path
    build_number: int
    epoch: int
    given: Mapping[str, str]
    """The user's specs for libraries that a wheel leaves outside, by soname."""
    _libtorches: dict[tuple[str, str], Package] = field(default_factory=dict)

    def make(self, stack: Stack) -> Made:
        torch = stack.torch
        if os.name == "nt" and torch.facts.system == "linux":
            raise UsageError("a Linux package holds links, which Windows cannot make", "Package it on Linux.")
        libtorch, pytorch = self._torch(torch)
        made = Made(libtorch, pytorch, [self._extension(one, torch, pytorch) for one in stack.extensions])
        self._try_solving(stack, made)
        return made

    def _index(self, name: str, subject: Subject, torch: Subject, python: str | None, depends: set[str]) -> Index:
        facts = torch.facts
        subdir = SUBDIRS.get((facts.system or "", facts.machine or ""))
        if subdir is None:
            raise UsageError(f"no conda platform is known for {facts.system} on {facts.machine}", "Use --as libtorch.")
        is_accelerated = facts.features["USE_CUDA"] or facts.features["USE_MPS"]
        number = self.build_number + (ACCELERATED_BUILD_OFFSET if is_accelerated else 0)
        words = [flavour(torch), f"h{files.digest(sorted(depends), subject.facts.gpu_code)[:7]}", str(number)]
        if python:
            words.insert(1, f"py{python.replace('.', '')}")
        return Index(
            name=name,
            version=Version(subject.facts.version or "0").public,
            build="_".join(words),
            build_number=number,
            constrains=conda_depends.constraints(subject) if python else [],
            depends=sorted(depends),
            license="BSD-3-Clause" if subject is torch else "LicenseRef-unknown",
            subdir=subdir,
            timestamp=self.epoch * 1000,
            track_features="pytorch_cpu" if name == "pytorch" and not is_accelerated else None,
        )

    def _torch(self, torch: Subject) -> tuple[Package | None, Package]:
        python, why_whole = python_of(torch), _why_whole(torch)
        compiled = conda_depends.of_binaries(torch, torch, self.given)
        index = self._index("pytorch", torch, torch, python, compiled | conda_depends.of_python(torch, python))
        with archive.unpacked(torch.artifact.path, near=self.folder) as wheel:
            work = wheel.root.parent
            index = _licensed(index, wheel, work / "about")
            if why_whole:
                console.warn(f"{index.stem} has no libtorch, so conda-forge's extensions cannot join it: {why_whole}")
                conda_layout.install(self.ctx, wheel, work / "prefix", python, torch.facts.system)
                libtorch, index = None, replace(index, constrains=[*index.constrains, _NO_LIBTORCH])
            else:
                conda_layout.install(self.ctx, wheel, work / "prefix", python, torch.facts.system, work / "libtorch")
                shared = replace(self._index("libtorch", torch, torch, None, compiled), license=index.license)
                libtorch = self._libtorch(shared, torch, work)
                index = replace(index, depends=sorted([*index.depends, libtorch.index.pin]))
            return libtorch, self._write(index, work / "prefix", work / "about")

    def _libtorch(self, index: Index, torch: Subject, work: Path) -> Package:
        """Its hash is of its contents, so that a pytorch never meets the libraries of another build."""
        start = flavour(torch)
        digest = files.digest(index.depends, conda_archive.paths_in(work / "libtorch"))
        # Beside another pytorch, extensions would find these libraries in place of its own.
        constrains = [f"pytorch {index.version} {start}_py*_{index.build_number}"]
        index = replace(index, build=f"{start}_h{digest[:7]}_{index.build_number}", constrains=constrains)
        key = index.subdir, index.stem
        if key not in self._libtorches:
            for other in self._libtorches.values():
                if (other.index.subdir, other.index.constrains) == (index.subdir, constrains):
                    name = torch.artifact.path.name
                    console.warn(f"{name} gets a libtorch of its own: its files differ from those of {other.path.name}")
            self._libtorches[key] = self._write(index, work / "libtorch", work / "about")
        return self._libtorches[key]

    def _extension(self, extension: Subject, torch: Subject, pytorch: Package) -> Package:
        python = python_of(torch)
        depends = conda_depends.of_binaries(extension, torch, self.given) | conda_depends.of_python(extension, python)
        index = self._index(extension.facts.name, extension, torch, python, {*depends, pytorch.index.pin})
        with archive.unpacked(extension.artifact.path, near=self.folder, is_torch=False) as wheel:
            work = wheel.root.parent
            index = _licensed(index, wheel, work / "about")
            conda_layout.install(self.ctx, wheel, work / "prefix", python, torch.facts.system)
            return self._write(index, work / "prefix", work / "about")

    def _write(self, index: Index, prefix: Path, about: Path) -> Package:
        folder = self.folder / index.subdir
        if (folder / f"{index.stem}.conda").exists():
            remedy = "Give each wheel once, and different builds a --local-version each."
            raise UsageError(f"two of the wheels would be the package {index.stem}", remedy)
        console.step(f"Packing {index.stem}")
        folder.mkdir(exist_ok=True)
        return conda_archive.write(index, prefix, about, folder)

    def _try_solving(self, stack: Stack, made: Made) -> None:
        """Only where the names are in doubt, as a solve takes the channel's index."""
        torch = stack.torch
        if self.ctx.offline or torch.facts.system != "linux":
            return
        if torch.facts.cuda or stack.extensions or conda_depends.of_outside_libraries(torch, torch, self.given):
            specs = {spec for package in made.packages for spec in package.index.depends}
            specs -= {package.index.pin for package in made.packages}
            conda_depends.warn_if_unsolvable(self.ctx, sorted(specs), made.pytorch.index.subdir)


def _licensed(index: Index, wheel: archive.Wheel, about: Path) -> Index:
    """Copy the wheel's licence texts, and return `index` with its expression."""
    licences.copy_texts(spdx.distribution_texts(wheel.dist_info), about / "info" / "licenses")
    return replace(index, license=spdx.stated_by(wheel) or index.license)
