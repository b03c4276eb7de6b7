"""Find the programs, headers and libraries that a site supplies, and say what a build records of them."""

import os
import re
import shlex
import shutil
import tempfile
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path

import msgspec

from torchkiln.cache import folders
from torchkiln.core import files, process, temporary
from torchkiln.core.shell import Shell
from torchkiln.errors import KilnError
from torchkiln.inspect import host_libraries
from torchkiln.model import releases
from torchkiln.model.context import Context
from torchkiln.model.record import UsedRecord
from torchkiln.model.targets import Target
from torchkiln.model.toolchains import tables
from torchkiln.model.versions import soname_version, version_of
from torchkiln.toolchain import programs, site
from torchkiln.toolchain.device import DeviceTools, Kit
from torchkiln.toolchain.site import SYSTEM, Site
from torchkiln.toolchain.spec import ToolchainSpec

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
    libraries: tuple[host_libraries.Library, ...] = ()
    """All that a build with it will load, apart from the C library."""
    words: dict[str, str] = {}
    roots: tuple[Path, ...] = ()
    links: tuple[tuple[str, Path], ...] = ()
    """The files to put in ``bin``, ``include`` and ``lib`` of the site's folder."""
    scripts: dict[str, str] = {}
    """More files for that folder, by their text."""
    outside: tuple[Path, ...] = ()
    """Patterns for the libraries that are never bundled."""

    def __str__(self) -> str:
        return " ".join(filter(None, (self.name, self.version, f"at {self.path}")))


