import asyncio
import json
import shutil
import tarfile
import zipfile
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
import rattler
import zstandard
from package import samples
from rattler.exceptions import SolverError
from support import artifacts, tools
from support import small_wheels as small
from support.editing import edited
from support.files import write
from support.running import run_program

from torchkiln import api

pytestmark = pytest.mark.linux


def records_of(name, channel="dist/conda"):
    listed = json.loads(Path(channel, "linux-64/repodata.json").read_text())["packages.conda"]
    return [record for record in listed.values() if record["name"] == name]


def for_python_3_10(opened):
    """The miniature's module does not depend on the version of Python."""
    (module,) = opened.torch.glob("_C.*.so")
    module.rename(opened.torch / "_C.cpython-310-x86_64-linux-gnu.so")
    opened.python = opened.abi = "cp310"
    opened.edit_metadata(r"\nRequires-Python: .*", "")


def test_the_last_build_installs_with_its_extension(kiln, last_build, tmp_path):
    samples.extension(last_build)
    made = json.loads(kiln("package", "--as=conda", "--offline", "--format=json").out)
    assert [one["name"] for one in made["packages"]] == ["libtorch", "pytorch", "torchvision"]
    assert made["path"] == made["packages"][1]["path"]
    kiln("audit", "--strict", *(one["path"] for one in made["packages"]))

    samples.micromamba(tmp_path, "pytorch", "torchvision", f"python={samples.PYTHON}")
    assert run_program([tmp_path / "env/bin/torchvision-answer"]).stdout == "42\n"
    (library,) = tmp_path.glob("env/lib/python3.??/site-packages/torch/lib/libtorch_cpu.so")
    assert library.resolve() == (tmp_path / "env/lib/libtorch_cpu.so").resolve()
    assert (library.parents[1] / "include/ATen/Registry.h").samefile(tmp_path / "env/include/ATen/Registry.h")
    owners = [path.name for path in tmp_path.glob("env/conda-meta/*.json") if '"lib/libgomp.so.1"' in path.read_text()]
    assert not any("torch" in name for name in owners)
    kiln("audit", "--strict", "env")


def test_conda_forges_torchvision_is_solved_with_our_torch(kiln, last_build, tmp_path):
    """It cannot be imported, as the miniature has few of torch's symbols."""
    kiln("package", "--as=conda")
    plan = json.loads(samples.micromamba(tmp_path, "pytorch", "torchvision", "--dry-run", "--json"))
    ours = {one["name"]: one["url"].startswith("file:") for one in plan["actions"]["LINK"]}
    assert (ours["libtorch"], ours["pytorch"], ours["torchvision"]) == (True, True, False)


def test_a_package_for_a_processor_level_is_solved_only_on_such_a_processor(kiln, last_build, tmp_path, monkeypatch):
    kiln("package", samples.as_version(last_build, tmp_path, "2.7.0+cpu.x86.64.v3"), "--as=conda")

    def solves_on(processor):
        monkeypatch.setenv("CONDA_OVERRIDE_ARCHSPEC", processor)
        virtual = rattler.VirtualPackage.detect(rattler.VirtualPackageOverrides.from_env())
        channels = [(tmp_path / "dist/conda").as_uri(), "conda-forge"]
        with suppress(SolverError):
            return asyncio.run(rattler.solve(channels, ["pytorch"], virtual_packages=virtual))

    assert solves_on("haswell")
    assert not solves_on("nehalem")


def test_pythons_share_a_libtorch_only_if_their_libraries_are_the_same(kiln, last_build, tmp_path):
    other = edited(last_build, tmp_path / "other", for_python_3_10)
    assert len(kiln("package", last_build, other, "--as=conda").out.splitlines()) == 2
    (libtorch,) = records_of("libtorch")
    pin = f"libtorch ==2.7.0 {libtorch['build']}"
    assert [pin in record["depends"] for record in records_of("pytorch")] == [True, True]

    def rebuilt(opened):
        write(opened.torch, {"include/ATen/New.h": ""})

    other = edited(other, tmp_path / "rebuilt", rebuilt)
    assert "gets a libtorch of its own" in kiln("package", last_build, other, "--as=conda").err
    assert len(records_of("libtorch")) == 2
    # Once nothing needs the old one, a solver must not find it.
    path = api.package(api.load(), edited(last_build, tmp_path / "rebuilt", rebuilt), "conda")
    assert path.name.startswith(f"pytorch-2.7.0-cpu_py{small.PYTHON[2:]}_") and path.is_file()
    (remaining,) = records_of("libtorch")
    assert remaining["build"] != libtorch["build"]


