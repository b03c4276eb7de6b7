import asyncio
import json
import shutil
import sys
import zipfile
from pathlib import Path

import pytest
import rattler
from support import miniature, tools
from support import small_wheels as small

from torchkiln.core import process
from torchkiln.fetch import venvs
from torchkiln.rewrite import wheel as rewrite
from torchkiln.wheel import repair_wheel

pytestmark = pytest.mark.linux


@pytest.fixture(scope="module")
def wheels(tmp_path_factory):
    return {
        name: miniature.built(tmp_path_factory, f"linux-{name}").wheels(f"linux-{name}")[0] for name in ("cpu", "cuda")
    }


@pytest.mark.parametrize(("driver", "backend"), [("12.6", "cuda126"), ("", "cpu")])
def test_a_solver_picks_the_backend_and_the_package_imports(kiln, wheels, tmp_path, monkeypatch, driver, backend):
    for wheel in wheels.values():
        kiln("package", wheel, "--as=conda", "--out=channel")
    monkeypatch.setenv("CONDA_OVERRIDE_CUDA", driver)
    virtual = rattler.VirtualPackage.detect(rattler.VirtualPackageOverrides.from_env())
    channels = [(tmp_path / "channel").as_uri(), "conda-forge"]
    records = asyncio.run(rattler.solve(channels, ["pytorch"], virtual_packages=virtual))
    (ours,) = (record for record in records if record.name.normalized == "pytorch")
    assert str(ours.build).startswith(f"{backend}_")
    assert ("cuda-cupti >=12,<13" in ours.depends) == bool(driver)
    asyncio.run(rattler.install(records, tmp_path / "env", show_progress=False))
    code = "import torch; print(torch.call('sum_up_to', 4), torch._C._cupti_version() > 0)"
    assert process.run([tmp_path / "env/bin/python", "-I", "-c", code]).stdout == f"10.0 {bool(driver)}\n"


def test_a_channel_without_that_triton_cannot_demote_the_cuda_package(kiln, wheels, tmp_path):
    with rewrite.unpacked(wheels["cuda"], tmp_path) as opened:
        metadata = opened.dist_info / "METADATA"
        metadata.write_text(metadata.read_text().replace("\n", "\nRequires-Dist: triton==0.0.1\n", 1))
        wheel = opened.pack(tmp_path, opened.tags[0].platform, 10**9)
    kiln("package", wheel, "--as=conda", "--out=channel")
    (ours,) = json.loads((tmp_path / "channel/linux-64/repodata.json").read_text())["packages.conda"].values()
    assert ours["constrains"] == ["triton ==0.0.1"]
    assert not any("triton" in spec for spec in ours["depends"])


def test_a_cxx_program_runs_against_the_libtorch_archive(kiln, tmp_path):
    raw, spec = small.linux(tmp_path / "build")
    archive = kiln("package", repair_wheel(raw, tmp_path, spec), "--as=libtorch").out.strip()
    shutil.rmtree(tmp_path / "build")
    prefix = small.unpack(archive, tmp_path / "moved") / "libtorch"
    assert not list(prefix.glob("lib/*python*"))
    assert small.run_cxx_consumer(prefix, tmp_path / "consumer") == "42"


def test_libtorch_bundles_cupti_under_its_soname_on_request(kiln, wheels):
    archive = kiln("package", wheels["cuda"], "--as=libtorch", "--bundle-cupti", "--cuda-home", tools.cuda_prefix()).out
    with zipfile.ZipFile(archive.strip()) as opened:
        assert "libtorch/lib/libcupti.so.12" in opened.namelist()
    assert "no shared CUPTI" in kiln("package", wheels["cpu"], "--as=libtorch", "--bundle-cupti", status=2).err


@pytest.mark.parametrize("installer", ["pip", "uv"])
def test_installers_take_the_index_and_pip_checks_its_hashes(kiln, wheels, tmp_path, installer):
    for name, wheel in wheels.items():
        shutil.copytree(wheel.parent, tmp_path / "dist" / name)
    indexes = json.loads(kiln("index", "--format=json").out)["indexes"]
    assert sorted(indexes) == ["cpu", "cu126.quick"]
    url, python = Path(indexes["cpu"]).resolve().as_uri(), venvs.create(tmp_path / "venv", sys.executable)
    if installer == "uv":
        venvs.install(python, ["--no-deps", "--no-config", "--index", url, "torch"])
    else:
        venvs.install(python, ["pip"])
        pip = [python, "-m", "pip", "--isolated", "install", "--no-deps", "--force-reinstall", "-i", url, "torch"]
        process.run(pip)
        with next(tmp_path.glob("dist/index/cpu/torch/*.whl")).open("ab") as stream:
            stream.write(b"changed")
        assert "DO NOT MATCH THE HASHES" in process.run(pip, check=False).stderr
    assert process.run([python, "-I", "-c", "import torch; print(torch.__version__)"]).stdout == "2.7.0+cpu\n"
