"""Stand-ins for the GitHub actions that act cannot download here, and for ``gh``. Usage: ``actions.py NAME ...``

They keep what matters to our jobs: a fresh clone at one path, and nothing but artifacts between the jobs.
"""

import hashlib
import os
import re
import shutil
import subprocess
import sys
import time
from collections.abc import Callable
from fnmatch import fnmatchcase
from pathlib import Path

from filelock import FileLock

FOLDER_VARIABLE = "REHEARSAL_FOLDER"
INPUTS = {
    "actions/checkout": ("persist-credentials",),
    "actions/setup-python": ("python-version",),
    "actions/upload-artifact": (
        "name",
        "path",
        "if-no-files-found",
        "overwrite",
        "compression-level",
        "retention-days",
    ),
    "actions/download-artifact": ("pattern", "path", "merge-multiple"),
    "actions/attest-build-provenance": ("subject-checksums",),
}


def _kept(*names: str) -> Path:
    return Path(os.environ[FOLDER_VARIABLE], *names)


def _input(name: str) -> str:
    return os.environ[f"WITH_{name.replace('-', '_').upper()}"]


def _append(path: str | Path, line: str) -> None:
    with Path(path).open("a", encoding="utf-8") as stream:
        stream.write(f"{line}\n")


def _clone_afresh(workspace: Path) -> None:
    """act gives each job a folder of its own. That becomes a link to the one path that all hosted runners use."""
    machine = _kept("machine")
    shutil.rmtree(machine, ignore_errors=True)
    clone = ["git", "-c", "advice.detachedHead=false", "clone", "--quiet", "--depth=1"]
    clone += [f"--branch={os.environ['GITHUB_REF_NAME']}", _kept("project").as_uri(), str(machine / "work")]
    subprocess.run(clone, check=True)
    workspace.rmdir()
    workspace.symlink_to(machine / "work")


def checkout() -> None:
    workspace, job = os.environ["GITHUB_WORKSPACE"], os.environ.get("KILN_STEP") or os.environ["GITHUB_JOB"]
    with FileLock(_kept("jobs.lock")):
        earlier = jobs_so_far(_kept())
        # act starts the jobs of a matrix together. Each waits until act has deleted the last one's folder.
        while earlier and os.path.lexists(earlier[-1][1]):
            time.sleep(0.2)
        _clone_afresh(Path(workspace))
        _append(_kept("jobs"), f"{job} {workspace}")
    # One shard of each kind runs out of time in its first round, as it would after five hours.
    if job in ("compile", "test") and job not in dict(earlier):
        _append(os.environ["GITHUB_ENV"], "KILN_TIME_BUDGET=0.001s")


def jobs_so_far(folder: Path) -> list[tuple[str, str]]:
    """The step and the workspace of each job that has started."""
    lines = (folder / "jobs").read_text(encoding="utf-8").splitlines() if (folder / "jobs").exists() else []
    return [line.partition(" ")[::2] for line in lines]


def setup_python() -> None:
    _append(os.environ["GITHUB_PATH"], str(_kept("python", "bin")))


def _copy(source: Path, target: Path) -> None:
    """As in a real artifact, hidden files, modes and times are lost."""
    for path in source.rglob("*"):
        name = path.relative_to(source)
        if path.is_file() and not any(part.startswith(".") for part in name.parts):
            (target / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, target / name)


def upload_artifact() -> None:
    artifact, source = _kept("artifacts", _input("name")), Path(_input("path"))
    if any(path.is_file() for path in source.rglob("*")):
        if artifact.exists() and _input("overwrite") != "true":
            sys.exit(f"the artifact {artifact.name} exists already")
        shutil.rmtree(artifact, ignore_errors=True)
        _copy(source, artifact)


def matches(name: str, pattern: str) -> bool:
    """A glob, with one list of alternatives in braces."""
    if braces := re.fullmatch(r"(.*)\{(.*)\}(.*)", pattern):
        return any(fnmatchcase(name, braces[1] + word + braces[3]) for word in braces[2].split(","))
    return fnmatchcase(name, pattern)


def download_artifact() -> None:
    for artifact in sorted(_kept("artifacts").glob("*")):
        if matches(artifact.name, _input("pattern")):
            _copy(artifact, Path(_input("path"), "" if _input("merge-multiple") == "true" else artifact.name))


def attest_build_provenance() -> None:
    sums = Path(_input("subject-checksums"))
    for digest, name in map(str.split, sums.read_text(encoding="utf-8").splitlines()):
        if hashlib.sha256((sums.parent / name).read_bytes()).hexdigest() != digest:
            sys.exit(f"{sums} is wrong about {name}")


def gh() -> None:
    """``gh release view|create|upload|edit [OPTION ...] -- TAG [FILE ...]``"""
    _, verb, *words = sys.argv[2:]
    tag, *assets = words[words.index("--") + 1 :]
    release = _kept("releases", tag)
    if release.is_dir() == (verb == "create"):
        sys.exit(f"the release {tag} {'exists already' if release.is_dir() else 'is not found'}")
    release.mkdir(parents=True, exist_ok=True)
    for asset in assets:
        shutil.copy(asset, release)
    for word in words:
        if word.startswith("--notes-file="):
            shutil.copyfile(word.partition("=")[2], _kept("notes.md"))


_STAND_INS: tuple[Callable[[], None], ...] = (
    checkout,
    setup_python,
    upload_artifact,
    download_artifact,
    attest_build_provenance,
    gh,
)

if __name__ == "__main__":
    {function.__name__: function for function in _STAND_INS}[sys.argv[1].rpartition("/")[2].replace("-", "_")]()
