import json
import shutil
import sys

import pytest
from support import miniature, stand_ins
from support.running import run_program

from torchkiln import __version__

pytestmark = [pytest.mark.linux, pytest.mark.network]
LOCKED = ("build", "linux-cpu", "--locked")
NO_ROUTE = ("unshare", "--net", "--map-root-user", sys.executable, "-m", "torchkiln")


@pytest.fixture(scope="module")
def locked(tmp_path_factory):
    project = miniature.make_project(tmp_path_factory.mktemp("locked"))
    shutil.rmtree(project.path / "src")
    project.torchkiln("lock", "linux-cpu")
    return project


@pytest.fixture
def here(locked, kiln, tmp_path):
    """A copy of the locked project is the working folder."""
    shutil.copytree(locked.path, tmp_path, dirs_exist_ok=True)
    return tmp_path


def test_a_lock_has_every_package_and_no_address(locked):
    text = (locked.path / "torchkiln.lock").read_text()
    entry = json.loads(text)["targets"]["linux-cpu"]
    assert "://" not in text and str(locked.path.parent) not in text
    assert entry["source"]["commit"] == miniature.git(locked.tree, "rev-parse", "HEAD").strip()
    packages = [package for one in entry["conda"] + entry["python"] for package in one["packages"]]
    assert {"patchelf", "libgomp", "binutils_impl_linux-64", "scikit-build-core", "pathspec", "numpy", "pytest"} < {
        package["name"] for package in packages
    }


def test_offline_an_empty_cache_is_refused_with_all_that_it_lacks(here, kiln, site):
    said = kiln(*LOCKED, "--offline", status=1).err
    assert all(name in said for name in ("gxx_impl_linux-64-", "patchelf-", "scikit_build_core-", "torchkiln fetch"))
    said = kiln("build", "linux-cpu", "--offline", "--source", "mirror", "--release", "2.6.0", status=1).err
    assert all(name in said for name in ("pytorch_2.6.0", "eigen3", "patchelf"))
    assert not site.requests and not list(here.rglob("CMakeCache.txt"))


def add_patch(folder):
    (folder / miniature.SERIES).write_text("site.patch\n")
    (folder / miniature.SERIES).with_name("site.patch").write_text(
        "Why\n\n--- /dev/null\n+++ b/new\n@@ -0,0 +1 @@\n+x\n"
    )


def edit_lock(old, new):
    def edit(folder):
        (folder / "torchkiln.lock").write_text((folder / "torchkiln.lock").read_text().replace(old, new))

    return edit


@pytest.mark.parametrize(
    ("change", "words", "reason"),
    [
        (add_patch, (), "patches were added, changed or removed: site.patch"),
        (lambda folder: (folder / "pytorch/LICENSE").write_text("other"), (), "files of the patched source"),
        (None, ("--source", "./pytorch"), "written with --source submodule"),
        (None, ("--ref", "main"), "written with --source submodule"),
        (edit_lock('"patchelf=', '"patchelf=0.1'), (), "lacks the conda packages patchelf"),
        (edit_lock('"host": "linux-x86_64"', '"host": "macos-arm64"'), (), "for builds on macos-arm64"),
        (edit_lock('"fn": "', '"fn": "../'), (), "is not a lock file"),
        (edit_lock('"schema": 1', '"schema": 2'), (), "has format 2"),
        (edit_lock('"linux-cpu"', '"linux-cuda"'), (), "has no entry for linux-cpu"),
    ],
)
def test_a_lock_that_does_not_fit_is_refused(here, kiln, site, change, words, reason):
    if change:
        change(here)
    assert reason in kiln(*LOCKED, *words, status=2).err
    assert not site.requests


def test_a_lock_that_another_torchkiln_wrote_names_it(here, kiln, site):
    add_patch(here)
    assert "install torchkiln" not in kiln(*LOCKED, status=2).err
    edit_lock(f'"torchkiln": "{__version__}"', '"torchkiln": "0.0.9"')(here)
    assert "install torchkiln 0.0.9" in kiln(*LOCKED, status=2).err


