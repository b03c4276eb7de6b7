"""Environments as people have them: damaged, in several folders, and with what pip has left behind."""

import os
import shutil
import sys

import pytest
from support import artifacts
from support.files import write
from support.small_wheels import library

pytestmark = pytest.mark.linux
SITE = f"lib/python3.{sys.version_info.minor}/site-packages"
MODULE = "ops/_C.so"
GONE = "void _ZN3c104goneEv(void); void use(void) { _ZN3c104goneEv(); }"
EDITABLE = {"ops-1.0.dist-info/direct_url.json": b'{"dir_info": {"editable": true}}'}


@pytest.fixture
def torch(tree):
    (tree / "torch/_C.cpython-311-linux-gnu.so").rename(tree / "torch/_C.so")
    return artifacts.wheel(tree)


@pytest.fixture
def site(torch, tmp_path):
    return artifacts.install(tmp_path / "venv" / SITE, torch)


@pytest.fixture
def code(tree, tmp_path):
    def make(source="int sound;", *flags):
        module = library(tmp_path / "_C.so", source, tree / "torch/lib/libc10.so", *flags)
        return {MODULE: module.read_bytes(), "ops/__init__.py": b""}

    return make


def install(site, members, requires=("torch",), stem="ops-1.0"):
    site.mkdir(parents=True, exist_ok=True)
    artifacts.install(site, wheel := artifacts.pack(site, members, stem, requires=requires))
    wheel.unlink()


def faults(result):
    return [(one["severity"], one["extension"], one["file"]) for one in result["findings"]]


def as_pipe(path):
    path.unlink()
    os.mkfifo(path)


@pytest.mark.parametrize(
    "damage",
    [
        lambda path: os.truncate(path, path.stat().st_size // 2),
        lambda path: os.truncate(path, 0),
        lambda path: path.write_bytes(bytes(path.stat().st_size)),
        os.unlink,
        as_pipe,
    ],
)
def test_a_damaged_extension_fails_and_another_package_does_not(site, code, audit, damage):
    install(site, {"other/fast.so": code()[MODULE]}, (), "other-1.0")
    damage(site / "other/fast.so")
    for requires, init in ((["torch>=2"], b""), ([], b"import torch\n")):
        install(site, code() | {"ops/__init__.py": init}, requires)
        damage(site / MODULE)
        (finding,) = audit("venv")["findings"]
        assert MODULE in finding["files"] and "--force-reinstall --no-deps ops==1.0" in finding["remedy"]
        shutil.rmtree(site / "ops")


def test_what_is_only_named_like_a_library_is_passed_over(site, audit):
    install(site, {"ops/placeholder.so": b""})
    for name in ("stray.so", "stray.pth"):
        os.mkfifo(site / name)
    assert audit("venv")["findings"] == []


def test_what_an_interrupted_pip_has_left_is_not_judged(site, code, audit):
    install(site, {"ops/old.so": code(GONE)[MODULE]}, stem="ops-2.0")
    (site / "ops").rename(site / "~ps")
    install(site, code())
    shutil.copytree(site / "torch", site / "~orch")
    shutil.copytree(site / "torch/lib", site / "torch/~ib")
    for version in ("2.5.1", "2.7.0"):
        install(site, {}, (), f"torch-{version}")
    result = audit("venv")
    assert (result["checks"], result["facts"]["version"]) == ({("environment", "warning")}, "2.6.0")
    assert "the records of 2.5.1, 2.7.0 are there too" in result["findings"][0]["message"]
    assert [(one["name"], one["version"]) for one in result["facts"]["extensions"]] == [("ops", "1.0")]


def test_another_pythons_packages_in_the_same_prefix_are_not_judged(site, code, audit, tmp_path):
    install(tmp_path / "venv/lib/python3.1/site-packages", code(GONE))
    assert audit("venv")["findings"] == []


def test_a_venv_over_the_systems_torch(torch, code, audit, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    base, own = artifacts.install(tmp_path / "base" / SITE, torch), tmp_path / "venv" / SITE
    write(tmp_path, {"venv/pyvenv.cfg": f"home = {tmp_path}/base/bin\ninclude-system-site-packages = true\n"})
    install(base, code(GONE))
    own.mkdir(parents=True)
    assert faults(audit("venv")) == [("error", "ops", MODULE)]
    # The venv's own copy hides the system's, and finds a library of another of the venv's packages.
    codec = library(own / "codec/libcodec.so")
    install(own, code("int sound;", codec, f"{artifacts.ORIGIN}/../codec"))
    assert faults(audit("venv")) == faults(audit(own)) == []
    install(own, code(GONE))
    assert faults(audit("venv")) == [("error", "ops", MODULE)]


@pytest.mark.parametrize("hook", [False, True])
def test_an_editable_extension_is_judged_and_its_old_builds_are_not(site, code, audit, tmp_path, hook):
    work = tmp_path / "work"
    links = {"__editable__.ops-1.0.pth": f"{work}\n"}
    if hook:
        links = {
            "__editable__.ops-1.0.pth": "import __editable___ops_1_0_finder; __editable___ops_1_0_finder.install()",
            "__editable___ops_1_0_finder.py": f"MAPPING: dict[str, str] = {{'ops': '{work}/ops'}}\n",
        }
    install(site, {name: text.encode() for name, text in links.items()} | EDITABLE)
    write(work / "build/lib", code(GONE))
    for source, expected in (("int sound;", []), (GONE, [("error", "ops", MODULE)])):
        write(work, code(source))
        result = audit("venv")
        assert (faults(result), result["facts"]["extensions"][0]["version"]) == (expected, "1.0")


def test_an_editable_install_that_cannot_be_followed_is_named(site, audit):
    install(site, {"ops.pth": b"import _ops_loader\n"} | EDITABLE)
    (finding,) = audit("venv")["findings"]
    assert (finding["severity"], "ops 1.0 was not judged" in finding["message"]) == ("warning", True)
