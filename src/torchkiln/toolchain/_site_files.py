"""Find the programs, headers and libraries of a site's components. Only `lay_out` writes to the cache."""

import os
import re
import shlex
import shutil
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import msgspec

from torchkiln.catalog import nvidia
from torchkiln.catalog.toolchains import tables
from torchkiln.config import Target
from torchkiln.core import _scratch, files, process
from torchkiln.errors import KilnError
from torchkiln.fetch import archives
from torchkiln.toolchain import _shared_libraries as shared
from torchkiln.toolchain import _site
from torchkiln.toolchain._site import SYSTEM, Site

_MPI_VERSION = ("OMPI_MAJOR_VERSION", "OMPI_MINOR_VERSION", "OMPI_RELEASE_VERSION", "MPICH_VERSION")
_TRIAL = "#include <string>\nstd::string text(int n) { return std::to_string(n); }\n"
_PASS_VARIABLES = 'If it needs variables that a module sets, list them: toolchain.variables = ["LD_LIBRARY_PATH"]'


class Found(msgspec.Struct, frozen=True, kw_only=True):
    name: str
    """What ``build.json`` lists its version under."""
    version: str | None
    path: Path
    """The compiler, or the main library."""
    programs: tuple[Path, ...] = ()
    libraries: tuple[shared.Library, ...] = ()
    """All that a build with it will load, apart from the C library."""
    words: dict[str, str] = {}
    roots: tuple[Path, ...] = ()
    links: tuple[tuple[str, Path], ...] = ()
    """The files to put in ``include`` and ``lib`` of the site's folder."""
    outside: tuple[Path, ...] = ()
    """Patterns for the libraries that are never bundled."""

    def __str__(self) -> str:
        return " ".join(filter(None, (self.name, self.version, f"at {self.path}")))