class Search:
    """`env` is the environment of the build, and `toolkit` the site's own toolkit for the device."""

    def __init__(
        self, shell: Shell, site: Site, target: Target, env: Mapping[str, str], toolkit: Path | None, cross: bool
    ) -> None:
        self.shell = shell
        self._site, self._target, self._toolkit, self._cross = site, target, toolkit, cross
        self._machine, self._env = target.platform.machine, {**env, **site.variables}
        self._folders = [
            *self._listed("LD_LIBRARY_PATH", "LIBRARY_PATH"),
            *host_libraries.system_folders(self._machine),
        ]

    def find(self, component: str, *, openmp: bool = True) -> Found:
        where = self._site.components[component]
        if "$" in where:
            raise KilnError(f"the site's {component} is to be in {where}, which is not set", "Load its module first.")
        if component == "compiler":
            return self._compiler(where, openmp)
        if component in tables().programs:
            return self._tool(component)
        return self._mpi(where) if component == "mpi" else self._library(component, where)

    def _tool(self, name: str) -> Found:
        path, version = programs.find(self.shell, name, self._target.release, self._env)
        if script := programs.adapter(name, path, version):
            return Found(name=name, version=version, path=path, scripts={f"bin/{name}": script})
        return Found(name=name, version=version, path=path, links=((f"bin/{name}", path),))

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
        elif "g++" in names:
            remedy += " Debian's package is g++."
        raise KilnError(f"the site's {component} is not found: there is no program {' or '.join(names)}", remedy)

    def _ask(self, *command: str | Path, cwd: Path | None = None) -> str:
        done = process.run(self.shell, command, cwd=cwd, env=self._env, timeout=300, remedy=_PASS_VARIABLES)
        return done.stdout.strip()

    def _compiler(self, where: str, openmp: bool) -> Found:
        names = (f"{self._machine}-linux-gnu-g++",) if self._cross else ("g++", "c++", "clang++")
        cxx = self._program("compiler", where, *names)
        cc = self._program("compiler", self._site.c_compiler or site.partner(str(cxx), "c"))
        (name, version), for_c = self._identity(cxx), self._identity(cc)
        if for_c != (name, version):
            message = f"{cxx} is {name} {version}, and {cc} is {' '.join(for_c)}"
            raise KilnError(message, "Name the C and the C++ compiler of one installation.")
        searched = re.findall(r"(?m)^libraries: =?(.*)", self._ask(cxx, "-print-search-dirs"))
        prefix = cxx.resolve().parents[1]
        folders = [*(Path(one).resolve() for line in searched for one in line.split(":")), prefix / "lib"]
        found = (host_libraries.find(one, folders, self._machine) for one in self._trial(cxx, openmp).needed)
        runtimes = [one for one in found if one and not re.match(r"libc\.|libm\.|libpthread|ld-", one.soname)]
        threads = [one.path.as_posix() for one in runtimes if host_libraries.OPENMP.match(one.soname)]
        if openmp and not threads:
            raise KilnError(f"{cxx} has no shared OpenMP runtime", "Install it, or give --set USE_OPENMP=OFF.")
        # A wheel never carries a C++ runtime, so one that is not the system's must be loaded from where it is.
        private = (one for one in runtimes if one.path.parent not in host_libraries.system_folders(self._machine))
        helpers = (Path(self._ask(cxx, f"-print-prog-name={one}")) for one in ("cc1", "cc1plus"))
        return Found(
            name=name,
            version=version,
            path=cxx,
            programs=(cc, *filter(Path.is_absolute, helpers), self._linker(cxx)),
            libraries=tuple(runtimes),
            words={"cc": cc.as_posix(), "cxx": cxx.as_posix(), "openmp_runtime": "".join(threads[:1])},
            roots=(prefix,),
            outside=tuple(one.path for one in private if not (self._cross or host_libraries.OPENMP.match(one.soname))),
        )

    def _linker(self, cxx: Path) -> Path:
        return self._program("compiler", self._ask(cxx, "-print-prog-name=ld"))

    def _identity(self, compiler: Path) -> tuple[str, str]:
        macros = self._ask(compiler, "-x", "c", "-E", "-dM", os.devnull)
        clang = _version(macros, ("__clang_major__", "__clang_minor__", "__clang_patchlevel__"))
        gcc = _version(macros, ("__GNUC__", "__GNUC_MINOR__", "__GNUC_PATCHLEVEL__"))
        return ("clang", clang) if clang else ("gcc", gcc or "")

    def _trial(self, cxx: Path, openmp: bool) -> host_libraries.Library:
        """A library that needs the compiler's runtimes."""
        with temporary.folder(Path(tempfile.gettempdir()), "torchkiln-compiler") as work:
            (work / "trial.cpp").write_text(_TRIAL, encoding="utf-8")
            flags = ["-shared", "-fPIC", "-Wl,--no-as-needed", *(["-fopenmp"] if openmp else [])]
            self._ask(cxx, *flags, "trial.cpp", "-o", "trial.so", cwd=work)
            made = host_libraries.read(work / "trial.so")
        if made is None or made.machine != self._machine:
            raise KilnError(f"{cxx} does not compile for {self._machine} Linux", "Name a compiler that does.")
        return made

    def _mpi(self, where: str) -> Found:
        cxx = self._program("mpi", where, "mpicxx", "mpic++")
        cc = self._program("mpi", str(cxx.with_name("mpicc")))
        words = shlex.split(self._ask(cxx, "-show"))
        includes, folders, names = ([one[2:] for one in words if one.startswith(flag)] for flag in ("-I", "-L", "-l"))
        found = [self._shared(name, [*map(Path, folders), *self._folders]) for name in names if "mpi" in name]
        libraries = host_libraries.with_dependencies(filter(None, found), self._folders)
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

    def _shared(self, name: str, folders: Sequence[Path]) -> host_libraries.Library | None:
        """The library that ``-l`` would take, under the name that the loader asks for."""
        linked = host_libraries.find(f"lib{name}.so", folders, self._machine)
        versioned = (host_libraries.read(path) for folder in folders for path in sorted(folder.glob(f"lib{name}.so.*")))
        found = linked or next((one for one in versioned if one and one.machine == self._machine), None)
        if found is None:
            return None
        named = (path.with_name(found.soname) for path in (found.path, found.path.resolve()))
        return found._replace(path=next((path for path in named if path.exists()), found.path))

    def _places(self, name: str, where: str) -> tuple[list[Path], list[Path], list[Path]]:
        """Return the prefixes in which a library is sought, then their folders of headers and of libraries."""
        triple = f"{self._machine}-linux-gnu"
        prefixes, includes, folders = [Path(where)], [], []
        if where == SYSTEM:
            toolkit = [self._toolkit] if self._toolkit else []
            prefixes = [*self._listed("CMAKE_PREFIX_PATH"), *toolkit, Path("/usr/local"), Path("/usr")]
            includes, folders = self._listed("CPATH", "CPLUS_INCLUDE_PATH"), self._listed("LIBRARY_PATH")
        for prefix in prefixes:
            includes += [prefix / "include" / folder for folder in ("", triple, name)]
            folders += [prefix / folder for folder in (f"lib/{triple}", "lib64", "lib/intel64", "lib")]
        return prefixes, includes, folders

    def _remedy(self, component: str, debian: str | None) -> str:
        remedy = f'Install its development files, or set toolchain.{component} to its folder or to "conda".'
        if component in self._site.tools:
            remedy = "Install its development files, or turn off the feature that uses it."
        return f"{remedy} Debian's package is {debian}." if debian else remedy

    def _siblings(self, folder: Path, patterns: Sequence[str]) -> dict[str, host_libraries.Library]:
        """Return the libraries in `folder` whose names match, by the name that ``-l`` takes."""
        paths = (path for pattern in patterns for path in folder.glob(f"lib{pattern}.so*"))
        stems = {path.name.removeprefix("lib").partition(".so")[0] for path in paths}
        return {stem: found for stem in sorted(stems) if (found := self._shared(stem, [folder]))}

    def _library(self, component: str, where: str) -> Found:
        name = self._target.blas if component == "blas" else component
        row = tables().site[name]
        prefixes, includes, folders = self._places(name, where)
        header = next((folder / row.headers[0] for folder in includes if (folder / row.headers[0]).is_file()), None)
        main, remedy = self._shared(row.libraries[0], folders), self._remedy(component, row.debian)
        if header is None or main is None:
            lacking = row.headers[0] if header is None else f"lib{row.libraries[0]}.so for {self._machine}"
            raise KilnError(
                f"the site's {name} is not found: there is no {lacking} under {', '.join(map(str, prefixes))}",
                remedy,
            )
        headers, own = _headers_beside(header, row.headers), self._siblings(main.path.parent, row.libraries)
        nested = [path for folder in headers if folder.is_dir() for path in sorted(folder.rglob("*version.h"))]
        version = _version(_text([*headers, *nested]), row.version) or soname_version(main.path.resolve().name)
        if row.oldest and version and version_of(version) < version_of(row.oldest):
            raise KilnError(f"the site's {name} is {version}, and the build needs {row.oldest} or later", remedy)
        links = [(f"include/{path.name}", path) for path in headers]
        for stem, one in own.items():
            links += [(f"lib/{link}", one.path) for link in sorted({f"lib{stem}.so", one.soname})]
        return Found(
            name=name,
            version=version,
            path=main.path,
            libraries=tuple(host_libraries.with_dependencies([main], self._folders)),
            links=tuple(links),
            roots=tuple(one.path for one in own.values()),
        )


