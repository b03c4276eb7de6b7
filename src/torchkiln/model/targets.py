"""Targets and platforms: the built-in tables, with the user's ``[targets]`` laid over them."""

import re
from collections.abc import Mapping
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import Any, Literal, get_args

import msgspec
from msgspec.structs import replace

from torchkiln.core import files
from torchkiln.core.tables import Table, convert, fold_keys, plain_keys, read_toml
from torchkiln.errors import UsageError, unknown
from torchkiln.model import architectures, releases

Supplier = Literal["conda", "system"]
COMPONENTS = ("compiler", "cuda", "cudnn", "nccl", "blas", "mpi")
# With these the environment would set options, or redirect the build, behind the option check's back.
_RESERVED = re.compile(r"(USE|BUILD|SKBUILD|CCACHE|PYTORCH_BUILD)_\w+|CMAKE_(ARGS|GENERATOR)|TORCH_CUDA_ARCH_LIST|BLAS")
Backend = Literal["cpu", "cuda", "mps"]
CuptiMode = Literal["shared", "bundled", "static", "off"]
Flag = bool | int | str

IF_AVAILABLE = "if-available"
CUFILE = "USE_CUFILE"
ROCM = re.compile(r"(?<![a-z])(rocm|hip|amd)(?![a-z]|64)", re.IGNORECASE)
# The fields of a target that its table does not hold.
COMPUTED = ("name", "defaulted")
_TARGET_NAME = re.compile(r"[a-z0-9][a-z0-9_.-]{0,63}")
_NEED_CUDA = {
    CUFILE,
    "USE_CUDNN",
    "USE_CUSPARSELT",
    "USE_FLASH_ATTENTION",
    "USE_MAGMA",
    "USE_MEM_EFF_ATTENTION",
    "USE_NCCL",
    "USE_NVSHMEM",
}
_COMPILERS = frozenset(("CMAKE_C_COMPILER", "CMAKE_CXX_COMPILER"))
_LISTS = ("variables", "roots", "packages")
# A name with a version and a build. A channel or an address would lead round the mirror and the lock.
_PACKAGE = re.compile(r"[a-z0-9_][a-z0-9_.-]*([ =<>][\w .*,|<>=!+]+)?", re.ASCII)
_CASELESS_VALUES = ("backend", "cupti", "platform", "blas", "extends")
_SWITCH_VALUES = {"ON": ("on", "1", "true", "yes", "y"), "OFF": ("off", "0", "false", "no", "n")}


class SiteToolchain(Table, frozen=True, kw_only=True):
    """Each component is ``conda``, ``system`` or the folder that it is installed in, which may hold ``$NAME``."""

    default: Supplier = "conda"
    """For the components that are not named."""
    compiler: str | None = None
    """A folder with ``bin/g++``, or the C++ compiler itself."""
    cuda: str | None = None
    cudnn: str | None = None
    nccl: str | None = None
    blas: str | None = None
    mpi: str | None = None
    """No MPI is pinned, so ``USE_MPI`` always takes the site's."""
    tools: Supplier | None = None
    """CMake, ninja, ccache, patchelf, libuv and the Python packages of the build. `default` does not reach these."""
    packages: tuple[str, ...] = ()
    """More packages of conda-forge, in which CMake may find libraries and headers."""
    variables: tuple[str, ...] = ()
    """The environment variables that reach the build, such as those that modules set."""
    roots: tuple[str, ...] = ()
    """More folders in which CMake may find libraries and headers."""
    bundle: bool = True
    """Whether the site's libraries are copied into the wheel. MPI never is."""

    def where(self, component: str) -> str:
        """``conda``, ``system`` or a folder."""
        return getattr(self, component) or self.default

    def chosen(self, supplier: str | None) -> "SiteToolchain":
        """As ``--toolchain`` changes it: ``system`` keeps the folders that are named, and ``conda`` only MPI's."""
        if supplier is None:
            return self
        if supplier not in get_args(Supplier):
            raise unknown("toolchain", supplier, get_args(Supplier))
        if supplier == "conda":
            return replace(self, default=supplier, tools=None, **{name: None for name in COMPONENTS if name != "mpi"})
        return replace(self, default=supplier, **{name: None for name in COMPONENTS if self.where(name) == "conda"})


def _normal_toolchain(value: object, where: str) -> dict[str, Any]:
    """A user's ``toolchain``, which is a word or a table, as a table in one spelling."""
    table = plain_keys({"default": value} if isinstance(value, str) else convert(value, dict[str, Any], where), where)
    if extra := sorted(table.keys() - set(SiteToolchain.__struct_fields__)):
        raise unknown(f"key in {where}:", extra[0], SiteToolchain.__struct_fields__)
    table |= {key: [one] for key, one in table.items() if key in _LISTS and isinstance(one, str)}
    table |= _words(table)
    site = convert(table, SiteToolchain, where)
    for folder in (
        *(site.where(name) for name in COMPONENTS if site.where(name) not in get_args(Supplier)),
        *site.roots,
    ):
        if not re.match(r"[/~$]|[A-Za-z]:[/\\]", folder):
            raise UsageError(f"{where}: {folder!r} is not an absolute path", 'Write "system", "/opt/name" or "$NAME".')
    if site.mpi == "conda":
        raise UsageError(f"{where}: no MPI is pinned", 'Write mpi = "system", or the folder that holds bin/mpicxx.')
    for package in site.packages:
        if not _PACKAGE.fullmatch(package):
            raise UsageError(f"{where}: {package!r} is not a package of conda-forge", 'Write "eigen" or "eigen=3.4".')
    for name in site.variables:
        if not re.fullmatch(r"[A-Za-z_]\w*", name) or _RESERVED.fullmatch(name):
            raise UsageError(f"{where}: {name!r} cannot be passed to a build", "Give options as the target's flags.")
    return table


