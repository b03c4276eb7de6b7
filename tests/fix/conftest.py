import json
from functools import partial

import pytest
from support import artifacts, machine, stacks


@pytest.fixture(scope="session")
def clean(tmp_path_factory):
    return artifacts.linux(tmp_path_factory.mktemp("clean"))


@pytest.fixture(autouse=True)
def sysfs(tmp_path, monkeypatch):
    """No GPU of the machine that runs the tests is seen through the kernel's files."""
    machine.with_sysfs(monkeypatch, tmp_path / "sys")
    for name in ("VIRTUAL_ENV", "CONDA_PREFIX", "LD_LIBRARY_PATH", "PYTHONPATH", "HSA_OVERRIDE_GFX_VERSION"):
        monkeypatch.delenv(name, raising=False)
    return tmp_path / "sys"


@pytest.fixture
def torch(clean, tmp_path):
    return partial(stacks.torch, clean, tmp_path / "wheels")


@pytest.fixture
def extension(clean, tmp_path):
    return partial(stacks.extension, clean, tmp_path / "wheels")


@pytest.fixture
def venv(tmp_path):
    return partial(stacks.unpacked, tmp_path / "venv")


@pytest.fixture
def steps(kiln, tmp_path):
    """Each step of `fix` as (kind, command, why), with the test's folder left out of the command."""

    def run(*words, status=1):
        found = json.loads(kiln("fix", *words, "--format=json", status=status).out)["steps"]
        return [(one["kind"], " ".join(one["command"]).replace(f"{tmp_path}/", ""), one["why"]) for one in found]

    return run
