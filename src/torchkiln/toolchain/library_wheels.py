"""Wheels that have libraries, laid out so that a build can link them."""

import importlib.metadata
from collections.abc import Iterable, Sequence
from pathlib import Path

from torchkiln.cache import folders, venvs
from torchkiln.core import console, files
from torchkiln.model.context import Context

# Where NVIDIA's wheels, those of cuSPARSELt before 0.7, and Intel's have their ``include`` and ``lib``.
_TOPS = ("wheels/nvidia/*", "wheels/cusparselt", "wheels")


def installer_options(requirements: Sequence[str], machine: str, system: str = "linux") -> tuple[str, ...]:
    """``cuda-toolkit[...]`` is nothing but its dependencies. Those of the others are in the toolkit already."""
    alone = () if any("[" in line for line in requirements) else ("--no-deps",)
    return ("--python-platform", f"{machine}-{'pc-windows-msvc' if system == 'windows' else 'manylinux_2_34'}", *alone)


def folder_of(ctx: Context, label: str, requirements: Sequence[str], machine: str) -> Path:
    return ctx.cache_dir / "toolchains" / f"{label}-{files.digest(requirements, machine)[:8]}"


def ensure(ctx: Context, label: str, requirements: Sequence[str], machine: str, system: str = "linux") -> Path:
    """A folder with ``include`` and ``lib``, or with ``bin`` and ``lib`` as Intel's wheels for Windows have them."""
    options = installer_options(requirements, machine, system)
    pins = venvs.as_locked(ctx, requirements, options)
    home = folders.made_once(ctx, folder_of(ctx, label, pins, machine), lambda into: _lay(ctx, pins, options, into))
    return home / "wheels/Library" if system == "windows" else home


def _lay(ctx: Context, requirements: Sequence[str], options: Sequence[str], home: Path) -> None:
    console.step(f"Installing from PyPI: {' '.join(requirements)}")
    words = ["--target", str(home / "wheels"), *options, "--only-binary=:all:", "--", *requirements]
    venvs.install(ctx, venvs.find_python(ctx, venvs.RUNNING_VERSION), words)
    for top in _TOPS:
        link_all(home / "include", home.glob(f"{top}/include/[!_]*"), home)
        link_all(home / "lib", home.glob(f"{top}/lib/lib*"), home)
    link_all(home / "lib/stubs", home.glob("wheels/nvidia/*/lib/stubs/lib*"), home)
    for library in sorted(home.glob("lib/lib*.so.*")):
        if not (plain := library.with_name(f"{library.name.partition('.so.')[0]}.so")).exists():
            plain.symlink_to(library.name)


def link_all(folder: Path, targets: Iterable[Path], home: Path) -> None:
    """The first file of a name wins. Links inside `home` are relative, as it is renamed when complete."""
    folder.mkdir(parents=True, exist_ok=True)
    way_up = [".."] * len(folder.relative_to(home).parts)
    for target in targets:
        if not (link := folder / target.name).is_symlink():
            link.symlink_to(Path(*way_up, target.relative_to(home)) if target.is_relative_to(home) else target)


def versions(home: Path) -> dict[str, str]:
    """The version of each wheel in such a folder."""
    return {found.name: found.version for found in importlib.metadata.distributions(path=[str(home / "wheels")])}
