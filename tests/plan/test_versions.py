"""A build that is not the release does not get the release's version."""

import os
import shlex

import pytest
from packaging.version import Version
from support.files import write
from support.miniature import git
from support.running import run_program


def commit(folder, version, when):
    write(folder, {"version.txt": f"{version}\n", "when": when, "setup.py": "\n"})
    git(folder, "init", "--quiet", "--initial-branch=main")
    git(folder, "add", ".")
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false"]
    env = {**os.environ, "GIT_COMMITTER_DATE": when}
    run_program(["git", *identity, "commit", "--quiet", "--message=Change"], cwd=folder, env=env)
    return git(folder, "rev-parse", "HEAD").strip()


@pytest.fixture
def remote(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TORCHKILN_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("TORCHKILN_PYTORCH_REMOTE", (tmp_path / "remote").as_uri())
    commit(tmp_path / "remote", "2.17.0a0", "2026-12-29T23:30:00-05:00")
    return tmp_path / "remote"


@pytest.fixture
def fetched(prepared):
    return lambda words="": prepared(*words.split()).version


def test_a_branch_keeps_its_tree_s_version_and_a_tag_does_not(remote, fetched, planned):
    git(remote, "tag", "v2.17.0-rc2")
    git(remote, "tag", "v2.17.0")
    assert fetched("--ref=main") == planned("linux-cpu --ref main")["version"] == "2.17.0a0+cpu"
    assert fetched("--ref=v2.17.0-rc2") == "2.17.0+cpu"
    assert (
        fetched("--ref=v2.17.0") == fetched("--release=2.17") == fetched("--ref=main --release=2.17.0") == "2.17.0+cpu"
    )


def test_successive_nights_differ_and_sort_under_one_label(remote, fetched, planned):
    assert ".dev0 only stands in" in planned("linux-cpu --ref main --nightly")["said"]
    first = fetched("--ref=main --nightly")
    commit(remote, "2.17.0a0", "2026-12-31T01:00:00Z")
    git(remote, "branch", "nightly")
    second = fetched("--ref=main --nightly")
    assert (first, second) == ("2.17.0.dev20261230+cpu", "2.17.0.dev20261231+cpu")
    assert Version(first) < Version(second) < Version("2.17.0")
    assert fetched("--ref=nightly") == second
    assert fetched("--ref=main --release=2.17.0.dev2026123102") == "2.17.0.dev2026123102+cpu"


def test_the_limits_of_a_branch_apply_once_it_is_fetched(remote, kiln):
    commit(remote, "2.16.0a0", "2026-11-01T00:00:00Z")
    said = kiln("build", "linux-cuda", "--ref=main", "--cuda=12.4", "--stop-after=source", status=2).err
    assert "2.16.0 cannot be built with CUDA 12.4" in said


def test_a_patch_release_whose_tree_keeps_the_first_version(remote, fetched):
    commit(remote, "2.9.0a0", "2025-11-01T00:00:00Z")
    git(remote, "tag", "v2.9.1")
    for name in ("release/2.9", "ours"):
        git(remote, "branch", name)
    assert fetched("--ref=v2.9.1") == fetched("--release=2.9") == "2.9.1+cpu"
    assert fetched("--ref=release/2.9") == fetched("--ref=ours --release=2.9") == "2.9.0a0+cpu"


def test_a_submodule_that_is_pinned_past_the_last_release(remote, fetched, tmp_path):
    git(tmp_path, "init", "--quiet")
    write(tmp_path, {".gitmodules": f'[submodule "pytorch"]\n\tpath = pytorch\n\turl = {remote.as_uri()}\n'})
    git(tmp_path, "update-index", "--add", "--cacheinfo", f"160000,{git(remote, 'rev-parse', 'HEAD').strip()},pytorch")
    assert fetched() == "2.17.0a0+cpu"
    assert fetched("--nightly") == fetched("--release=2.17.0.dev20261230") == "2.17.0.dev20261230+cpu"


def test_a_folder_is_a_release_by_its_tag_or_else_by_our_list(planned, tree, tmp_path):
    def version(words=""):
        return planned(f"linux-cpu --source tree {words}")["version"]

    tree("2.17.0a0")
    assert (version(), version("--release 2.17.0")) == ("2.17.0a0+cpu", "2.17.0+cpu")
    assert version("--release 2.17.0.dev20261230") == "2.17.0.dev20261230+cpu"
    tree("2.9.0a0")
    assert version() == "2.9.0+cpu"
    commit(tmp_path / "tree", "2.9.0a0", "2025-08-01T00:00:00Z")
    assert (version(), version("--nightly")) == ("2.9.0a0+cpu", "2.9.0.dev20250801+cpu")
    git(tmp_path / "tree", "tag", "ours")
    assert version() == "2.9.0a0+cpu"
    git(tmp_path / "tree", "tag", "v2.9.0")
    assert version() == "2.9.0+cpu"


@pytest.mark.parametrize(
    ("words", "label"),
    [
        ("--set CMAKE_BUILD_TYPE=Debug", "cpu.debug"),
        ("--set CMAKE_BUILD_TYPE=RelWithDebInfo", "cpu"),
        ("--set USE_ASAN=ON --local-version acme.asan", "acme.asan"),
        ("--set USE_TSAN=1 --set CMAKE_BUILD_TYPE=debug --profile quick", "cpu.debug.tsan.quick"),
        ("--set CMAKE_CXX_FLAGS=-fsanitize=address,shift", "cpu.asan.ubsan"),
        ("--set 'CMAKE_CXX_FLAGS=-fsanitize=address -fno-sanitize=all'", "cpu"),
    ],
)
def test_a_diagnostic_build_says_so(planned, words, label):
    assert planned(f"linux-cpu {words}")["version"] == f"2.14.1+{label}"


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ("linux-cpu --release 2.17.0.dev20261230", "Add --ref COMMIT or --source FOLDER"),
        ("linux-cpu --release 2.17.0.dev20261230+cpu", "--local-version"),
        ("linux-cpu --release 2.17.0.dev20261230 --source tree", "the source is PyTorch 2.9.0"),
        ("linux-cpu --release 2.9.0.dev1 --source tree --nightly", "Give one of the two"),
        ("linux-cpu --source tree --nightly", "--release 2.9.0.devYYYYMMDD"),
        ("linux-cpu --source mirror --nightly", "no git checkout"),
        ("linux-cpu --release 2.16 --python 3.9 --nightly", "--python 3.11 --nightly"),
        ("linux-cpu --set CMAKE_CXX_FLAGS=-fsanitize=memory", "a Python that was built with it"),
        ("linux-cpu --set CMAKE_CXX_FLAGS=-fsanitize=leak", "Python itself leaks"),
        ("linux-cpu --set USE_ASAN=ON --with torchvision", "Leave --with out"),
        ("linux-cpu --set CMAKE_CXX_COMPILER=/opt/clang++ --set CMAKE_CXX_FLAGS=-fsanitize=address", "-shared-libsan"),
        ("osx-mps --set USE_ASAN=ON", "only for a native Linux build"),
    ],
)
def test_what_cannot_be_named_or_loaded_is_refused_in_the_plan(kiln, tree, words, said):
    tree("2.9.0a0")
    assert said in kiln("build", *shlex.split(words), "--dry-run", status=2).err