def test_a_lock_keeps_its_source_unless_another_is_asked_for(here, kiln, site):
    edit_lock('"kind": "submodule"', '"kind": "mirror"')(here)
    assert "pytorch_2.6.0" in kiln(*LOCKED, "--offline", "--release=2.6.0", status=1).err
    planned = json.loads(kiln(*LOCKED, "--dry-run", "--release=2.6.0", "--format=json").out)
    assert planned["source"]["kind"] == "mirror"
    assert "written with --source mirror" in kiln(*LOCKED, "--source=submodule", status=2).err


def test_the_lock_decides_what_a_branch_means_and_keeps_other_targets(project):
    remote, path = project.path.with_name("remote"), project.path / "torchkiln.lock"
    project.torchkiln("lock", "linux-cpu", "--ref", "main")
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    (remote / "later").touch()
    miniature.git(remote, "add", ".")
    miniature.git(remote, "commit", "--quiet", "--message=Later")
    project.torchkiln(*LOCKED, "--ref", "main", "--stop-after", "source", "--build-dir", "b")
    assert (project.path / "b/src/LICENSE").exists() and not (project.path / "b/src/later").exists()
    path.write_bytes(path.read_bytes().replace(b'"linux-cpu"', b'"other"'))
    project.torchkiln("lock", "linux-cpu")
    assert list(json.loads(path.read_text())["targets"]) == ["linux-cpu", "other"]


def test_an_extension_that_the_lock_lacks_is_refused_before_configuring(here, kiln, site, tmp_path, monkeypatch):
    monkeypatch.setenv(*stand_ins.torchaudio(tmp_path).popitem())
    assert "or none, for torchaudio" in kiln(*LOCKED, "--with", "torchaudio", status=2).err
    assert not site.requests


@pytest.mark.slow
def test_a_fetched_cache_serves_every_stage_at_another_path_with_no_route(project, tmp_path):
    audio = stand_ins.torchaudio(tmp_path)
    stand_ins.prepare(project)
    if run_program([*NO_ROUTE[:3], "true"], check=False).returncode:
        pytest.skip("this machine allows no network namespace")
    first, second = (audio | {"TORCHKILN_CACHE": str(tmp_path / name), "UV_NO_CACHE": "1"} for name in ("a", "b"))
    options = ("linux-cpu", "--with", "torchaudio")
    project.torchkiln("lock", *options, env=audio)
    project.torchkiln("fetch", *options, "--locked", "--suite", "smoke", env=first)
    shutil.move(first["TORCHKILN_CACHE"], second["TORCHKILN_CACHE"])

    def offline(*words):
        project.run(*NO_ROUTE, *words, "--offline", env=second)

    offline("fetch", *options, "--locked", "--suite", "smoke")
    offline("build", *options, "--locked")
    torch, _ = project.wheels("linux-cpu")
    offline("probe", "--only", "import", "--only", "pip-check")
    offline("test")
    offline("package", torch, "--as", "conda")


def test_a_setup_py_states_its_requirements_without_building(project):
    tree = shutil.copytree(miniature.MINIATURE, project.path / "tree")
    miniature.give_setuptools_shape(tree)
    (tree / "setup.py").write_text(
        "import setuptools, sys\n"
        "assert 'egg_info' in sys.argv, 'upstream would now compile'\n"
        "setuptools.setup(name='torch', packages=[], install_requires=['fsspec'], extras_require={'x': ['optree']})\n"
    )
    done = project.torchkiln("lock", "linux-cpu", "--source", "./tree", "--format", "json")
    (probe,) = (one for one in json.loads(done.stdout)["targets"]["linux-cpu"]["python"] if "probe" in one["name"])
    assert {"fsspec", "optree"} & {package["name"] for package in probe["packages"]} == {"fsspec"}
