"""A project that has built one version of the miniature and is about to build the next, and the rules it must keep."""

import os
import re
import shutil
import sys
import tarfile
import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from torchkiln.core import files, process
from torchkiln.core.shell import Shell
from torchkiln.errors import UsageError
from torchkiln.model import record

MINIATURE = Path(__file__).parents[1] / "tests" / "miniature"
TARGET = "linux-cpu"
REBUILD, NEW_FOLDER, FINISHED = STARTS = ("a rebuild", "a new build folder", "a finished build")
# CMake's answers in this folder have other names in every run.
DATED = ".cmake"
_PATIENCE = 900
# Settings that could lead a build out of the arena.
_OURS = "TORCHKILN_(?!CONDA_CHANNEL)"

_CONFIGURATION = """
[targets.linux-cpu]
release = "2.7.0"

[targets.site]
extends = "linux-cpu"
toolchain = {{ compiler = "{site}", variables = ["SITE_FLAGS"], roots = ["/usr"] }}
"""
_WRAPPER = '#!/bin/sh\nexec /usr/bin/{compiler} $SITE_FLAGS "$@"\n'
# Inputs that ninja does not know, in every version: a header that another may hide, a linker script and a module.
_ADDED = {
    "CMakeLists.txt": 'target_link_options(c10 PRIVATE "-Wl,--version-script=${PROJECT_SOURCE_DIR}/c10/exports.map")\n',
    "c10/exports.map": "PLAIN { global: *; };\n",
    "c10/Text.cpp": '#include "Tuning.h"\nC10_EXPORT int tuning() { return TUNING; }\n',
    "aten/src/Tuning.h": "#define TUNING 1\n",
    "tools/extra.py": "NAME = 'plain'\n",
}
_USES_THE_MODULE = "import extra\nOPERATORS[extra.NAME] = 'x'\n"
CHANGES = {
    "hiding-header": {"c10/Tuning.h": "#define TUNING 2\n"},
    "linker-script": {"c10/exports.map": "OTHER { global: *; };\n"},
    "generators-module": {"tools/extra.py": "NAME = 'other'\n"},
}
"""Further versions, and the files in which each differs from the new one."""


class Order(NamedTuple):
    """What a build is asked for. With `site_flags`, the compiler is a wrapper that takes them from a variable."""

    version: str = "new"
    site_flags: str = ""


NEW, OLD = Order(), Order("old")


class Broken(Exception):
    """torchkiln did not keep a promise."""


def require(holds: object, complaint: str) -> None:
    if not holds:
        raise Broken(complaint)


def _plain(member: tarfile.TarInfo) -> tarfile.TarInfo | None:
    """Without times, the tarball is the same in every run."""
    member.mtime = 0
    return None if "__pycache__" in member.name else member


def _append(path: Path, text: str) -> None:
    with path.open("a", encoding="utf-8") as stream:
        stream.write(text)


def status_of(path: Path) -> tuple[int, int] | None:
    with suppress(OSError):
        status = path.stat()
        return status.st_size, status.st_mtime_ns
    return None