def _words(table: Mapping[str, Any]) -> dict[str, str]:
    spelled = {key: str(table[key]).strip().lower() for key in ("default", "tools", *COMPONENTS) if key in table}
    return {key: word for key, word in spelled.items() if word in get_args(Supplier)}


class Platform(Table, frozen=True, kw_only=True):
    name: str
    system: Literal["linux", "darwin", "windows"]
    machine: Literal["x86_64", "aarch64"]
    conda_subdir: str
    runner: str
    page_size: int = 4096
    cross_from: tuple[str, ...] = ()
    """Other platforms that can cross-compile for this one."""


class Waiver(Table, frozen=True, kw_only=True):
    """An audit finding that a target accepts. `file` is a glob; `match` is text in the message."""

    check: str
    reason: str
    file: str = "*"
    match: str = ""


class Target(Table, frozen=True, kw_only=True):
    """What a build must be."""

    name: str
    platform: Platform
    backend: Backend
    description: str = ""
    release: str = releases.DEFAULT
    python: tuple[str, ...] = ()
    """Empty means the interpreter that runs torchkiln, or else the nearest that the release supports."""
    cuda: str | None = None
    arch: tuple[str, ...] = ()
    cupti: CuptiMode = "off"
    blas: str = "openblas"
    cpu: str | None = None
    """The oldest processor that it runs on, such as ``x86-64-v3``. By default it is the platform's baseline."""
    deployment_target: str | None = None
    flags: dict[str, Flag] = {}
    waivers: tuple[Waiver, ...] = ()
    local_version: str | None = None
    """What follows the ``+`` in the wheel's version. By default it names the back end, as ``cpu`` and ``cu126`` do."""
    defaulted: tuple[str, ...] = ()
    """The flags, and those of `release`, `blas`, `cuda`, `arch` and `cupti`, that nobody chose. They follow others."""
    toolchain: SiteToolchain = SiteToolchain()

    @property
    def fixed_arch(self) -> tuple[str, ...]:
        """`arch`, unless it holds a word such as ``native``, whose meaning only a plan settles."""
        return () if architectures.is_open(self.arch) else self.arch


def cuda_defaults(platform: Platform, release: str, cuda: str | None = None) -> dict[str, Any]:
    """The `cuda`, `arch` and `cupti` of a CUDA target that does not state them."""
    facts = releases.release(release).row.cuda
    cuda = cuda or facts.default
    return {
        "cuda": cuda,
        "arch": tuple(map(str, architectures.default(platform.name, facts, cuda))),
        "cupti": "bundled" if platform.system == "windows" and facts.cupti_on_windows else "off",
    }


def default_blas(target: Target) -> str:
    """MKL, as in the official wheel, where the pinned compiler links the pinned library."""
    table = target.toolchain
    pinned = table.where("compiler") == table.where("blas") == "conda" and _COMPILERS.isdisjoint(target.flags)
    return "mkl" if pinned and target.platform.name == "linux-x86_64" else "openblas"


def no_backend(what: str, backend: str) -> UsageError:
    return UsageError(
        f"{what} asks for {backend}, and torchkiln builds for CPUs, CUDA and MPS only",
        f"Take a wheel for {backend} from the PyTorch project or from the GPU's maker.",
    )


def switch(value: str) -> str | None:
    """``ON`` or ``OFF`` for any of CMake's spellings of them."""
    return next((name for name, words in _SWITCH_VALUES.items() if value.lower() in words), None)


def built_in_flags() -> set[str]:
    """The options that the built-in targets name."""
    tables = read_toml(files.DATA / "targets.toml")
    rows = (tables["defaults"], *tables["targets"].values())
    return {CUFILE, *(name for row in rows for name in row.get("flags", {}))}


def read(section: object, path: Path) -> tuple[dict[str, Target], dict[str, Platform]]:
    """The targets and platforms that are in force, given the ``[targets]`` section of the file at `path`."""
    built_in = read_toml(files.DATA / "targets.toml")
    platforms = {name: convert({"name": name, **row}, Platform, name) for name, row in built_in["platforms"].items()}
    rows = {name: _all_defaulted(_overlay(built_in["defaults"], row)) for name, row in built_in["targets"].items()}
    changes = convert(section, dict[str, dict[str, Any]], f"{path}: targets")
    changes = {name: _normalise(row, f"{path}: targets.{name}") for name, row in fold_keys(changes, str(path)).items()}
    resolved = _resolve(rows, changes, _all_defaulted(built_in["defaults"]), path)
    targets = {name: _target(name, resolved[name], platforms, path) for name in {**rows, **changes}}
    return targets, platforms


