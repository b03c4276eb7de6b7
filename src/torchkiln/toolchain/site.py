"""Which components a site supplies, and where it says that they are. Nothing is run here."""

import re
import shlex
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

import msgspec
from msgspec.structs import replace
from packaging.version import Version

from torchkiln.core.shell import Shell
from torchkiln.errors import UsageError
from torchkiln.model.targets import IF_AVAILABLE, SiteToolchain, Target
from torchkiln.model.toolchains import Component, tables
from torchkiln.model.versions import version_of
from torchkiln.toolchain import environment

SYSTEM = "system"
_VARIABLE = re.compile(r"\$(?:(\w+)|\{(\w+)\})")
_CUSTOMARY = {"compiler": "CXX", "cuda": "CUDA_HOME", "mpi": "MPI_HOME"}
# Upstream's own options name a component as well as the target's table does.
_OPTIONS = {"compiler": "CMAKE_CXX_COMPILER", "cudnn": "CUDNN_ROOT", "nccl": "NCCL_ROOT", "mpi": "MPI_HOME"}
_PROGRAMS = ("cmake", "ninja", "ccache", "patchelf")
# Older toolkits cannot read the headers of GCC 14, which is pinned for Arm.
OLDEST_FOR_NEWER_GCC = Version("12.6")


class Site(msgspec.Struct, frozen=True, kw_only=True):
    components: dict[str, str] = {}
    """``system`` or a path, for each component of this build that is the site's. The toolkit is kept apart."""
    tools: tuple[str, ...] = ()
    """Those of `components` that are the site's because its tools are. Python's packages then are too."""
    c_compiler: str | None = None
    """If it is named. Otherwise it is the one that goes with the C++ compiler."""
    variables: dict[str, str] = {}
    roots: tuple[str, ...] = ()
    bundle: bool = True
    warnings: tuple[str, ...] = ()

    @property
    def is_used(self) -> bool:
        return bool(self.components or self.variables or self.roots)

    def with_tools(self, names: Iterable[str]) -> "Site":
        added = dict.fromkeys(names, SYSTEM)
        return replace(self, components=self.components | added, tools=(*self.tools, *added))

    def libraries(self, target: Target) -> dict[str, str]:
        """The component for each row of ``[site]`` in ``data/toolchains.toml`` that is needed."""
        rows = {_row(component, target): component for component in self.components}
        return {row: component for row, component in rows.items() if row in tables().site}

    def passing(self) -> Component:
        """The passed variables. CMake ignores those for flags once it is given any flag, so they are added to those."""
        given = {name: tuple(_words(self.variables, name)) for name in ("CFLAGS", "CXXFLAGS", "CPPFLAGS", "LDFLAGS")}
        flags = {f"CMAKE_{name}_FLAGS": given["CPPFLAGS"] + given[f"{name}FLAGS"] for name in ("C", "CXX")}
        flags = {name: words for name, words in flags.items() if words}
        return Component(name="variables", env=self.variables, flags=flags, link=given["LDFLAGS"])


def _words(variables: Mapping[str, str], name: str) -> list[str]:
    try:
        return shlex.split(variables.get(name, ""))
    except ValueError as problem:
        raise UsageError(f"cannot read {name}: {problem}", "Quote it as a shell would need it.") from None


def _row(component: str, target: Target) -> str:
    return target.blas if component == "blas" else component


def _customary(component: str, target: Target) -> str | None:
    row = tables().site.get(_row(component, target))
    return row.variable if row else _CUSTOMARY.get(component)


def _expanded(shell: Shell, written: str) -> str:
    """A variable that is not set stays as it is written, since the plan may be for another machine."""
    env = shell.env
    text = _VARIABLE.sub(lambda match: env.get(match[1] or match[2]) or match[0], written)
    return f"{shell.home}{text[1:]}" if text.startswith("~/") else text


def _named(written: str) -> list[str]:
    return [plain or braced for plain, braced in _VARIABLE.findall(written)]


def _as_written(shell: Shell, component: str, target: Target, table: SiteToolchain) -> str:
    where, variable = table.where(component), _customary(component, target)
    if component == "mpi" and where == "conda":
        where = SYSTEM
    return f"${variable}" if where == SYSTEM and shell.env.get(variable or "") else where


def toolkit_place(shell: Shell, target: Target, supplier: str | None) -> str | None:
    """A path or ``system``, if the target or ``--toolchain`` asks for the site's toolkit."""
    where = _expanded(shell, _as_written(shell, "cuda", target, target.toolchain.chosen(supplier)))
    return None if where == "conda" else where


