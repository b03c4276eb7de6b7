"""Scratch projects whose `pytorch` submodule is the miniature.

``python -m support.miniature [TARGET]`` builds, audits and imports it through the real nox sessions.
"""

import os
import platform
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock
from packaging.version import Version
from support import records, venvs
from support.files import write
from support.running import run_program
from support.servers import kill_tree

from rehearsals.remote import ALLOW_LOCAL_SUBMODULES, publish
from torchkiln import api

REPOSITORY = Path(__file__).parents[2]
MINIATURE = REPOSITORY / "tests" / "miniature"
RELEASE = "2.7.0"
SERIES = Path("patches", "2.7", "series")
# NVIDIA's further libraries are a gigabyte to download, and MKL is as much on the disk.
_SMALL = "flags = { USE_CUDNN = false, USE_CUSPARSELT = false, USE_NCCL = false, USE_NVSHMEM = false }\n"
_OPENBLAS = 'blas = "openblas"\n'
_HOST_TARGETS = {
    ("Linux", "x86_64"): "linux-cuda",
    ("Linux", "aarch64"): "linux-aarch64-cuda",
    ("Darwin", "arm64"): "osx-mps",
    ("Windows", "amd64"): "win-cuda",
}
_LITTER = shutil.ignore_patterns("__pycache__")


def git(folder, *arguments):
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false"]
    # Fixed dates give every copy of the miniature the same commit.
    dates = dict.fromkeys(("GIT_AUTHOR_DATE", "GIT_COMMITTER_DATE"), "2025-01-01T00:00:00Z")
    return run_program(["git", *identity, *arguments], cwd=folder, env={**os.environ, **dates}).stdout


def commit(folder, contents):
    """Write the files into a repository, which need not exist yet, and return the commit that holds them."""
    write(folder, contents)
    git(folder, "init", "--quiet", "--initial-branch=main")
    git(folder, "add", ".")
    git(folder, "commit", "--quiet", "--message=Change")
    return git(folder, "rev-parse", "HEAD").strip()


@dataclass(frozen=True)
class Project:
    path: Path

    @property
    def tree(self):
        """The submodule's folder; empty until a build checks it out."""
        return self.path / "pytorch"

    def start(self, *command, env=None, **options):
        local = dict(ALLOW_LOCAL_SUBMODULES)
        if os.name != "nt":  # A temporary folder on Windows is too deep for a build.
            local["TORCHKILN_BUILDS"] = str(self.path.with_name("builds"))
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **options}
        env = {**os.environ, **local, **(env or {})}
        return subprocess.Popen(
            list(map(str, command)),
            cwd=self.path,
            env=env,
            stdin=subprocess.DEVNULL,
            encoding="utf-8",
            **options,
        )

    def run(self, *command, status=0, **options):
        """Run a command in the project, and check its exit status."""
        with self.start(*command, **options) as child:
            try:
                out, err = child.communicate(timeout=1800)
            except BaseException:
                kill_tree(child.pid)
                raise
        assert child.returncode == status, f"status {child.returncode}, not {status}:\n{out}\n{err}"
        return subprocess.CompletedProcess(command, status, out, err)

    def torchkiln(self, *arguments, **options):
        return self.run(sys.executable, "-m", "torchkiln", *arguments, **options)

    def nox(self, session, *arguments, **options):
        return self.run(sys.executable, "-m", "nox", "-s", session, "--", *arguments, **options)

    def record(self, target):
        return records.read(self.path / "dist" / target)

    def wheels(self, target):
        return sorted((self.path / "dist" / target).glob("*.whl"))


