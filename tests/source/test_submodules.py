"""An incomplete tree is named before anything is copied or installed."""

import os
import shutil

import pytest
from support.files import write
from support.miniature import git

BACKEND = '[build-system]\nbuild-backend = "scikit_build_core.build"\n'
PREPARE = ("build", "linux-cpu", "--build-dir=work", "--stop-after=source")
FBGEMM = "third_party/fbgemm"
ASMJIT = f"{FBGEMM}/third_party/asmjit"


def repository(folder, files, submodules=()):
    write(folder, files)
    git(folder, "init", "--quiet", "--initial-branch=main")
    for path, remote in submodules:
        git(folder, "submodule", "--quiet", "add", remote.as_uri(), path)
    git(folder, "add", ".")
    git(folder, "commit", "--quiet", "--message=Start")
    return folder


@pytest.fixture
def remote(tmp_path, monkeypatch):
    """Upstream's shape: FBGEMM is a submodule, and has one that a build needs and one that it does not."""
    for name, value in {"COUNT": "1", "KEY_0": "protocol.file.allow", "VALUE_0": "always"}.items():
        monkeypatch.setenv(f"GIT_CONFIG_{name}", value)
    leaf = repository(tmp_path / "leaf", {"CMakeLists.txt": "# leaf\n"})
    nested = [("third_party/asmjit", leaf), ("third_party/googletest", leaf)]
    fbgemm = repository(tmp_path / "fbgemm", {"CMakeLists.txt": "# fbgemm\n"}, nested)
    files = {
        "version.txt": "9.1.0a0",
        "pyproject.toml": BACKEND,
        "cmake/Dependencies.cmake": 'set(FBGEMM_SOURCE_DIR "${CAFFE2_THIRD_PARTY_ROOT}/fbgemm")\n',
    }
    top = repository(tmp_path / "remote", files, [(FBGEMM, fbgemm), ("third_party/cpuinfo", leaf)])
    monkeypatch.setenv("TORCHKILN_PYTORCH_REMOTE", top.as_uri())
    monkeypatch.setenv("TORCHKILN_CACHE", str(tmp_path / "cache"))
    return top


@pytest.fixture
def clone(remote, tmp_path):
    git(tmp_path, "clone", "--quiet", "--recursive", remote.as_uri(), "clone")
    return tmp_path / "clone"


def hollow(folder):
    """Leave nothing but `.git`, as an interrupted clone does."""
    for path in folder.iterdir():
        if path.name != ".git":
            shutil.rmtree(path) if path.is_dir() else path.unlink()


@pytest.mark.parametrize("path", [FBGEMM, ASMJIT])
def test_an_empty_submodule_is_named_and_the_remedy_works(kiln, clone, tmp_path, path):
    hollow(clone / path)
    said = kiln(*PREPARE, "--source=clone", status=1).err
    assert f"empty or absent: {path}\n" in said
    assert "--set USE_FBGEMM=OFF" in said
    assert not (tmp_path / "work/src/version.txt").exists()
    kiln(*PREPARE, "--source=clone", "--set=USE_FBGEMM=OFF")
    git(clone, *said.split("`")[1].split()[1:])
    kiln(*PREPARE, "--source=clone")


def test_a_submodule_that_is_unused_or_replaced_may_be_stripped(kiln, clone):
    shutil.rmtree(clone / FBGEMM / "third_party/googletest")
    shutil.rmtree(clone / "third_party/cpuinfo")
    assert "--set USE_SYSTEM_CPUINFO=ON" in kiln(*PREPARE, "--source=clone", status=1).err
    kiln(*PREPARE, "--source=clone", "--set=USE_SYSTEM_CPUINFO=1")
    kiln(*PREPARE, "--source=clone", "--set=USE_SYSTEM_LIBS=ON")


@pytest.mark.parametrize("stripped", [".git", ".git*"], ids=["automatic archive", "release tarball"])
def test_a_tree_without_git_is_checked_too(kiln, clone, tmp_path, stripped):
    tree = shutil.copytree(clone, tmp_path / "tree", ignore=shutil.ignore_patterns(stripped))
    kiln(*PREPARE, "--source=tree")
    hollow(tree / ASMJIT)
    assert f"absent: {ASMJIT}\n" in kiln(*PREPARE, "--source=tree", status=1).err
    shutil.rmtree(tree / FBGEMM)
    assert f"absent: {FBGEMM}\n" in kiln(*PREPARE, "--source=tree", status=1).err


def test_our_own_checkout_is_filled_again_unless_it_was_moved(kiln, remote, tmp_path):
    fetched = (*PREPARE, "--source=submodule", "--ref", git(remote, "rev-parse", "HEAD").strip())
    kiln(*fetched)
    (checkout,) = (path.parent for path in (tmp_path / "cache/sources").glob("*/version.txt"))
    hollow(checkout / ASMJIT)
    kiln(*fetched)
    assert (tmp_path / "work/src" / ASMJIT / "CMakeLists.txt").is_file()

    git(checkout, "commit", "--quiet", "--allow-empty", "--message=Moved")
    git(checkout / FBGEMM, "commit", "--quiet", "--allow-empty", "--message=Moved")
    assert "but the checkout pins" in kiln(*fetched).err
    hollow(checkout / ASMJIT)
    assert f"absent: {ASMJIT}\n" in kiln(*fetched, status=1).err


