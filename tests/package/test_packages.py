import asyncio
import dataclasses
import json
import os
import shutil
import signal
import sys
import tarfile
import zipfile
from pathlib import Path

import psutil
import pytest
import rattler
import zstandard
from msgspec.structs import replace
from support import miniature, tools
from support import small_wheels as small

from torchkiln.audit.examine import examine
from torchkiln.audit.findings import Code, Policy
from torchkiln.cache import venvs
from torchkiln.core import files, process
from torchkiln.inspect import artifact
from torchkiln.model import nvidia, record
from torchkiln.wheel import archive, conda_package, elf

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
    wheel = edited(wheels["cuda"], tmp_path, lambda opened: opened.edit_metadata("triton==[0-9.]+", "triton==0.0.1"))
    kiln("package", wheel, "--as=conda", "--out=channel")
    (ours,) = json.loads((tmp_path / "channel/linux-64/repodata.json").read_text())["packages.conda"].values()
    assert ours["constrains"] == ["triton ==0.0.1"]
    assert not any("triton" in spec for spec in ours["depends"])


def edited(wheel, folder, change):
    """A copy of `wheel` with a true RECORD, after `change` has had it unpacked."""
    with archive.unpacked(wheel, folder) as opened:
        change(opened)
        return opened.pack(folder, opened.tags[0].platform, 10**9)


def info_of(package):
    with zipfile.ZipFile(package) as archive:
        (name,) = (name for name in archive.namelist() if name.startswith("info-"))
        with tarfile.open(fileobj=zstandard.open(archive.open(name)), mode="r|") as members:
            return {member.name: members.extractfile(member).read() for member in members}


def test_a_conda_package_has_the_wheels_licences_and_leaves_no_thread(kiln, wheels):
    threads = psutil.Process().num_threads()
    info = info_of(kiln("package", wheels["cpu"], "--as=conda").out.strip())
    assert psutil.Process().num_threads() <= threads
    licence = json.loads(info["info/index.json"])["license"]
    assert "GPL-3.0-only WITH GCC-exception-3.1" in licence.split(" AND ")
    assert json.loads(info["info/about.json"])["license"] == licence
    assert {"info/licenses/LICENSE", "info/licenses/bundled/libgomp/GPL-3.0-only.txt"} <= info.keys()


@pytest.fixture(scope="module")
def subject(wheels):
    return examine(artifact.read(wheels["cuda"]), Policy())


def with_facts(subject, **changes):
    return dataclasses.replace(subject, facts=replace(subject.facts, **changes))


@pytest.mark.parametrize(
    ("local", "start"),
    [
        ("+cu126", "cuda126_py"),
        ("", "cuda126_py"),
        ("+cu126.acme1.quick", "cuda126_acme1_quick_py"),
        ("+a", "cuda126_a_py"),
    ],
)
def test_the_local_version_reaches_the_build_string(subject, local, start):
    assert conda_package.index_record(with_facts(subject, version=f"2.7.0{local}"), 0, 0)["build"].startswith(start)


@pytest.mark.parametrize(
    ("soname", "stated", "arch", "expected"),
    [
        ("libcudnn.so.9", "==9.24.0.43", "7.5", ">=9.24,<10"),
        ("libcudnn.so.9", "==9.10.2.21", "6.1", ">=9.10,<9.11"),
        ("libnvshmem_host.so.3", "==3.4.5", "9.0a", ">=3.4,<4"),
        ("libcusparseLt.so.0", "==0.8.1", "9.0", ">=0.8,<0.9"),
        ("libnccl.so.2", "<3,>=2.28", "9.0", "<3,>=2.28"),
    ],
)
def test_nvidias_exact_pins_become_ranges(subject, soname, stated, arch, expected):
    subject = with_facts(subject, gpu_code={"libtorch_cuda.so": Code({arch: 1}, {})})
    assert conda_package._widened(nvidia.library_for(soname), stated, subject) == expected


def test_dependencies_that_do_not_solve_get_a_warning(capsys):
    conda_package.warn_if_unsolvable({"depends": ["__cuda >=12", "nccl >=2.28,<3"], "subdir": "linux-64"})
    assert capsys.readouterr().err == ""
    conda_package.warn_if_unsolvable({"depends": ["nccl >=99"], "subdir": "linux-64"})
    assert "nccl >=99" in capsys.readouterr().err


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


def test_an_interrupted_run_leaves_nothing(kiln, wheels, monkeypatch):
    monkeypatch.setattr("torchkiln.wheel.zips.Writer.add", lambda *_: signal.raise_signal(signal.SIGTERM))
    kiln("package", wheels["cpu"], "--as=libtorch", "--out=out", status=130)
    assert list(Path("out").iterdir()) == []


def test_a_waiver_in_the_configuration_lets_a_package_through(kiln, wheels, tmp_path):
    def spoil(opened):
        process.run([elf._patchelf(), "--set-execstack", opened.lib / "libc10.so"])

    wheel = edited(wheels["cpu"], tmp_path, spoil)
    built = record.read(wheels["cpu"].with_name(record.FILE_NAME))
    record.write(tmp_path, replace(built, wheels=(replace(built.wheels[0], sha256=files.sha256(wheel)),)))
    assert "exec-stack" in kiln("package", wheel, "--as=libtorch", status=1).err
    waiver = 'waivers = [{ check = "exec-stack", file = "libc10.so", reason = "Our loader allows it." }]'
    Path("torchkiln.toml").write_text(f"[targets.linux-cpu]\n{waiver}\n")
    kiln("package", wheel, "--as=libtorch")


def test_a_cxx_program_runs_against_the_libtorch_archive(kiln, tmp_path):
    raw, spec = small.linux(tmp_path / "build")
    archive = kiln("package", small.repaired(raw, tmp_path, spec), "--as=libtorch").out.strip()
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