def _needed(shell: Shell, target: Target, options: Mapping[str, str]) -> list[str]:
    """The components that the site could supply to this build."""
    table, mpi = target.toolchain, options.get("USE_MPI", "OFF")
    if table.where("blas") not in ("conda", SYSTEM) and target.blas not in tables().site:
        raise UsageError(
            f"toolchain.blas names a folder, and torchkiln does not know the files of {target.blas}",
            "List that folder in toolchain.roots, and CMake will search it.",
        )
    has_mpi = _as_written(shell, "mpi", target, table) != SYSTEM or shell.which("mpicxx")
    wanted = {
        "compiler": True,
        "blas": target.blas in tables().site,
        **{name: target.cuda and options.get(f"USE_{name.upper()}", "OFF") != "OFF" for name in ("cudnn", "nccl")},
        "mpi": mpi == "ON" or (mpi == IF_AVAILABLE and has_mpi),
    }
    return [name for name, is_wanted in wanted.items() if is_wanted]


def choose(shell: Shell, target: Target, options: Mapping[str, str], *, cross: bool) -> Site:
    table, env = target.toolchain, shell.env
    written, c_compiler = _components(shell, target, options, cross=cross)
    toolkit = _as_written(shell, "cuda", target, table) if target.cuda else ""
    places = (*written.values(), c_compiler or "", toolkit, *table.roots)
    site = Site(
        components={name: _expanded(shell, where) for name, where in written.items()},
        c_compiler=c_compiler and _expanded(shell, c_compiler),
        variables={name: env[name] for name in table.variables if env.get(name)},
        roots=tuple(_expanded(shell, root) for root in table.roots),
        bundle=table.bundle,
        warnings=tuple(_warnings(shell, places, table.variables)),
    )
    return site.with_tools(_PROGRAMS) if table.tools == SYSTEM else site


def _components(
    shell: Shell, target: Target, options: Mapping[str, str], *, cross: bool
) -> tuple[dict[str, str], str | None]:
    """Return where each of the site's components is said to be, and the C compiler if that is named."""
    written = {name: _as_written(shell, name, target, target.toolchain) for name in _needed(shell, target, options)}
    if target.platform.system != "linux":
        _refuse_elsewhere(target)
        return {}, None
    if cross and _needs_the_machines_cross_compiler(target, written["compiler"]):
        written["compiler"] = SYSTEM
    for name, option in _OPTIONS.items():
        if name in written and option in options:
            written[name] = options[option]
    c_compiler = options.get("CMAKE_C_COMPILER") or None
    if not c_compiler and written["compiler"] == "$CXX" and shell.env.get("CC"):
        c_compiler = "$CC"
    if c_compiler and written["compiler"] == "conda":
        written["compiler"] = partner(c_compiler, "c++")
    return {name: where for name, where in written.items() if where != "conda"}, c_compiler


def _needs_the_machines_cross_compiler(target: Target, written: str) -> bool:
    if written == "$CXX":  # That variable names the compiler for this machine.
        return target.toolchain.where("compiler") == SYSTEM
    return written == "conda" and target.cuda is not None and version_of(target.cuda) < OLDEST_FOR_NEWER_GCC


def _warnings(shell: Shell, places: Iterable[str], passed: Iterable[str]) -> Iterator[str]:
    env = shell.env
    heeded = dict.fromkeys([*(name for place in places for name in _named(place)), *passed])
    if ignored := environment.stray_warning(env, heeded):
        yield ignored
    if unset := [name for name in heeded if not env.get(name)]:
        yield f"the target's toolchain names {', '.join(unset)}, which is not set here; is a module not loaded?"


def _refuse_elsewhere(target: Target) -> None:
    table = target.toolchain
    places = {table.where(name) for name in (*_OPTIONS, "blas")}
    if SYSTEM in (table.default, table.tools) or not table.bundle or places != {"conda"}:
        raise UsageError(
            f"{target.name} is not a Linux target, and only those can take a site's compiler and libraries",
            "Leave the toolchain as it is. The machine's own toolkit can be had with --cuda-home.",
        )


def partner(compiler: str, language: str) -> str:
    """The compiler for `language`, ``c`` or ``c++``, that goes with one for the other."""
    path = Path(compiler)
    for pair in (("clang", "clang++"), ("gcc", "g++"), ("icx", "icpx"), ("cc", "c++"), ("cc", "CC")):
        wanted, given = pair if language == "c" else pair[::-1]
        if given in path.name:
            return str(path.with_name(wanted.join(path.name.rsplit(given, 1))))
    raise UsageError(
        f"the name {path.name} does not tell which {language.upper()} compiler goes with it",
        "Name both: --set CMAKE_C_COMPILER=PATH --set CMAKE_CXX_COMPILER=PATH",
    )
