"""Each toolkit can be had, with a cuDNN, an NCCL and a cuFile that fit."""

import asyncio
import json
import shutil
import sys

import pytest
from support import miniature
from support.running import run_program
from uv import find_uv_bin

from torchkiln import api


def planned(target, release, toolkit):
    return api.plan(api.load(), target, api.Overrides(release=release, cuda=toolkit, arch="9.0"))


def solved_by_conda(specs):
    import rattler

    gateway = rattler.Gateway(cache_dir=api.load().cache_dir / "conda/repodata")
    virtual = [package.into_generic() for package in rattler.VirtualPackage.detect()]
    records = asyncio.run(rattler.solve(["conda-forge"], list(specs), gateway=gateway, virtual_packages=virtual))
    return {record.name.normalized for record in records}


def solved_by_uv(requirements, machine, folder):
    (folder / "wanted.in").write_text("\n".join(requirements))
    options = [f"--python-platform={machine}-manylinux_2_28", "--only-binary=:all:", "--no-annotate"]
    command = [find_uv_bin(), "pip", "compile", "--python", sys.executable, "--no-header", *options, "wanted.in"]
    return {line.partition("==")[0] for line in run_program(command, cwd=folder).stdout.split()}


@pytest.mark.linux
@pytest.mark.network
@pytest.mark.slow  # An index that serves no metadata by itself makes uv read gigabytes of wheels.
@pytest.mark.parametrize("target", ["linux-cuda", "linux-aarch64-cuda"])
@pytest.mark.parametrize(
    ("release", "toolkit"),
    [("2.7", "12.6"), ("2.8", "12.8"), ("2.9", "12.9"), ("2.11", "13.0"), ("2.14", "13.1"), ("2.16", "13.2")],
)
def test_the_packages_of_each_toolkit_solve(tmp_path, target, release, toolkit):
    plan = planned(target, release, toolkit)
    listed = plan.toolchain.summary()
    names = {
        name for one in {"toolkit", "cudnn"} & set(plan.toolchain.packages) for name in solved_by_conda(listed[one])
    }
    for requirements in plan.toolchain.wheels.values():
        names |= solved_by_uv(requirements, plan.target.platform.machine, tmp_path)
    wanted = ("nvcc", "cupti", "nvml", "cufile", "cudnn", "nccl")
    assert [piece for piece in wanted if not any(piece in name for name in names)] == []


def test_cudnn_and_nccl_follow_the_release_and_the_toolkit():
    def pins(release, toolkit):
        found = planned("linux-cuda", release, toolkit).toolchain.summary()
        return found["cudnn"][-1], *found["nccl"]

    assert pins("2.11", "13.0") == ("nvidia-cudnn-cu13==9.19.0.56", "nvidia-nccl-cu13==2.28.9")
    # NCCL 2.32's device header does not compile for the oldest GPUs of CUDA 12.
    assert pins("2.16", "12.6") == ("cudnn=9.10", "nvidia-nccl-cu12==2.29.3")


@pytest.mark.linux
@pytest.mark.slow
def test_cuda_13_0_builds_with_the_pieces_that_come_from_wheels(tmp_path):
    tree = shutil.copytree(miniature.MINIATURE, tmp_path / "tree")
    (tree / "version.txt").write_text("2.11.0\n")
    project = miniature.Project(tmp_path / "work")
    project.path.mkdir()
    project.torchkiln("build", "linux-cuda", "--source", tree, "--cuda", "13.0", *miniature.build_arguments("cuda"))
    versions = project.record("linux-cuda").toolchain
    assert [versions[name] for name in ("cuda-cupti", "cudnn", "nccl")] == ["13.0.85", "9.19.0.56", "2.28.9"]
    (audited,) = json.loads(project.torchkiln("audit", "--strict", "--gpu=h100", "--format=json").stdout)["artifacts"]
    assert audited["facts"]["cupti"] == "shared"