def _headers_beside(header: Path, patterns: Sequence[str]) -> list[Path]:
    """Debian links a header to the folder of one implementation, while those beside the link may be another's."""
    home = header.resolve().parent if header.resolve().name == header.name else header.parent
    return sorted({path for pattern in patterns for path in home.glob(pattern)})


def _text(headers: Iterable[Path]) -> str:
    return "\n".join(path.read_text("utf-8", "replace") for path in headers if path.is_file())


def _version(code: str, macros: Sequence[str]) -> str | None:
    values = (re.search(rf"(?m)^\s*#\s*define\s+{macro}\s[^\d\n]*(\d+(?:\.\d+)*)", code) for macro in macros)
    return ".".join(value[1] for value in values if value) or None


def _link_folder(ctx: Context, found: Collection[Found], identity: str) -> Path:
    """A folder with links to the site's headers and libraries, and to nothing else.

    Given ``/usr/include`` itself, a compiler would take all of the machine's headers before its own.
    """
    links = sorted(link for one in found for link in one.links)
    scripts = sorted(script for one in found for script in one.scripts.items())

    def fill(folder: Path) -> None:
        for name in ("bin", "include", "lib"):
            (folder / name).mkdir()
        for name, path in dict(links).items():
            (folder / name).symlink_to(path)
        for name, text in scripts:
            files.write_script(folder / name, text)

    digest = files.digest(identity, links, *scripts)
    return folders.made_once(ctx, ctx.cache_dir / "toolchains" / f"site-{digest[:12]}", fill)