def test_a_symbol_that_one_half_needs_of_the_other_is_still_audited(kiln, last_build, tmp_path):
    def spoil(opened):
        code = 'void lost(void) __asm__("_ZN2at4lostEv"); void use(void) { lost(); }'
        small.library(opened.lib / "libtorch_python.so", code, opened.lib / "libtorch_cpu.so")

    assert "undefined-symbol" in kiln("package", edited(last_build, tmp_path, spoil), "--as=conda", status=1).err
    assert not list(Path("dist").rglob("*.conda"))


def test_an_extension_needs_its_torch_and_no_wheel_may_be_there_twice(kiln, last_build, tmp_path):
    extension = samples.extension(last_build)
    later = samples.as_version(last_build, tmp_path / "later", "2.7.1+cpu")
    assert "is an extension for torch==2.7.0+cpu" in kiln("package", later, extension, "--as=conda", status=2).err
    copy = shutil.copy(last_build, tmp_path)
    assert "two of the wheels would be" in kiln("package", last_build, copy, "--as=conda", status=2).err
    assert not list(Path("dist").rglob("*.conda"))


def test_the_old_abi_keeps_conda_forges_extensions_away(kiln, tmp_path):
    tree = artifacts.linux(tmp_path / "tree")
    artifacts.relink(
        tree, "libc10.so", code='void f(void) __asm__("_ZN3c105ErrorC1ENS_14SourceLocationESs"); void f(void) {}'
    )
    assert "old C++ ABI" in kiln("package", artifacts.wheel(tree), "--as=conda").err
    assert not records_of("libtorch")
    with pytest.raises(SolverError, match="libtorch"):
        asyncio.run(
            rattler.solve(
                [(tmp_path / "dist/conda").as_uri(), "conda-forge"],
                ["pytorch", "torchvision=0.21"],
                virtual_packages=rattler.VirtualPackage.detect(),
            )
        )


def test_a_macos_wheel_is_one_package_whose_build_starts_with_cpu(kiln, tmp_path):
    wheel = artifacts.wheel(artifacts.macos(tmp_path / "tree"), "macosx_14_0_arm64", python="cp311-none")
    done = kiln("package", wheel, "--as=conda")
    assert "only a Linux build is split" in done.err
    assert done.out.startswith("dist/conda/osx-arm64/pytorch-2.6.0-cpu_py311_")


def leaving_outside(wheel, folder, soname):
    """As repair leaves a wheel with ``bundle = false``."""
    library = small.library(folder / "site" / soname)

    def link(opened):
        for words in (("--add-needed", soname), ("--force-rpath", "--set-rpath", f"$ORIGIN:{library.parent}")):
            run_program([tools.patchelf(), *words, opened.lib / "libtorch_cpu.so"])
        opened.platform = "linux_x86_64"

    return edited(wheel, folder, link)


@pytest.mark.slow
def test_a_library_outside_the_wheel_comes_from_conda_forge(kiln, last_build, tmp_path):
    done = kiln("package", leaving_outside(last_build, tmp_path, "libnuma.so.1"), "--as=conda")
    assert "0 errors, 0 warnings" in done.err and "libnuma" in records_of("libtorch")[0]["depends"]
    samples.micromamba(tmp_path, "pytorch")
    code = "import torch; print(open('/proc/self/maps').read())"
    assert f"{tmp_path}/env/lib/libnuma.so" in run_program([tmp_path / "env/bin/python", "-I", "-c", code]).stdout


def test_an_unknown_library_needs_its_package_named(kiln, last_build, tmp_path):
    command = ("package", leaving_outside(last_build, tmp_path, "libacme.so.2"), "--as=conda", "--offline")
    assert "--depends 'libacme.so.2=" in kiln(*command, status=2).err
    assert "Did you mean libacme.so.2" in kiln(*command, "--depends=libacme.so=acme", status=2).err
    assert "not a conda" in kiln(*command, "--depends=libacme.so.2=acme >=>2", status=2).err
    kiln(*command, "--depends=libacme.so.2=acme >=2.1")
    assert "acme >=2.1" in records_of("libtorch")[0]["depends"]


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
    assert run_program([tmp_path / "env/bin/python", "-I", "-c", code]).stdout == f"10.0 {bool(driver)}\n"


def test_a_channel_without_that_triton_cannot_demote_the_cuda_package(kiln, wheels, tmp_path):
    wheel = edited(wheels["cuda"], tmp_path, lambda opened: opened.edit_metadata("triton==[0-9.]+", "triton==0.0.1"))
    kiln("package", wheel, "--as=conda", "--out=channel")
    (ours,) = records_of("pytorch", "channel")
    assert ours["constrains"] == ["triton ==0.0.1"]
    assert not any("triton" in spec for spec in ours["depends"])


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
