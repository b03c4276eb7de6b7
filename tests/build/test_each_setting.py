"""Each documented kind of build takes the miniature through build, extension, probe, test and package."""

import json
import os

import pytest
from support import miniature, stand_ins, tools

pytestmark = [pytest.mark.linux, pytest.mark.slow]
CUDA = "linux-cuda --profile=quick --arch=9.0"


def free_threaded(tmp_path_factory):
    prefix = tools.from_conda("free-threaded", ["python-freethreading=3.13"])
    return [], {"PATH": f"{prefix / 'bin'}{os.pathsep}{os.environ['PATH']}"}


def cpu_base(tmp_path_factory):
    return ["--base", *miniature.built(tmp_path_factory).wheels("linux-cpu")], {}


def debians_compiler(tmp_path_factory):
    tools.system_file("/usr/bin/g++", "g++")
    return [], {"PATH": f"/usr/bin{os.pathsep}{os.environ['PATH']}"}


@pytest.mark.parametrize(
    ("words", "named", "prepare"),
    [
        ("linux-cpu --python=3.13t", "2.7.0+cpu-cp313-cp313t", free_threaded),
        ("linux-cpu --cpu=x86-64-v2 --local-version=site1", "2.7.0+site1.x86.64.v2", None),
        ("linux-cpu --nightly --no-batch", "2.7.0.dev20250101+cpu", None),
        ("linux-cpu --set=CMAKE_BUILD_TYPE=Debug --unproved-batches", "2.7.0+cpu.debug", None),
        ("linux-cpu --toolchain=system", "2.7.0+cpu", debians_compiler),
        (f"{CUDA} --cupti=bundled", "2.7.0+cu126.quick", None),
        (CUDA, "2.7.0+cu126.quick", cpu_base),
    ],
)
def test_every_stage_takes_it(project, tmp_path, tmp_path_factory, words, named, prepare):
    more, env = prepare(tmp_path_factory) if prepare else ([], {})
    target = words.split()[0]
    stand_ins.prepare(project)
    stand_ins.torchaudio(tmp_path)
    without_kernels = ["--set=USE_CUDA=0", "--set=BUILD_CUDA_CTC_DECODER=0"]

    project.torchkiln("build", *words.split(), *more, env=env)
    (torch,) = project.wheels(target)
    assert torch.name.startswith(f"torch-{named}-")
    project.torchkiln("extension", tmp_path / "torchaudio", "--torch", torch, *without_kernels, env=env)
    assert "3 passed" in project.torchkiln("probe", "--only=import,pip-check", env=env).stdout
    project.torchkiln("test", "--require-device=none", env=env)  # The miniature computes on no GPU.
    made = json.loads(project.torchkiln("package", "--as=conda", "--format=json", env=env).stdout)
    assert [one["name"] for one in made["packages"]] == ["libtorch", "pytorch", "torchaudio"]