class Search:
    """`env` is the environment of the build, and `toolkit` the site's own CUDA toolkit."""

    def __init__(self, site: Site, target: Target, env: Mapping[str, str], toolkit: Path | None, cross: bool) -> None:
        self._site, self._target, self._toolkit, self._cross = site, target, toolkit, cross
        self._machine, self._env = target.platform.machine, {**env, **site.variables}
        self._folders = [*self._listed("LD_LIBRARY_PATH", "LIBRARY_PATH"), *shared.system_folders(self._machine)]

    def find(self, component: str, *, openmp: bool = True) -> Found:
        where = self._site.components[component]
        if "$" in where:
            raise KilnError(f"the site's {component} is to be in {where}, which is not set", "Load its module first.")
        if component == "compiler":
            return self._compiler(where, openmp)
        return self._mpi(where) if component == "mpi" else self._library(component, where)

    def _listed(self, *variables: str) -> list[Path]:
        return [Path(folder) for name in variables for folder in self._env.get(name, "").split(os.pathsep) if folder]

    def _program(self, component: str, where: str, *names: str) -> Path:
        """`where` is ``system``, a folder that has one of `names` in ``bin``, or the program itself."""
        if where != SYSTEM:
            names = tuple(f"{where}/bin/{name}" for name in names) if Path(where).is_dir() else (where,)
        for name in names:
            if found := shutil.which(name, path=self._env.get("PATH", os.defpath)):
                return Path(found).absolute()
        remedy = f"Install it or load its module, or name its folder as toolchain.{component} of the target."
        if names == (f"{self._machine}-linux-gnu-g++",):
            remedy += f" Debian's package is g++-{self._machine}-linux-gnu."
        raise KilnError(f"the site's {component} is not found: there is no program {' or '.join(names)}", remedy)

    def _ask(self, *command: str | Path, cwd: Path | None = None) -> str:
        return process.run(command, cwd=cwd, env=self._env, timeout=300, remedy=_PASS_VARIABLES).stdout.strip()

    def _compiler(self, where: str, openmp: bool) -> Found:
        names = (f"{self._machine}-linux-gnu-g++",) if self._cross else ("g++", "c++", "clang++")
        cxx = self._program("compiler", where, *names)
        cc = self._program("compiler", self._site.c_compiler or _site.partner(str(cxx), "c"))
        (name, version), for_c = self._identity(cxx), self._identity(cc)
        if for_c != (name, version):
            message = f"{cxx} is {name} {version}, and {cc} is {' '.join(for_c)}"
            raise KilnError(message, "Name the C and the C++ compiler of one installation.")
        searched = re.findall(r"(?m)^libraries: =?(.*)", self._ask(cxx, "-print-search-dirs"))
        prefix = cxx.resolve().parents[1]
        folders = [*(Path(one).resolve() for line in searched for one in line.split(":")), prefix / "lib"]
        found = (shared.find(one, folders, self._machine) for one in self._trial(cxx, openmp).needed)
        runtimes = [one for one in found if one and not re.match(r"libc\.|libm\.|libpthread|ld-", one.soname)]
        threads = [one.path.as_posix() for one in runtimes if shared.OPENMP.match(one.soname)]
        if openmp and not threads:
            raise KilnError(f"{cxx} has no shared OpenMP runtime", "Install it, or give --set USE_OPENMP=OFF.")
        # A wheel never carries a C++ runtime, so one that is not the system's must be loaded from where it is.
        private = (one for one in runtimes if one.path.parent not in shared.system_folders(self._machine))
        helpers = (Path(self._ask(cxx, f"-print-prog-name={one}")) for one in ("cc1", "cc1plus"))
        return Found(
            name=name,
            version=version,
            path=cxx,
            programs=(cc, *filter(Path.is_absolute, helpers), self._linker(cxx)),
            libraries=tuple(runtimes),
            words={"cc": cc.as_posix(), "cxx": cxx.as_posix(), "openmp_runtime": "".join(threads[:1])},
            roots=(prefix,),
            outside=tuple(one.path for one in private if not (self._cross or shared.OPENMP.match(one.soname))),
        )

    def _linker(self, cxx: Path) -> Path:
        return self._program("compiler", self._ask(cxx, "-print-prog-name=ld"))

    def _identity(self, compiler: Path) -> tuple[str, str]:
        macros = self._ask(compiler, "-x", "c", "-E", "-dM", os.devnull)
        clang = _version(macros, ("__clang_major__", "__clang_minor__", "__clang_patchlevel__"))
        gcc = _version(macros, ("__GNUC__", "__GNUC_MINOR__", "__GNUC_PATCHLEVEL__"))
        return ("clang", clang) if clang else ("gcc", gcc or "")

    def _trial(self, cxx: Path, openmp: bool) -> shared.Library:
        """A library that needs the compiler's runtimes."""
        with _scratch.folder(Path(tempfile.gettempdir()), "torchkiln-compiler") as work:
            (work / "trial.cpp").write_text(_TRIAL, encoding="utf-8")
            flags = ["-shared", "-fPIC", "-Wl,--no-as-needed", *(["-fopenmp"] if openmp else [])]
            self._ask(cxx, *flags, "trial.cpp", "-o", "trial.so", cwd=work)
            made = shared.read(work / "trial.so")
        if made is None or made.machine != self._machine:
            raise KilnError(f"{cxx} does not compile for {self._machine} Linux", "Name a compiler that does.")
        return made

    def _mpi(self, where: str) -> Found:
        cxx = self._program("mpi", where, "mpicxx", "mpic++")
        cc = self._program("mpi", str(cxx.with_name("mpicc")))
        words = shlex.split(self._ask(cxx, "-show"))
        includes, folders, names = ([one[2:] for one in words if one.startswith(flag)] for flag in ("-I", "-L", "-l"))
        found = [self._shared(name, [*map(Path, folders), *self._folders]) for name in names if "mpi" in name]
        libraries = shared.with_dependencies(filter(None, found), self._folders)
        main = next((one for one in libraries if re.match(r"libmpi(ch|_gnu\w*|_cray)?\.so", one.soname)), None)
        if main is None:
            raise KilnError(f"{cxx} links no shared MPI library for {self._machine}", "Name another as toolchain.mpi.")
        headers = [header for folder in includes for header in Path(folder).glob("mpi.h")]
        return Found(
            name="mpi",
            version=_version(_text(headers), _MPI_VERSION),
            path=main.path,
            libraries=tuple(libraries),
            words={"mpicc": cc.as_posix(), "mpicxx": cxx.as_posix()},
            roots=(*map(Path, (*includes, *folders)), *(one.path for one in libraries)),
            outside=tuple(one.path.with_name(one.soname) for one in found if one),
        )

    def _shared(self, name: str, folders: Sequence[Path]) -> shared.Library | None:
        """The library that ``-l`` would take, under the name that the loader asks for."""
        linked = shared.find(f"lib{name}.so", folders, self._machine)
        versioned = (shared.read(path) for folder in folders for path in sorted(folder.glob(f"lib{name}.so.*")))
        found = linked or next((one for one in versioned if one and one.machine == self._machine), None)
        if found is None:
            return None
        named = (path.with_name(found.soname) for path in (found.path, found.path.resolve()))
        return found._replace(path=next((path for path in named if path.exists()), found.path))

    def _library(self, component: str, where: str) -> Found:
        name = self._target.blas if component == "blas" else component
        row, triple = tables().site[name], f"{self._machine}-linux-gnu"
        prefixes, includes, folders = [Path(where)], [], []
        if where == SYSTEM:
            toolkit = [self._toolkit] if self._toolkit else []
            prefixes = [*self._listed("CMAKE_PREFIX_PATH"), *toolkit, Path("/usr/local"), Path("/usr")]
            includes, folders = self._listed("CPATH", "CPLUS_INCLUDE_PATH"), self._listed("LIBRARY_PATH")
        includes += [one / "include" / folder for one in prefixes for folder in ("", triple, name)]
        folders += [one / folder for one in prefixes for folder in (f"lib/{triple}", "lib64", "lib/intel64", "lib")]
        header = next((folder / row.headers[0] for folder in includes if (folder / row.headers[0]).is_file()), None)
        main = self._shared(row.libraries[0], folders)
        if header is None or main is None:
            lacking = row.headers[0] if header is None else f"lib{row.libraries[0]}.so for {self._machine}"
            raise KilnError(
                f"the site's {name} is not found: there is no {lacking} under {', '.join(map(str, prefixes))}",
                f'Install its development files, or set toolchain.{component} to its folder or to "conda".',
            )
        # Debian links a header to the folder of one implementation, while those beside the link may be another's.
        home = header.resolve().parent if header.resolve().name == header.name else header.parent
        headers = sorted({path for pattern in row.headers for path in home.glob(pattern)})
        siblings = (path for pattern in row.libraries for path in main.path.parent.glob(f"lib{pattern}.so*"))
        stems = {path.name.removeprefix("lib").partition(".so")[0] for path in siblings}
        own = {stem: found for stem in sorted(stems) if (found := self._shared(stem, [main.path.parent]))}
        return Found(
            name=name,
            version=_version(_text(headers), row.version) or nvidia.soname_version(main.path.resolve().name),
            path=main.path,
            libraries=tuple(shared.with_dependencies([main], self._folders)),
            links=(
                *((f"include/{path.name}", path) for path in headers),
                *((f"lib/{link}", one.path) for stem, one in own.items() for link in {f"lib{stem}.so", one.soname}),
            ),
            roots=tuple(one.path for one in own.values()),
        )


def _text(headers: Iterable[Path]) -> str:
    return "\n".join(path.read_text("utf-8", "replace") for path in headers if path.is_file())


def _version(code: str, macros: Sequence[str]) -> str | None:
    values = (re.search(rf"(?m)^\s*#\s*define\s+{macro}\s[^\d\n]*(\d+(?:\.\d+)*)", code) for macro in macros)
    return ".".join(value[1] for value in values if value) or None


def lay_out(found: Iterable[Found], identity: str) -> Path:
    """A folder with links to the site's headers and libraries, and to nothing else.

    Given ``/usr/include`` itself, a compiler would take all of the machine's headers before its own.
    """
    links = sorted(link for one in found for link in one.links)

    def fill(folder: Path) -> None:
        for name in ("include", "lib"):
            (folder / name).mkdir()
        for name, path in dict(links).items():
            (folder / name).symlink_to(path)

    return archives.made_once(files.cache_dir() / "toolchains" / f"site-{files.digest(identity, links)[:12]}", fill)
