"""A project that has built one version of the miniature and is about to build the next, and the rules it must keep."""

import os
import re
import shutil
import sys
import tarfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from torchkiln.core import _children, files, process
from torchkiln.errors import UsageError
from torchkiln.formats import record

MINIATURE = Path(__file__).parents[1] / "tests" / "miniature"
TARGET = "linux-cpu"
REBUILD, NEW_FOLDER, FINISHED = STARTS = ("a rebuild", "a new build folder", "a finished build")
_PATIENCE = 900
# Settings that could lead a build out of the arena.
_OURS = "TORCHKILN_(?!CONDA_CHANNEL)"


class Broken(Exception):
    """torchkiln did not keep a promise."""


def require(holds: object, complaint: str) -> None:
    if not holds:
        raise Broken(complaint)


def _plain(member: tarfile.TarInfo) -> tarfile.TarInfo | None:
    """Without times, the tarball is the same in every run."""
    member.mtime = 0
    return None if "__pycache__" in member.name else member


def _spent_by_children() -> float:
    spent = os.times()
    return spent.children_user + spent.children_system


class Arena:
    """The cache is private, and is kept for the next run, so that only the first one installs a toolchain."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.cache, self.project = folder, folder / "cache", folder / "project"
        self.work, self._start = self.project / "work", folder / "start"
        self.build, self.out = self.work / "build", self.work / "dist" / TARGET
        self.log = folder / "output.log"
        self.events: list[str] = []
        self.transcript = ""
        self._originals: dict[Path, tuple[bytes, os.stat_result]] = {}
        self._env = {name: value for name, value in os.environ.items() if not re.match(_OURS, name)}
        self._env |= {"TORCHKILN_CACHE": str(self.cache), "UV_CACHE_DIR": str(self.cache / "uv")}
        self._lay_out()
        self.new_wheel = self._undisturbed("new")
        self.old_wheel = self._undisturbed("old")
        require(self.old_wheel != self.new_wheel, "the two versions give one wheel")

    def _lay_out(self) -> None:
        for stale in (self.project, self._start):
            shutil.rmtree(stale, ignore_errors=True)
        files.write_if_changed(self.project / "torchkiln.toml", f'[targets.{TARGET}]\nrelease = "2.7.0"\n')
        files.write_if_changed(self.project / "patches/2.7/series", "")
        tree = shutil.copytree(MINIATURE, self.project / "tree")
        for version in ("old", "new"):
            with (tree / "c10/Text.cpp").open("a", encoding="utf-8") as source:
                source.write(f"C10_EXPORT int {version}_version() {{ return 1; }}\n")
            with tarfile.open(self.project / f"{version}.tar", "w") as archive:
                archive.add(tree, "pytorch", filter=_plain)

    def _undisturbed(self, version: str) -> str:
        shutil.rmtree(self.work, ignore_errors=True)
        before = _spent_by_children()
        with self.started(version=version) as child:
            require(not self.ended(child), f"the miniature does not build:\n{self.said()}")
        self.cpu_seconds = _spent_by_children() - before
        self._start.mkdir(exist_ok=True)
        process.run(["cp", "-a", self.work, self._start / version])
        return files.sha256(*self.out.glob("*.whl"))

    def reset(self, start: str) -> None:
        shutil.rmtree(self.work)
        process.run(["cp", "-a", self._start / ("new" if start == FINISHED else "old"), self.work])
        self.events, self.transcript = [start], ""
        if start == NEW_FOLDER:
            shutil.rmtree(self.build)

    @contextmanager
    def started(self, wrapper: Sequence[str] = (), version: str = "new") -> Iterator[_children.Child]:
        options = [f"--source=./{version}.tar", f"--build-dir={self.build}", f"--out={self.out}", "--jobs=2"]
        self.log.unlink(missing_ok=True)
        command = [*wrapper, sys.executable, "-m", "torchkiln", "build", TARGET, *options]
        with _children.Child(command, cwd=self.project, env=self._env, log=self.log) as child:
            yield child

    def said(self) -> str:
        return self.log.read_text("utf-8", "replace")

    def ended(self, child: _children.Child, seconds: float = _PATIENCE) -> int:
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
            latest = files.sha256(*record.last_built(TARGET, self.out.parent))
            require(latest == self.new_wheel or not began, "later stages take the old wheel")

    def recover(self) -> str:
        """Run the same command. If it refuses, delete what its remedy says to delete, and run it once more."""
        with self.started() as child:
            refused = self.ended(child)
        if refused:
            remedy = self.said().rpartition("remedy: ")[2].strip()
            named = re.findall(rf"{re.escape(str(self.folder))}/[^\s,;]*[^\s,;.]", remedy)
            require(named and re.search(r"(?i)\b(delete|remove)\b", remedy), f"no remedy that works: {remedy[-200:]}")
            process.run(["rm", "-rf", "--", *named])
            with self.started() as child:
                require(not self.ended(child), f"the remedy did not work: {remedy}")
        wheels = [files.sha256(path) for path in self.out.glob("*.whl")]
        require(wheels == [self.new_wheel], "the wheel is not the one of an undisturbed build")
        require(not any(self.work.rglob(".*.part")), "a half-written file is left")
        return "remedied" if refused else "right"

    def remember(self, path: Path) -> None:
        """Rounds are independent, so damage to the cache that a build had no need to mend is undone."""
        if path.is_relative_to(self.cache):
            self._originals.setdefault(path, (path.read_bytes(), path.stat()))

    def undo_damage(self) -> None:
        while self._originals:
            path, (content, status) = self._originals.popitem()
            if path.parent.is_dir() and (not path.exists() or path.stat().st_mtime_ns == status.st_mtime_ns):
                path.write_bytes(content)
                path.chmod(status.st_mode)
                os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
