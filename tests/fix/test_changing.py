"""`fix --apply` and `install`, with real pip and uv against an index on loopback."""

import json
import os
import signal
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from support import indexes, stacks
from support.files import sha256, write, write_script
from support.running import run_program
from support.venvs import uv
from uv import find_uv_bin

pytestmark = pytest.mark.linux
OLD, NEW = "_ZN3c103oldEv", "_ZN3c103newEv"


@pytest.fixture
def index(monkeypatch, tmp_path):
    """It publishes wheels, on the default index or on upstream's index of that label."""
    with indexes.site() as site:
        for name in [name for name in os.environ if name.startswith(("PIP_", "UV_"))]:
            monkeypatch.delenv(name)
        settings = {"PIP_INDEX_URL": f"{site.address}/simple", "UV_DEFAULT_INDEX": f"{site.address}/simple"}
        settings |= {"TORCHKILN_TORCH_INDEX": f"{site.address}/whl", "UV_CACHE_DIR": str(tmp_path / "uv-cache")}
        settings |= {"XDG_CONFIG_DIRS": str(tmp_path / "xdg"), "PIP_NO_CACHE_DIR": "1"}
        settings |= {"PIP_EXTRA_INDEX_URL": f"{site.address}/simple", "PIP_FIND_LINKS": str(tmp_path)}
        for name, value in (settings | {"PIP_DISABLE_PIP_VERSION_CHECK": "1"}).items():
            monkeypatch.setenv(name, value)

        def publish(*wheels, label=None):
            for wheel in wheels:
                page = f"/{f'whl/{label}' if label else 'simple'}/{wheel.name.partition('-')[0].replace('_', '-')}/"
                file = f"/files/{len(site.files)}/{wheel.name.replace('+', '%2B')}"
                site.files[file] = site.files[file.replace("%2B", "+")] = wheel.read_bytes()
                site.files[page] = site.files.get(page, b"") + f'<a href="{file}">{wheel.name}</a>'.encode()

        yield publish


def new_venv(path, *, with_pip=False):
    uv("venv", "--no-project", "--python", sys.executable, path)
    if with_pip:
        bundled = next(Path(os.__file__).parent.glob("ensurepip/_bundled/pip-*.whl"), None)
        uv("pip", "install", "--python", path, bundled or next(Path("/usr/share/python-wheels").glob("pip-*.whl")))
    return path


def versions(env):
    found = (path.name.removesuffix(".dist-info").split("-") for path in env.glob(f"{stacks.SITE}/*.dist-info"))
    return {name: version for name, version in found if name != "pip"}


def state(folder):
    paths = (path for path in folder.rglob("*") if path.is_file() and path.suffix not in (".pyc", ".lock"))
    return {path: sha256(path) for path in paths}


def test_apply_takes_the_download_that_serves_the_gpu(index, torch, kiln, tmp_path):
    index(torch(cuda="13.0", sass=stacks.CUDA_13))
    index(torch("2.14.1+cu126", cuda="12.6", sass=stacks.CUDA_12_6), label="cu126")
    env = new_venv(tmp_path / "env")
    uv("pip", "install", "--python", env, "torch")
    assert "is mended" in kiln("fix", env, "--gpu=p40", "--apply").out
    assert versions(env) == {"torch": "2.14.1+cu126"}
    assert not list(env.glob(".torchkiln-before"))


@pytest.mark.parametrize("with_pip", [False, True], ids=["uv", "pip"])
def test_apply_mends_several_faults_at_once(index, torch, extension, kiln, tmp_path, with_pip):
    index(torch(exports=[NEW], requires=["helper>=2"]), extension("ops-2.0", calls=[NEW], requires=["torch==2.14.1"]))
    index(stacks.pack(tmp_path, {"helper.py": b""}, "helper-2.0"))
    env = new_venv(tmp_path / "env", with_pip=with_pip)
    index(extension("ops-1.0", calls=[OLD], requires=["torch==2.6.0"]))
    install = [env / "bin/python", "-m", "pip", "install"] if with_pip else [find_uv_bin(), "pip", "install", "-p", env]
    run_program([*install, "--no-deps", "torch", "ops==1.0"])
    os.truncate(env / stacks.SITE / "torch/lib/libtorch_global_deps.so", 100)
    kiln("fix", env, "--apply")
    assert versions(env) == {"torch": "2.14.1", "ops": "2.0", "helper": "2.0"}
    run_program([env / "bin/python", "-c", "import ops, helper"])


@pytest.mark.parametrize("fault", ["absent", "no code", "no import"])
def test_the_earlier_packages_come_back_if_it_fails(index, torch, kiln, tmp_path, fault):
    index(torch(cuda="13.0", sass=stacks.CUDA_13), stacks.pack(tmp_path, {"cudnn.py": b""}, "nvidia_cudnn_cu13-9.0"))
    if fault != "absent":
        broken = {"torch/__init__.py": b"raise ImportError('no')\n"} if fault == "no import" else {}
        sass = stacks.CUDA_13 if fault == "no code" else stacks.CUDA_12_6
        index(torch("2.14.1+cu126", cuda="12.6", sass=sass, files=broken), label="cu126")
    env = new_venv(tmp_path / "env")
    uv("pip", "install", "--python", env, "torch", "nvidia-cudnn-cu13")
    before = state(env)
    assert "is as it was before" in kiln("fix", env, "--gpu=p40", "--apply", status=1).err
    assert state(env) == before