def make_project(folder, *, setuptools=False, submodules=False):
    """A checkout of torchkiln at `folder`/project, with the miniature's remote beside it.

    With `setuptools`, the miniature builds only after the project's patch series is applied.
    With `submodules`, ideep is a submodule of the remote, and oneDNN is one of ideep.
    """
    remote, project = folder / "remote", folder / "project"
    shutil.copytree(MINIATURE, remote, ignore=_LITTER)
    git(remote, "init", "--quiet", "--initial-branch=main")
    (project / SERIES).parent.mkdir(parents=True)
    (project / SERIES).write_bytes(_undo_the_port(remote, project / SERIES.parent) if setuptools else b"")
    if submodules:
        _make_submodules(remote)
    git(remote, "add", ".")
    git(remote, "commit", "--quiet", "--message=The miniature")
    git(remote, "tag", f"v{RELEASE}")

    for name in ("noxfile.py", "tasks.py", "pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(REPOSITORY / name, project)
    for name in ("src", "ci"):
        shutil.copytree(REPOSITORY / name, project / name, ignore=_LITTER)
    (project / "torchkiln.toml").write_text(_targets(project))
    (project / ".gitmodules").write_text(
        f'[submodule "pytorch"]\n\tpath = pytorch\n\turl = {remote.as_uri()}\n\tshallow = true\n\tupdate = none\n'
    )
    (project / "pytorch").mkdir()
    git(project, "init", "--quiet", "--initial-branch=main")
    git(project, "add", ".gitmodules")
    pin = git(remote, "rev-parse", "HEAD").strip()
    git(project, "update-index", "--add", "--cacheinfo", f"160000,{pin},pytorch")
    git(project, "commit", "--quiet", "--message=Pin the miniature")
    return Project(project)


def _make_submodules(remote):
    path = "third_party/ideep"
    pin = publish(remote / path, ["mkl-dnn"], remote.parent, "ideep")
    shutil.rmtree(remote / path)
    (remote / path).mkdir()
    (remote / ".gitmodules").write_text(f'[submodule "{path}"]\n\tpath = {path}\n\turl = ../ideep\n')
    git(remote, "update-index", "--add", "--cacheinfo", f"160000,{pin},{path}")


def give_setuptools_shape(tree):
    """Turn a copy of the miniature into a tree like those before 2.14, which setup.py drives and packages."""
    shutil.copytree(REPOSITORY / "tests" / "miniature_setuptools", tree, dirs_exist_ok=True)
    (tree / "tools" / "metadata_provider.py").unlink()


def give_shape(tree, release):
    """Make `tree` the miniature of a release such as ``2.13``, as its tarball would be. Return the tree."""
    shutil.copytree(MINIATURE, tree, ignore=_LITTER)
    for folder in sorted((REPOSITORY / "tests" / "miniature_releases").iterdir(), key=lambda one: Version(one.name)):
        if Version(folder.name) <= Version(release):
            shutil.copytree(folder, tree, dirs_exist_ok=True, ignore=_LITTER)
    if Version(release) < Version("2.14"):
        give_setuptools_shape(tree)
    (tree / "version.txt").write_text(f"{release}.0a0\n")
    return tree


def _targets(project):
    tables = []
    for target in api.targets(api.load(project)):
        blas = _OPENBLAS if target.platform.system == "linux" else ""
        flags = _SMALL if target.backend == "cuda" else ""
        tables.append(f'[targets.{target.name}]\nrelease = "{RELEASE}"\n{blas}{flags}\n')
    return "".join(tables)


def _undo_the_port(remote, patches):
    """Give the tree setuptools' shape, write the patch that reverses that, and return the series."""
    git(remote, "add", ".")
    give_setuptools_shape(remote)
    header = "Build with scikit-build-core\n\nThe tree has only setup.py.\n\nUpstream: from 2.14\n\n"
    diff = git(remote, "diff", "-R", "--src-prefix=b/", "--dst-prefix=a/")
    (patches / "0001-scikit-build-core.patch").write_bytes((header + diff).encode())
    return b"0001-scikit-build-core.patch\n"


def build_arguments(target):
    """The options that keep a build of `target` small."""
    return ["--profile", "quick", "--arch", "9.0+PTX"] if "cuda" in target else []


def built(tmp_path_factory, target="linux-cpu"):
    """A project in which `target` has been built, once for the whole test run. Copy what you change."""
    base = tmp_path_factory.getbasetemp()
    folder = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / f"miniature-{target}"
    project = Project(folder / "project")
    with FileLock(folder.with_suffix(".lock")):
        if not project.wheels(target):
            shutil.rmtree(folder, ignore_errors=True)
            make_project(folder).torchkiln("build", target, *build_arguments(target))
    return project


def install(wheel, venv):
    """Install `wheel` with its requirements in a new environment, and return the interpreter."""
    return venvs.create(venv, wheel)


def main(target=None):
    target = target or _HOST_TARGETS[platform.system(), platform.machine().lower()]
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        project = make_project(Path(folder), submodules=True)
        shown = {"stdout": None, "stderr": None}
        try:
            project.nox(f"build-{target}", *build_arguments(target), **shown)
            project.nox(f"audit-{target}", "--strict", **shown)
            python = install(*project.wheels(target), Path(folder, "venv"))
            check = "import torch; print(torch.__config__.show()); assert torch.call('sum_up_to', 4) == 10"
            project.run(python, "-I", "-c", check, **shown)
        finally:
            if (project.path / "dist" / target).is_dir():
                shutil.copytree(project.path / "dist" / target, f"dist/miniature-{target}", dirs_exist_ok=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