def find(
    shell: Shell,
    component: str,
    spec: ToolchainSpec,
    target: Target,
    options: Mapping[str, str],
    env: Mapping[str, str],
) -> Found:
    search = Search(shell, spec.site, target, env, spec.cuda_home, spec.cross)
    found = search.find(component, openmp=options.get("USE_OPENMP") != "OFF")
    oldest = releases.release(target.release).row.tools.gcc
    if found.name == "gcc" and version_of(found.version or "") < version_of(oldest):
        raise KilnError(
            f"PyTorch {target.release} needs GCC {oldest} or later, and {found.path} is {found.version}",
            'Name a newer one as toolchain.compiler, or set that to "conda".',
        )
    return found


class Supplied:
    def __init__(
        self,
        ctx: Context,
        device: DeviceTools,
        spec: ToolchainSpec,
        target: Target,
        options: Mapping[str, str],
        env: Mapping[str, str],
    ) -> None:
        self.ctx = ctx
        self._site = spec.site
        self._found = {name: find(ctx, name, spec, target, options, env) for name in spec.site.components}
        self._toolkit = device.read(ctx, spec.cuda_home, target.platform) if spec.cuda_home else None
        found, declared = self._found.values(), [Path(root) for root in spec.site.roots]
        self.words = {name: word for one in found for name, word in one.words.items()}
        self.versions = {one.name: one.version for one in found if one.version}
        self.roots = (*declared, *(root for one in found for root in one.roots))
        self.used = tuple({record.path: record for record in reversed(list(self._records()))}.values())[::-1]
        folders = [library.path.parent for one in found for library in one.libraries]
        folders += [root / name for root in declared for name in ("lib64", "lib")]
        self.library_dirs = tuple(dict.fromkeys(folders))
        self.outside = tuple(pattern for one in found for pattern in one.outside)
        if not spec.site.bundle:
            folders += self._toolkit.library_dirs if self._toolkit else ()
            self.outside = tuple(folder / "*" for folder in dict.fromkeys(folders))

    def _records(self) -> Iterator[UsedRecord]:
        """The main file of a component goes by the component's name."""
        if self._toolkit:
            yield _record(self._toolkit.name, self._toolkit.compiler, self._toolkit.version)
        for component, found in self._found.items():
            yield _record(component, found.path, found.version)
            others = (*found.programs, *(library.path for library in found.libraries))
            yield from (_record(path.name, path) for path in others if path != found.path)

    def lay_out(self) -> Path:
        return _link_folder(self.ctx, self._found.values(), files.digest(self.used, self._site.variables))

    def check_toolkit(self, kit: Kit) -> None:
        gcc, refused = self.versions.get("gcc"), kit.refused_gcc
        if gcc and refused and version_of(gcc).major >= refused:
            raise KilnError(
                f"{kit.title} {kit.version} takes GCC up to {refused - 1}, and the site's compiler is GCC {gcc}",
                'Name an older one as toolchain.compiler, or set that to "conda".',
            )


def _record(name: str, path: Path, version: str | None = None) -> UsedRecord:
    return UsedRecord(name=name, version=version, path=str(path), sha256=files.sha256(path))