def test_a_change_that_was_killed_is_undone_by_the_next(index, torch, kiln, tmp_path, monkeypatch):
    index(torch(cuda="13.0", sass=stacks.CUDA_13))
    env = new_venv(tmp_path / "env")
    uv("pip", "install", "--python", env, "torch")
    before = state(env)
    killer = f"#!/bin/sh\nrm -r {env / stacks.SITE}/torch\nkill -9 $PPID\n"
    write_script(tmp_path / "bin/uv", killer)
    command = [sys.executable, "-m", "torchkiln", "fix", env, "--gpu=p40", "--apply"]
    path = {"PATH": f"{tmp_path / 'bin'}{os.pathsep}{os.environ['PATH']}"}
    assert subprocess.run(command, env=os.environ | path, capture_output=True).returncode == -signal.SIGKILL
    assert "was cut short" in kiln("fix", env, status=1).err
    kiln("fix", env, "--apply")
    assert state(env) == before


@pytest.fixture
def built(index, torch, extension, tmp_path):
    """Our wheels for two Pythons, and an index whose newer torch the newest ``vision`` asks for."""
    index(torch("2.16.0"), torch("2.14.1"))
    index(extension("vision-2.0", requires=["torch==2.16.0"]), extension("vision-1.0", requires=["torch==2.14.1"]))
    (tmp_path / "dist").mkdir()
    ours = [torch("2.14.1+cu126", python=python) for python in (stacks.PYTHON, "cp39")]
    for wheel in (*ours, extension("ops-1.0+cu126", requires=["torch==2.14.1+cu126"])):
        wheel.rename(tmp_path / "dist" / wheel.name)
    return tmp_path / "dist"


OURS = {"torch": "2.14.1+cu126", "ops": "1.0+cu126"}


def test_pip_keeps_what_was_installed(built, kiln, tmp_path):
    env = new_venv(tmp_path / "an env", with_pip=True)
    write(env, {"pip.conf": "[global]\ntimeout = 9\n"})
    pip = [env / "bin/python", "-m", "pip", "install"]
    said = kiln("install", built, "--into", env).out
    assert "pip.conf binds pip" in said and "torchkiln install --unpin --into" in said
    run_program([*pip, "--upgrade", "torch", "vision"])
    assert versions(env) == OURS | {"vision": "1.0"}
    kiln("install", "--unpin", "--into", env)
    assert (env / "pip.conf").read_text().strip() == "[global]\ntimeout = 9"
    run_program([*pip, "--upgrade", "torch"])
    assert versions(env)["torch"] == "2.16.0"


def test_uv_keeps_what_was_installed(built, kiln, tmp_path, tmp_path_factory):
    env = new_venv(tmp_path / "env")
    activate = (env / "bin/activate").read_text()
    kiln("install", built, "--into", env)
    uv("pip", "install", "--python", env, "vision", cwd=tmp_path)
    uv("pip", "install", "--python", env, "--upgrade", "torch", "vision", cwd=tmp_path)
    script = f'. {env}/bin/activate; {find_uv_bin()} pip install -U torch; deactivate; echo "[$UV_CONSTRAINT]"'
    assert run_program(["bash", "-c", script], cwd=tmp_path_factory.mktemp("elsewhere")).stdout == "[]\n"
    assert versions(env) == OURS | {"vision": "1.0"}
    kiln("install", "--unpin", "--into", env)
    assert (env / "bin/activate").read_text() == activate and not (tmp_path / "uv.toml").exists()


def test_uv_sync_keeps_what_was_installed(built, kiln, tmp_path):
    project, address = tmp_path / "project", os.environ["UV_DEFAULT_INDEX"]
    text = (
        '# Mine\n[project]\nname = "p"\nversion = "1"\nrequires-python = ">=3.11"\ndependencies = ["torch", "vision"]\n'
    )
    text += f'\n[[tool.uv.index]]\nname = "mine"\nurl = "{address}"\n\n[tool.uv.sources]\ntorch = {{index = "mine"}}\n'
    write(project, {"pyproject.toml": text})
    uv("sync", "--python", sys.executable, cwd=project)
    assert versions(project / ".venv")["torch"] == "2.16.0"
    kiln("install", *built.glob("torch-*"), "--into", project / ".venv")
    uv("sync", "--upgrade", cwd=project)
    assert versions(project / ".venv") == {"torch": "2.14.1+cu126", "vision": "1.0"}
    kiln("install", "--unpin", "--into", project / ".venv")
    after = (project / "pyproject.toml").read_text()
    assert after.startswith("# Mine\n") and tomllib.loads(after) == tomllib.loads(text)


def test_what_does_not_work_is_not_left_installed(index, torch, extension, kiln, tmp_path):
    index(torch(exports=[NEW]))
    env = new_venv(tmp_path / "env")
    uv("pip", "install", "--python", env, "torch")
    before = state(env)
    assert "fails the audit" in kiln("install", extension("ops-1.0", calls=[OLD]), "--into", env, status=1).err
    assert "no wheel suits" in kiln("install", torch(python="cp39"), "--into", env, status=2).err
    assert state(env) == before and not (tmp_path / "uv.toml").exists()
    done = json.loads(kiln("install", extension("ops-1.0", calls=[NEW]), "--into", env, "--format=json").out)
    assert done["undo"][:3] == ["torchkiln", "install", "--unpin"]
