"""Which components a build's toolchain has. Nothing is installed here."""

from collections.abc import Iterable, Mapping
from pathlib import Path

import msgspec
from msgspec.structs import replace

from torchkiln.core.shell import Shell
from torchkiln.model import releases, versions
from torchkiln.model.targets import Target
from torchkiln.model.toolchains import Component, Fact, fill, tables
from torchkiln.model.versions import Python
from torchkiln.toolchain import site as sites

NEWER_GCC = "14"
# A second copy of these would be linked or bundled in place of the compiler's.
_RUNTIMES = ("!_openmp_mutex", "!libgcc", "!libgomp", "!libstdcxx")


class Packages(msgspec.Struct, frozen=True):
    specs: tuple[str, ...]
    subdir: str | None
    """None for packages that run on the build machine."""


class ToolchainSpec(msgspec.Struct, frozen=True, kw_only=True):
    components: tuple[Component, ...]
    packages: dict[str, Packages]
    """By the name of the conda environment that they go into."""
    words: dict[str, str]
    """What the components' placeholders stand for, apart from folders."""
    cross: bool = False
    cuda_home: Path | None = None
    """The user's own CUDA toolkit."""
    site: sites.Site = sites.Site()
    """What else comes from the machine."""

    @property
    def wheels(self) -> dict[str, tuple[str, ...]]:
        """NVIDIA's wheels, by the name of the folder that they go into."""
        found: dict[str, tuple[str, ...]] = {}
        for one in (one for one in self.components if one.wheels):
            found[one.name] = (*found.get(one.name, ()), *(fill(line, self.words) for line in one.wheels))
        return found

    def is_required_as_planned(self, library: str) -> bool:
        """Whether the plan can tell which of NVIDIA's wheels will supply `library`. A site's version is found later."""
        if library in ("cudnn", "nccl"):
            return library not in self.site.components
        return self.site.bundle or self.cuda_home is None

    def summary(self) -> dict[str, list[str]]:
        """What each component is taken from."""
        conda = {name: [one for one in group.specs if not one.startswith("!")] for name, group in self.packages.items()}
        wheels = {name: list(lines) for name, lines in self.wheels.items()}
        own = self.site.components | ({"cuda": str(self.cuda_home)} if self.cuda_home else {})
        return conda | wheels | {name: [where] for name, where in own.items()}


def _settings_of(library: Component, options: Mapping[str, str]) -> Component:
    """What is left of a pinned library's component when the site has its own."""
    defines = {name: value for name, value in library.defines.items() if name not in options}
    return Component(name=library.name, defines=defines, env=library.env)


def _added(target: Target) -> list[Component]:
    """The target's own packages. CMake searches them first, so that they can replace a pinned library's."""
    packages = target.toolchain.packages
    return [Component(name="packages", packages=(*packages, *_RUNTIMES), linked=True)] if packages else []


def _asks_for_errors(options: Mapping[str, str], site: sites.Site) -> bool:
    """Whether it is the user who wants warnings to be errors."""
    flags = " ".join([*options.values(), *site.variables.values()]).split()
    return options.get("WERROR", "OFF") != "OFF" or "-Werror" in flags


def pinned_gcc(target: Target, *, cross: bool) -> str:
    """From 2.12 on, Arm's CMake stops if its test of SVE fails, as it does with GCC 11."""
    is_arm = target.platform.name == "linux-aarch64"
    return NEWER_GCC if cross or (is_arm and versions.is_between(target.release, "2.12", None)) else "11"


def _libraries(target: Target) -> dict[str, str]:
    return releases.release(target.release).libraries(target.cuda, target.platform.name) if target.cuda else {}


def _facts(target: Target, options: Mapping[str, str], site: sites.Site, *, cross: bool) -> dict[str, Fact]:
    """Return what the components' conditions may ask about the target."""
    platform, python, libraries = target.platform, Python.of(target.python[0]), _libraries(target)
    return {
        "system": platform.system,
        "platform": platform.name,
        "backend": target.backend,
        "blas": target.blas,
        "gcc": pinned_gcc(target, cross=cross),
        "cuda": target.cuda or "",
        "cuda_major": (target.cuda or "").partition(".")[0],
        "cudnn": ".".join(libraries.get("cudnn", "").split(".")[:2]),
        "cupti": target.cupti,
        "hopper": any(arch.startswith("9.0") for arch in target.arch),
        "release": target.release.rpartition(".")[0],
        "free_threaded": python.free_threaded,
        "cross": cross,
        "openmp": options.get("USE_OPENMP") != "OFF",
        "site": site.is_used,
        "own_tools": bool(site.tools),
        "lenient": "compiler" in site.components and not _asks_for_errors(options, site),
        **{f"pinned_{name}": target.toolchain.default == "conda" and target.toolchain.bundle for name in libraries},
        **{f"own_{name}": name in site.components for name in ("compiler", "blas", "mpi")},
    }


def _words(target: Target) -> dict[str, str]:
    platform, python, libraries = target.platform, Python.of(target.python[0]), _libraries(target)
    return {
        "machine": platform.machine,
        "subdir": platform.conda_subdir,
        "page_size": hex(platform.page_size),
        "cuda_version": target.cuda or "",
        "cuda_major": (target.cuda or "").partition(".")[0],
        "deployment_target": target.deployment_target or "",
        "python": target.python[0],
        "python_digits": target.python[0].replace(".", ""),
        "python_number": python.version,
        **{f"{name}_version": version for name, version in libraries.items()},
    }


def _packages(components: Iterable[Component], words: Mapping[str, str], foreign: str | None) -> dict[str, Packages]:
    """`foreign` is conda's name for the target's platform, in a cross build."""
    packages: dict[str, Packages] = {}
    for one in (one for one in components if one.packages):
        subdir = foreign if foreign and (one.linked or one.foreign) else one.subdir
        earlier = packages.get(one.name, Packages((), subdir))
        packages[one.name] = replace(earlier, specs=(*earlier.specs, *(fill(spec, words) for spec in one.packages)))
    return packages


def choose(
    shell: Shell,
    target: Target,
    options: Mapping[str, str],
    *,
    profile: str,
    source: str,
    cross: bool,
    cuda_home: Path | None,
) -> ToolchainSpec:
    site = sites.choose(shell, target, options, cross=cross)
    facts = _facts(target, options, site, cross=cross)
    facts |= {"profile": profile, "source": source, "own_toolkit": cuda_home is not None}
    chosen = [*_added(target), *(one for one in tables().components if one.applies(facts, options))]
    if site.tools:
        site = site.with_tools(one.name for one in chosen if one.with_tools)
    supplied = [*site.libraries(target), *site.tools]
    components = (*(_settings_of(one, options) if one.name in supplied else one for one in chosen), site.passing())
    words = _words(target)
    return ToolchainSpec(
        components=components,
        packages=_packages(components, words, target.platform.conda_subdir if cross else None),
        words=words | dict.fromkeys(supplied, "{site}"),
        cross=cross,
        cuda_home=cuda_home,
        site=site,
    )
