"""A real venv of official wheels, broken in the ways that people meet, and mended."""

import shutil

import pytest
from support import venvs
from support.running import run_program
from support.stacks import SITE

pytestmark = [pytest.mark.slow, pytest.mark.linux, pytest.mark.network]
USE = "import torch, torchvision, torch._dynamo; torch.backends.cudnn.version(); torchvision.ops.nms"


def install(env, *words):
    venvs.uv("pip", "install", "--python", env, "--no-deps", *words)


def cut_short(env):
    library = env / SITE / "torchvision/_C_stable.so"
    start = library.read_bytes()[:4096]
    library.unlink()  # It is a link into uv's cache.
    library.write_bytes(start)


FAULTS = {
    "another release of torchvision": lambda env: install(env, "torchvision==0.25.0"),
    "NCCL for CUDA 12 over torch's": lambda env: install(env, "nvidia-nccl-cu12==2.27.5"),
    "an older cuDNN": lambda env: install(env, "nvidia-cudnn-cu13==9.13.0.50"),
    "a library of NVIDIA's deleted": lambda env: (env / SITE / "nvidia/cusparselt/lib/libcusparseLt.so.0").unlink(),
    "an extension cut short": cut_short,
    "a requirement uninstalled": lambda env: venvs.uv("pip", "uninstall", "--python", env, "sympy"),
}


@pytest.fixture(scope="module")
def env(tmp_path_factory):
    folder = tmp_path_factory.mktemp("official") / "env"
    venvs.create(folder, "torch==2.14.1", "torchvision==0.29.1")
    yield folder
    shutil.rmtree(folder)


@pytest.mark.parametrize("fault", FAULTS)
def test_apply_mends_it(env, kiln, fault):
    kiln("fix", env)
    FAULTS[fault](env)
    assert run_program([env / "bin/python", "-c", USE], check=False).returncode
    kiln("fix", env, "--apply")
    run_program([env / "bin/python", "-c", USE])