class Arena:
    """The cache is private, and is kept for the next run, so that only the first one installs a toolchain.

    The compiler cache lies beside the build folder and is reset with it, so no round depends on those before it.
    """

    def __init__(self, folder: Path) -> None:
        self.folder, self.cache, self.project = folder, folder / "cache", folder / "project"
        self.work, self._start = self.project / "work", folder / "start"
        self.build, self.out = self.work / "build", self.work / "dist" / TARGET
        self.objects = self.work / "objects"
        self.log = folder / "output.log"
        self.events: list[str] = []
        self.transcript = ""
        self.start, self.order = REBUILD, NEW
        self.users_files: list[Path] = []
        self._wheels: dict[Order, str] = {}
        self._originals: dict[Path, tuple[bytes, os.stat_result]] = {}
        self._env = {name: value for name, value in os.environ.items() if not re.match(_OURS, name)}
        self._env |= {"TORCHKILN_CACHE": str(self.cache), "UV_CACHE_DIR": str(self.cache / "uv")}
        self._env["TORCHKILN_COMPILER_CACHE"] = str(self.objects)
        self._lay_out()
        self.old_wheel = self.right_wheel(OLD)
        old = self._keep("old")
        self.new_wheel = self._wheels[NEW] = self.undisturbed(NEW)
        new = self._keep("new")
        require(self.old_wheel != self.new_wheel, "the two versions give one wheel")
        self.written = {NEW_FOLDER: [*new], REBUILD: [path for path in new if new[path] != old.get(path)]}
        """The files that a build writes, by its start."""

    def _lay_out(self) -> None:
        for stale in (self.project, self._start):
            shutil.rmtree(stale, ignore_errors=True)
        site = self.project / "site"
        files.write_if_changed(self.project / "torchkiln.toml", _CONFIGURATION.format(site=site))
        files.write_if_changed(self.project / "patches/2.7/series", "")
        for compiler in ("gcc", "g++"):
            files.write_script(site / "bin" / compiler, _WRAPPER.format(compiler=compiler))
        tree = shutil.copytree(MINIATURE, self.project / "tree")
        for name, text in _ADDED.items():
            _append(tree / name, text)
        generator = tree / "tools/generate.py"
        generator.write_text(files.read_text(generator).replace("lines = [", f"{_USES_THE_MODULE}lines = [", 1))
        for version in ("old", "new"):
            _append(tree / "c10/Text.cpp", f"C10_EXPORT int {version}_version() {{ return 1; }}\n")
            self._pack(tree, version)
        for version, changed in CHANGES.items():
            copy = shutil.copytree(tree, self.project / f"tree-{version}")
            for name, text in changed.items():
                files.write_if_changed(copy / name, text)
            self._pack(copy, version)

    def _pack(self, tree: Path, version: str) -> None:
        with tarfile.open(self.project / f"{version}.tar", "w") as archive:
            archive.add(tree, "pytorch", filter=_plain)

    def _keep(self, version: str) -> dict[Path, tuple[int, int] | None]:
        """Copy the folder for rounds to start from, and return the status of each file of the build."""
        self._start.mkdir(exist_ok=True)
        process.run(Shell.here(), ["cp", "-a", self.work, self._start / version])
        found = (path for folder in (self.build, self.out) for path in folder.rglob("*") if path.is_file())
        return {path: status_of(path) for path in sorted(found) if DATED not in path.parts}

    def undisturbed(self, order: Order) -> str:
        """Build, and return the wheel's hash."""
        with self.started(order=order) as child:
            require(not self.ended(child), f"the miniature does not build:\n{self.said()}")
        return files.sha256(*self.out.glob("*.whl"))

    def right_wheel(self, order: Order) -> str:
        """That of a new folder and an empty compiler cache. The first call for an order uses up the arena's folder."""
        if order not in self._wheels:
            shutil.rmtree(self.work, ignore_errors=True)
            self._wheels[order] = self.undisturbed(order)
        return self._wheels[order]

    def reset(self, start: str, order: Order = NEW) -> None:
        """Prepare a round that is to end with the wheel of `order`."""
        self.right_wheel(order)
        shutil.rmtree(self.work)
        process.run(Shell.here(), ["cp", "-a", self._start / ("new" if start == FINISHED else "old"), self.work])
        self.start, self.order, self.events, self.transcript = start, order, [start], ""
        if start == NEW_FOLDER:
            shutil.rmtree(self.build)

    @contextmanager
    def torchkiln(self, *words: str, wrapper: Sequence[str] = ()) -> Iterator[process.Child]:
        self.log.unlink(missing_ok=True)
        command = [*wrapper, sys.executable, "-m", "torchkiln", *words]
        with process.Child(Shell.here(), command, cwd=self.project, env=self._env, log=self.log) as child:
            yield child

    def started(self, wrapper: Sequence[str] = (), order: Order | None = None) -> AbstractContextManager[process.Child]:
        """One job at a time, so that the steps come in the same order in every run."""
        version, flags = order or self.order
        options = [f"--source=./{version}.tar", f"--build-dir={self.build}", f"--out={self.out}", "--jobs=1"]
        if flags:
            return self.torchkiln("build", "site", *options, wrapper=[*wrapper, "env", f"SITE_FLAGS={flags}"])
        return self.torchkiln("build", TARGET, *options, wrapper=wrapper)

    def said(self) -> str:
        return self.log.read_text("utf-8", "replace")

    def ended(self, child: process.Child, seconds: float = _PATIENCE) -> int:
        """The status of a run, once it has ended and what holds after every run has been checked."""
        give_up = time.monotonic() + seconds
        while child.poll() is None and time.monotonic() < give_up:
            time.sleep(0.05)
        in_time, status = child.poll() is not None, child.end()
        self.transcript += f"{self.said()}[status {status}]\n"
        require(in_time, f"the run did not end in {seconds} s")
        require(not re.search(r"(?m)^Traceback", self.said()), "there is a traceback")
        for report in self.out.rglob("audit.md"):
            require(b"PASS" not in report.read_bytes() or any(report.parent.glob("*.whl")), f"{report} has no wheel")
        return status

    def check_disturbed(self, status: int, *, began: bool = True) -> None:
        """After a run that may have failed: the wheels are good ones, and the old one is not taken for the new."""
        wheels = {files.sha256(path) for path in self.out.rglob("*.whl")}
        require(wheels, "the last good wheel is lost")
        require(wheels <= {self.old_wheel, self.new_wheel}, "a wrong wheel was delivered")
        require(status or self.new_wheel in wheels, "the build passed without its wheel")
        with suppress(UsageError):
            latest = files.sha256(*record.last_built(Shell.here(), TARGET, self.out.parent))
            require(latest == self.new_wheel or not began, "later stages take the old wheel")

    def recover(self) -> str:
        """Run the same command. If it refuses, delete what its remedy says to delete, and run it once more."""
        with self.started() as child:
            refused = self.ended(child)
        if refused:
            remedy = self.said().rpartition("remedy: ")[2].strip()
            named = re.findall(rf"{re.escape(str(self.folder))}/[^\s,;]*[^\s,;.]", remedy)
            require(named and re.search(r"(?i)\b(delete|remove)\b", remedy), f"no remedy that works: {remedy[-200:]}")
            process.run(Shell.here(), ["rm", "-rf", "--", *named])
            with self.started() as child:
                require(not self.ended(child), f"the remedy did not work: {remedy}")
        wheels = [files.sha256(path) for path in self.out.glob("*.whl")]
        require(wheels == [self._wheels[self.order]], "the wheel is not the one of an undisturbed build")
        for path in self.users_files:
            require(path.is_file() and path.read_text("utf-8") == path.name, f"{path} was the user's, and is lost")
        require(not any(self.work.rglob(".*.part")), "a half-written file is left")
        return "remedied" if refused else "right"

    def remember(self, path: Path) -> None:
        """Rounds are independent, so damage to the cache that a build had no need to mend is undone."""
        if path.is_relative_to(self.cache):
            self._originals.setdefault(path, (path.read_bytes(), path.stat()))

    def undo_damage(self) -> None:
        while self.users_files:
            with suppress(OSError):
                (path := self.users_files.pop()).unlink()
                os.removedirs(path.parent)
        while self._originals:
            path, (content, status) = self._originals.popitem()
            if path.parent.is_dir() and (not path.exists() or path.stat().st_mtime_ns == status.st_mtime_ns):
                path.write_bytes(content)
                path.chmod(status.st_mode)
                os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
