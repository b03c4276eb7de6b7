"""docs/guides/gpu.md and the README, followed to their ends on the miniature by the owner of a P40."""

import os
import re
import sys
from pathlib import Path

import pytest
from support import miniature, nvidia_smi, stand_ins

pytestmark = [pytest.mark.linux, pytest.mark.slow]

# The miniature has too little of torch for torchvision, for torchaudio's kernels and for most probes.
# The P40 exists only in what nvidia-smi says, so the audit is asked whether the result would run on it.
FITTED = {
    "torchvision,torchaudio": f"torchaudio=={miniature.RELEASE}:USE_CUDA=0:BUILD_CUDA_CTC_DECODER=0",
    "--require-device cuda": "--only import --only pip-check",
}
WITHOUT_KERNELS = "--set USE_CUDA=0 --set BUILD_CUDA_CTC_DECODER=0"


def blocks():
    page = (miniature.REPOSITORY / "docs/guides/gpu.md").read_text().partition("## Build on GitHub")[0]
    for written, fitted in FITTED.items():
        assert written in page
        page = page.replace(written, fitted)
    return re.findall(r"(?s)```sh\n(.*?)```", page)


@pytest.fixture
def owner(project, tmp_path, tmp_path_factory, monkeypatch):
    """Return the Python of a venv whose official torch skips the GPU, that wheel, and the variables of a shell."""
    (for_hopper,) = miniature.built(tmp_path_factory, "linux-cuda").wheels("linux-cuda")
    official, env = stand_ins.official(for_hopper, project, tmp_path)
    python = miniature.install(official, project.path / ".venv")
    stand_ins.prepare(project)
    nvidia_smi.install(tmp_path, monkeypatch, [("Tesla P40", "6.1")], "570.86.10")
    env |= stand_ins.torchaudio(tmp_path) | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    return python, official, env


def test_the_page_ends_with_an_environment_that_serves_the_gpu(project, owner):
    python, official, env = owner
    ask, build, install = blocks()

    assert "are not served by torch" in project.run("bash", "-ec", ask, env=env, status=1).stdout
    project.run("bash", "-ec", build, env=env)
    project.run("bash", "-ec", install, env=env)

    assert project.record("linux-cuda").base.name == official.name
    project.run("bash", "-ec", ask, env=env)
    code = "import torch, torchaudio; print(torch.cuda.get_arch_list(), torchaudio.answer)"
    assert project.run(python, "-I", "-c", code).stdout == "['sm_61'] 42\n"


def test_the_readmes_commands(project, owner, tmp_path):
    """An extension that builds in seconds stands in for flash-attn, and the miniature's one test for upstream's."""
    _, _, env = owner
    fitted = {
        "flash-attn --torch .venv --arch native": f"{tmp_path / 'torchaudio'} --torch .venv {WITHOUT_KERNELS}",
        "test --probe": "test --require-device none",
    }
    script = re.findall(r"(?s)```sh\n(.*?)```", (miniature.REPOSITORY / "README.md").read_text())[1]
    for written, stand_in in fitted.items():
        assert written in script
        script = script.replace(written, stand_in)
    fix, extension, *torch = script.splitlines()

    project.run("bash", "-ec", fix, env=env, status=1)
    project.run("bash", "-ec", "\n".join(torch), env=env)
    project.run("bash", "-ec", f"{extension}\n{fix}", env=env)
    assert list(project.path.glob("dist/extensions/torchaudio-*.whl"))
