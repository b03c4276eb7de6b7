"""The miniature, from a fresh checkout to an installed wheel."""

import json
import re
import shutil
import sys

import pytest
from support import miniature, venvs
from support.files import sha256
from support.running import run_program

pytestmark = pytest.mark.linux
WORKS = "import torch; print(torch.call('sum_up_to', 4), torch.call('scale', 1), torch.call('shift', 1))"


def test_nox_patches_builds_and_audits_and_invoke_audits(tmp_path):
    project = miniature.make_project(tmp_path, setuptools=True)
    said = project.nox("build-linux-cpu", env={"USE_MKLDNN": "0", "CMAKE_ARGS": "-DUSE_KINETO=OFF"}).stderr
    built, (wheel,) = project.record("linux-cpu"), project.wheels("linux-cpu")
    assert "ignoring CMAKE_ARGS, USE_MKLDNN" in said
    assert (built.effective["USE_MKLDNN"], built.effective["USE_KINETO"]) == ("ON", "ON")
    assert [patch.name for patch in built.source.patches] == ["0001-scikit-build-core.patch"]
    assert "USE_FBGEMM" in built.left_out
    assert "USE_FBGEMM" in said
    assert wheel.name.startswith("torch-2.7.0+cpu-")
    assert built.wheels[0].sha256 == sha256(wheel)
    assert miniature.git(project.tree, "status", "--porcelain") == ""
    assert run_program([miniature.install(wheel, tmp_path / "venv"), "-I", "-c", WORKS]).stdout == "10.0 10.0 2.0\n"

    project.nox("audit-linux-cpu", "--strict")
    project.nox("audit-linux-cpu", "--expect", "USE_MKLDNN=OFF", status=1)
    project.nox("build-osx-mps", status=2)
    report = project.run(sys.executable, "-m", "invoke", "audit", "--strict", "--format", "json").stdout
    assert json.loads(report)["artifacts"][0]["passed"]


def test_an_installed_torchkiln_builds_away_from_its_checkout(tmp_path):
    python, work = venvs.create(tmp_path / "venv", miniature.REPOSITORY), tmp_path / "work"
    work.mkdir()
    elsewhere, kiln = miniature.Project(work), python.with_name("torchkiln")
    plan = json.loads(elsewhere.run(kiln, "build", "linux-cuda", "--release=2.6", "--dry-run", "--format=json").stdout)
    assert "0001-build-with-scikit-build-core.patch" in plan["source"]["patches"]
    tarball = shutil.make_archive(tmp_path / "pytorch-v2.7.0", "gztar", miniature.MINIATURE.parent, "miniature")
    elsewhere.run(kiln, "build", "linux-cpu", "--source", tarball, "--build-dir", tmp_path / "with space")
    assert elsewhere.record("linux-cpu").source.kind == "path"


def test_aarch64_is_cross_built_and_runs_under_qemu(project):
    project.torchkiln("build", "linux-aarch64-cuda", *miniature.build_arguments("cuda"))
    (audited,) = json.loads(project.torchkiln("audit", "--strict", "--gpu=gh200", "--format=json").stdout)["artifacts"]
    assert audited["facts"]["machine"] == "aarch64"
    assert project.wheels("linux-aarch64-cuda")[0].name.endswith("-manylinux_2_28_aarch64.whl")
    assert project.record("linux-aarch64-cuda").toolchain["gxx_impl_linux-aarch64"] == "14.3.0"
    assert audited["facts"]["gpu_code"] == {"torch/lib/libtorch_cuda.so": {"sass": {"9.0": 1}, "ptx": {"9.0": 1}}}
    (launcher,) = project.path.with_name("builds").glob("*/compiler-launcher")
    compiler = re.search(r"CMAKE_CXX_COMPILER:\w+=(.*)", (launcher.parent / "build/CMakeCache.txt").read_text())[1]
    assert not run_program([launcher, compiler, "--version"]).stderr  # The loader would complain of an Arm library.
    probed = project.torchkiln("probe", "--only=import,compile,cudnn")
    assert "under qemu" in probed.stderr
    assert "no compiler under emulation" in probed.stdout
    assert "no GPU under emulation" in probed.stdout
    assert "1 passed" in probed.stdout
