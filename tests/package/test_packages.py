import json
import os
import shutil
import zipfile
from pathlib import Path

import pytest
from support import records, repairing, tools, venvs
from support import small_wheels as small
from support.editing import edited
from support.files import sha256
from support.running import run_program

pytestmark = pytest.mark.linux


@pytest.mark.parametrize("form", ["conda", "libtorch", "index"])
def test_a_damaged_wheel_is_refused_and_the_last_output_stays(kiln, wheels, tmp_path, form):
    def publish(wheel, **expected):
        words = ["index", wheel.parent] if form == "index" else ["package", wheel, "--as", form]
        return kiln(*words, "--out=dist", **expected)

    publish(wheels["cpu"])
    before = {path: path.read_bytes() for path in Path("dist").rglob("*") if path.is_file()}
    cut = edited(wheels["cpu"], tmp_path / "cut", lambda opened: os.truncate(opened.lib / "libc10.so", 3000))
    (tmp_path / "lacking").mkdir()
    lacking = tmp_path / "lacking" / cut.name
    with zipfile.ZipFile(wheels["cpu"]) as whole, zipfile.ZipFile(lacking, "w") as copy:
        for member in (member for member in whole.infolist() if member.filename != "torch/cuda.py"):
            copy.writestr(member, whole.read(member))
    assert "libc10.so" in publish(cut, status=1).err
    assert "torch/cuda.py" in publish(lacking, status=1).err
    assert {path: path.read_bytes() for path in Path("dist").rglob("*") if path.is_file()} == before


def test_the_index_takes_another_projects_wheel_only_whole(kiln, tmp_path):
    wheel = tmp_path / "other-1.0-py3-none-any.whl"
    with zipfile.ZipFile(wheel, "w") as archive:
        archive.writestr("other.py", "answer = 42")
        archive.writestr("other-1.0.dist-info/METADATA", "Name: other")
    kiln("index", ".", "--out=whole")
    wheel.write_bytes(wheel.read_bytes().replace(b"answer", b"answex"))
    assert "damaged at other.py" in kiln("index", ".", "--out=damaged", status=2).err
    assert not list(Path("damaged").rglob("*.whl"))


def test_a_waiver_in_the_configuration_lets_a_package_through(kiln, wheels, tmp_path):
    def spoil(opened):
        run_program([tools.patchelf(), "--set-execstack", opened.lib / "libc10.so"])

    wheel = edited(wheels["cpu"], tmp_path, spoil)
    built = records.read(wheels["cpu"].parent)
    built.wheels[0]["sha256"] = sha256(wheel)
    records.write(tmp_path, built)
    assert "exec-stack" in kiln("package", wheel, "--as=libtorch", status=1).err
    waiver = 'waivers = [{ check = "exec-stack", file = "libc10.so", reason = "Our loader allows it." }]'
    Path("torchkiln.toml").write_text(f"[targets.linux-cpu]\n{waiver}\n")
    kiln("package", wheel, "--as=libtorch")


def test_a_cxx_program_runs_against_the_libtorch_archive(kiln, tmp_path):
    raw, spec = repairing.linux(tmp_path / "build")
    archive = kiln("package", repairing.repaired(raw, tmp_path, spec), "--as=libtorch").out.strip()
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
    url, python = Path(indexes["cpu"]).resolve().as_uri(), venvs.create(tmp_path / "venv")
    if installer == "uv":
        venvs.install(python, "--no-deps", "--no-config", "--index", url, "torch")
    else:
        venvs.install(python, "pip")
        pip = [python, "-m", "pip", "--isolated", "install", "--no-deps", "--force-reinstall", "-i", url, "torch"]
        run_program(pip)
        with next(tmp_path.glob("dist/index/cpu/torch/*.whl")).open("ab") as stream:
            stream.write(b"changed")
        assert "DO NOT MATCH THE HASHES" in run_program(pip, check=False).stderr
    assert run_program([python, "-I", "-c", "import torch; print(torch.__version__)"]).stdout == "2.7.0+cpu\n"
