"""``index --variants`` and nightlies, as real uv and real pip see them."""

import json
import os
import shutil
import sys
from pathlib import Path

import pytest
from package import samples
from support import artifacts, venvs
from support.files import sha256
from support.running import run_program
from uv import find_uv_bin

pytestmark = pytest.mark.linux


@pytest.fixture(scope="module")
def builds(tmp_path_factory):
    """Wheels of one version with real GPU code. Each has a file that says which it is, and its own requirement."""
    folder = tmp_path_factory.mktemp("variants")
    cpu = artifacts.linux(folder / "cpu/tree")
    found = {}
    for name, codes in {"cpu": (), "pascal": ("sm_60",), "hopper": ("sm_87", "sm_90", "compute_90")}.items():
        tree = shutil.copytree(cpu, folder / name / "tree") if codes else cpu
        if codes:
            artifacts.kernels(tree / "torch/lib/libtorch_cuda.so", *codes)
        members = artifacts.contents(tree, "12.6" if codes else None) | {"torch/which": name.encode()}
        stem = f"torch-2.6.0+{'cu126' if codes else 'cpu'}"
        found[name] = artifacts.pack(folder / name, members, stem, requires=[f"for-{name}"])
    return found


def put(builds, *names):
    for name in names:
        Path("dist", name).mkdir(parents=True)
        shutil.copy(builds[name], Path("dist", name))


def uv_install(index, gpu, driver, target, *words):
    env = dict(os.environ, NV_VARIANT_PROVIDER_FORCE_SM_ARCH=gpu, NV_VARIANT_PROVIDER_FORCE_CUDA_DRIVER_VERSION=driver)
    options = ["--no-config", "--no-cache", "--python", sys.executable, "--target", target, "--index-url", index]
    run_program([find_uv_bin(), "pip", "install", *options, *words], env=env)


def test_uv_takes_the_wheel_for_each_gpu_and_pip_the_plain_one(kiln, builds, tmp_path):
    put(builds, *builds)
    Path("links").mkdir()
    for name in builds:
        artifacts.pack(Path("links"), {}, f"for_{name}-1", "any", python="py3-none")
    done = kiln("index", "--variants")
    assert "is not offered for 8.7" in done.err
    index = done.out.split()[-1]
    preview = ("--preview-features", "wheel-variants")
    machines = [
        ("6.1", "12.2", preview, "pascal"),
        ("9.0", "13.0", preview, "hopper"),
        ("9.0", "11.8", preview, "cpu"),
        ("8.9", "12.6", preview, "cpu"),
        ("12.0", "12.8", preview, "cpu"),
        ("9.0", "12.6", (), "cpu"),
    ]
    for number, (gpu, driver, options, expected) in enumerate(machines):
        site = tmp_path / f"site-{number}"
        uv_install(index, gpu, driver, site, *options, "--python-version=3.11", "--find-links=links", "torch")
        assert (site / "torch/which").read_text() == expected, (gpu, driver)
        assert [path.name for path in site.glob("for_*")] == [f"for_{expected}-1.dist-info"]

    python = venvs.create(tmp_path / "venv")
    venvs.install(python, "pip")
    options = ["--no-deps", "--python-version=3.11", "--target=by-pip", "--index-url", index]
    run_program([python, "-m", "pip", "--isolated", "install", *options, "torch"])
    assert Path("by-pip/torch/which").read_text() == "cpu"


def test_a_later_run_adds_a_variant_and_changes_no_published_wheel(kiln, builds, monkeypatch):
    put(builds, "cpu", "pascal")
    kiln("index", "--variants")
    project = Path("dist/index/variants/torch")
    published = {path: sha256(path) for path in project.glob("*.whl")}
    shutil.rmtree("dist/pascal")
    put(builds, "hopper")
    monkeypatch.setenv("SOURCE_DATE_EPOCH", "1800000000")
    kiln("index", "--variants")
    assert len(published) == 2 and {path: sha256(path) for path in published} == published
    listed = json.loads((project / "torch-2.6.0+variants-variants.json").read_text())["variants"]
    assert sorted(one["nvidia"]["sm_arch"] for one in listed.values()) == [["60_real"], ["90_real"]]

    kiln("index", project, "--out=copy")
    assert Path("copy/variants/torch/index.html").read_text() == (project / "index.html").read_text()


def test_builds_that_an_installer_cannot_tell_apart_are_refused(kiln, builds):
    put(builds, "pascal")
    assert "so that is the plain wheel too" in kiln("index", "--variants").err
    shutil.copytree("dist/pascal", "dist/again")
    assert "could not choose between" in kiln("index", "--variants", status=2).err


def test_an_extension_is_a_variant_with_its_torch(kiln, wheels, tmp_path):
    put(wheels, "cpu", "cuda")
    cpu, cuda = sorted(tmp_path.glob("dist/*/torch-*.whl"))
    samples.extension(cpu)
    assert "only one of" in kiln("index", "--variants", status=2).err
    samples.extension(cuda)
    index = kiln("index", "--variants").out.split()[-1]
    for gpu, version in (("9.0", "2.7.0+cu126.quick"), ("6.1", "2.7.0+cpu")):
        site = tmp_path / gpu
        uv_install(index, gpu, "12.6", site, "--preview-features=wheel-variants", "--no-deps", "torch", "torchvision")
        assert version in (site / "torch/version.py").read_text()
        assert version in (site / "torchvision/__init__.py").read_text()
        assert "Requires-Dist: torch==2.7.0+variants" in next(site.glob("torchvision-*/METADATA")).read_text()


def test_nightlies_gather_at_one_address(kiln, last_build, tmp_path):
    addresses = set()
    for night in ("20261230", "20261231"):
        shutil.rmtree("tonight", ignore_errors=True)
        samples.as_version(last_build, Path("tonight"), f"2.17.0.dev{night}+cpu")
        addresses.add(kiln("index", "tonight", "--out=site").out.split()[-1])
    (index,) = addresses
    for wanted, night in (("torch", "20261231"), ("torch==2.17.0.dev20261230", "20261230")):
        uv_install(index, "", "", tmp_path / night, "--no-deps", wanted)
        assert (tmp_path / night / f"torch-2.17.0.dev{night}+cpu.dist-info").is_dir()