def test_offline_takes_the_checkout_as_it_was_fetched_or_names_it(kiln, prepared, remote):
    words = ("--source=auto", "--ref=main")
    assert "the checkout of main" in kiln(*PREPARE, *words, "--offline", status=1).err
    fetched = prepared(*words).source
    git(remote, "commit", "--quiet", "--allow-empty", "--message=Later")
    assert prepared(*words, "--offline").source == fetched
    assert prepared(*words).source.commit != fetched.commit


def test_a_stripped_submodule_that_no_option_replaces_has_a_way_on(kiln, tmp_path):
    listing = '[submodule "tbb"]\n\tpath = third_party/tbb\n'
    write(tmp_path / "tree", {"version.txt": "9.1.0", "setup.py": "\n", ".gitmodules": listing})
    assert "README into third_party/tbb" in kiln(*PREPARE, "--source=tree", status=1).err
    patch = "--- /dev/null\n+++ b/third_party/tbb/README\n@@ -0,0 +1 @@\n+Left out.\n"
    write(tmp_path / "patches/9.1", {"series": "tbb.patch\n", "tbb.patch": patch})
    kiln(*PREPARE, "--source=tree")


def fetched_and_copied(tmp_path, path):
    (checkout,) = (found.parent for found in (tmp_path / "cache/sources").glob("*/version.txt"))
    return [(folder / path / "CMakeLists.txt").is_file() for folder in (checkout, tmp_path / "work/src")]


def test_only_what_is_read_is_fetched_and_copied(kiln, remote, tmp_path):
    unused = f"{FBGEMM}/third_party/googletest"
    kiln(*PREPARE, "--ref=main", "--set=USE_FBGEMM=OFF")
    assert fetched_and_copied(tmp_path, "third_party/cpuinfo") == [True, True]
    assert fetched_and_copied(tmp_path, FBGEMM) == [False, False]
    kiln(*PREPARE, "--ref=main")
    assert fetched_and_copied(tmp_path, ASMJIT) == [True, True]
    assert fetched_and_copied(tmp_path, unused) == [False, False]
    # What another build has fetched must not change this one's source, or its lock would not hold.
    kiln(*PREPARE, "--ref=main", "--set=USE_FBGEMM=OFF")
    assert fetched_and_copied(tmp_path, FBGEMM) == [True, False]


def test_what_only_the_refs_release_reads_is_fetched_and_not_said_to_be_lacking(prepared, remote, tmp_path):
    """The default release, which stands in until the ref is fetched, builds no XNNPACK."""
    repository(remote, {"version.txt": "2.9.0a0"}, [("third_party/XNNPACK", tmp_path / "leaf")])
    (lacking,) = (line for line in prepared("--ref=main").said.splitlines() if "will lack" in line)
    assert fetched_and_copied(tmp_path, "third_party/XNNPACK") == [True, True]
    assert "XNNPACK" not in lacking


def test_a_submodule_that_only_a_patch_touches_is_fetched(kiln, remote, tmp_path):
    name = f"{FBGEMM}/third_party/googletest/CMakeLists.txt"
    patch = f"--- a/{name}\n+++ b/{name}\n@@ -1 +1 @@\n-# leaf\n+# ours\n"
    write(tmp_path / "patches/9.1", {"series": "ours.patch\n", "ours.patch": patch})
    kiln(*PREPARE, "--ref=main")
    assert (tmp_path / "work/src" / name).read_text() == "# ours\n"


def test_a_server_of_a_submodule_that_is_not_read_need_not_answer(kiln, remote, tmp_path):
    shutil.rmtree(tmp_path / "fbgemm")
    kiln(*PREPARE, "--ref=main", "--set=USE_FBGEMM=OFF")


def test_a_tree_that_looks_for_every_submodule_gets_placeholders_in_the_copy_alone(kiln, clone, tmp_path):
    write(clone, {"cmake/PreBuildSteps.cmake": "# It looks for every submodule.\n"})
    shutil.rmtree(clone / FBGEMM)
    kiln(*PREPARE, "--source=clone", "--set=USE_FBGEMM=OFF")
    made = {path.relative_to(tmp_path / "work/src/third_party").as_posix() for path in tmp_path.glob("work/src/*/*/*")}
    assert made == {"cpuinfo/CMakeLists.txt", "fbgemm/Makefile", "fbgemm/external"}
    assert not (clone / FBGEMM).exists()


def test_eigen_is_no_submodule_of_a_tree_that_pins_it_in_a_file(kiln, tmp_path):
    files = {"version.txt": "9.1.0", "setup.py": "\n", "CMakeLists.txt": "include_directories(third_party/eigen)\n"}
    write(tmp_path / "tree", files)
    assert "absent: third_party/eigen" in kiln(*PREPARE, "--source=tree", status=1).err
    write(tmp_path / "tree", {"third_party/eigen_pin.txt": "5.0.0\n"})
    kiln(*PREPARE, "--source=tree")


def test_a_checkout_of_another_user_is_not_taken_for_a_plain_folder(kiln, clone, monkeypatch):
    monkeypatch.setenv("GIT_TEST_ASSUME_DIFFERENT_OWNER", "1")
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    assert f"safe.directory {clone}" in kiln(*PREPARE, "--source=clone", status=1).err