def _normalise(row: Mapping[str, Any], where: str) -> dict[str, Any]:
    """One user's target table, with the spellings that mean the same made the same."""
    clean = plain_keys(row, where)
    known = {*Target.__struct_fields__, "extends"} - set(COMPUTED)
    if extra := sorted(clean.keys() - known):
        raise unknown(f"key in {where}:", extra[0], known)
    for key, value in clean.items():
        if key in _CASELESS_VALUES and isinstance(value, str):
            clean[key] = value.strip().lower()
        elif key in ("python", "arch") and isinstance(value, str):
            clean[key] = [value]
    if "toolchain" in clean:
        clean["toolchain"] = _normal_toolchain(clean["toolchain"], f"{where}.toolchain")
    if "flags" in clean:
        flags = convert(clean["flags"], dict[str, Flag], f"{where}.flags")
        clean["flags"] = {
            name: IF_AVAILABLE if str(value).lower().replace("_", "-") == IF_AVAILABLE else value
            for name, value in fold_keys(flags, where, upper=True).items()
        }
    return clean


def _overlay(base: Mapping[str, Any], row: Mapping[str, Any]) -> dict[str, Any]:
    return {**base, **row, **{key: {**base.get(key, {}), **row.get(key, {})} for key in ("flags", "toolchain")}}


def _all_defaulted(row: Mapping[str, Any]) -> dict[str, Any]:
    return {**row, "defaulted": list(row["flags"])}


def _without_cuda(row: Mapping[str, Any]) -> dict[str, Any]:
    """What a target with another back end takes over from a CUDA target."""
    flags = {name: value for name, value in row["flags"].items() if value is False or name not in _NEED_CUDA}
    return {key: value for key, value in row.items() if key not in ("cuda", "arch", "cupti")} | {"flags": flags}


def _resolve(
    rows: Mapping[str, dict[str, Any]], changes: Mapping[str, dict[str, Any]], defaults: dict[str, Any], path: Path
) -> dict[str, dict[str, Any]]:
    """Each target's changes, laid over the target that it extends, its built-in row or the defaults."""
    names = {**rows, **changes}
    parents = {name: [change["extends"]] for name, change in changes.items() if "extends" in change}
    for name, (parent,) in parents.items():
        if not isinstance(parent, str) or parent not in names:
            raise unknown(f"target that {name} extends in {path}:", str(parent), names)
    try:
        order = list(TopologicalSorter({name: parents.get(name, []) for name in names}).static_order())
    except CycleError as problem:
        loop = " -> ".join(reversed(problem.args[1]))
        raise UsageError(f"{path}: targets extend each other: {loop}", "Break the loop.") from None
    resolved: dict[str, dict[str, Any]] = {}
    for name in order:
        change = changes.get(name, {})
        row = resolved[change["extends"]] if name in parents else rows.get(name, defaults)
        if row.get("backend") == "cuda" and change.get("backend", "cuda") != "cuda":
            row = _without_cuda(row)
        resolved[name] = _overlay(row, change)
        resolved[name].pop("extends", None)
        resolved[name]["defaulted"] = [flag for flag in row["defaulted"] if flag not in change.get("flags", {})]
    return resolved


def _target(name: str, row: dict[str, Any], platforms: Mapping[str, Platform], path: Path) -> Target:
    where = f"{path}: targets.{name}"
    if not _TARGET_NAME.fullmatch(name):
        raise UsageError(f"{path}: {name!r} cannot name a target", "Use up to 64 letters, digits, '-', '_' or '.'.")
    if "platform" not in row:
        raise UsageError(f"{where} has no platform", 'Start from another target: extends = "linux-cuda".')
    if str(row["platform"]) not in platforms:
        raise unknown(f"platform in {where}:", str(row["platform"]), platforms)
    row = {**row, "name": name, "platform": msgspec.to_builtins(platforms[row["platform"]])}
    if ROCM.fullmatch(str(row.get("backend"))):
        raise no_backend(where, "ROCm")
    target = convert(row, Target, where)
    try:
        target = replace(target, release=releases.resolve(target.release))
    except UsageError as problem:
        raise UsageError(f"{where}: {problem.message}", problem.remedy) from problem
    defaults: dict[str, Any] = {"release": releases.DEFAULT, "blas": default_blas(target)}
    if target.backend == "cuda":
        defaults |= cuda_defaults(target.platform, target.release, target.cuda)
    unstated = {key: value for key, value in defaults.items() if key not in row}
    flags = [flag for flag in target.defaulted if flag in target.flags]
    target = replace(target, **unstated, defaulted=(*unstated, *flags))
    for waiver in target.waivers:
        if not waiver.reason.strip():
            raise UsageError(f"{where}: the waiver for {waiver.check} has no reason", "Say why it is acceptable.")
    return target
