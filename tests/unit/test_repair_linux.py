import base64
import csv
import hashlib
import os
import shutil
import zipfile

import pytest
from msgspec.structs import replace
from support import repairing, tools
from support import small_wheels as small
from support.files import write
from support.running import run_program

from torchkiln import api
from torchkiln.api import KilnError
from torchkiln.devices.cuda import libraries as nvidia
from torchkiln.devices.cuda.runtime import version_range
from torchkiln.inspect.binaries import read_binary
from torchkiln.model.targets import SiteToolchain
from torchkiln.verify import emulation

pytestmark = pytest.mark.linux
ANSWER = "import torch; print(torch.answer)"
MAPS = "import torch; print(open('/proc/self/maps').read())"


@pytest.fixture(scope="module")
def cpu(tmp_path_factory):
    """A repaired and unpacked wheel whose toolchain and build folder are gone."""
    folder, out = tmp_path_factory.mktemp("build"), tmp_path_factory.mktemp("out")
    raw, spec = repairing.linux(folder)
    wheel = repairing.repaired(raw, out, spec)
    shutil.rmtree(folder)
    return wheel, small.unpack(wheel, out / "site"), folder


@pytest.fixture(scope="module")
def cuda(tmp_path_factory):
    return repairing.linux(tmp_path_factory.mktemp("cuda"), cuda=True)


def repair_one(folder, *flags, code="int nothing;", target="linux-cpu", compiler="gcc", **changes):
    """Repair a wheel whose only binary is libtorch_cpu.so, and unpack it."""
    small.library(folder / "raw/torch/lib/libtorch_cpu.so", code, *flags, compiler=compiler)
    raw = small.pack(folder / "raw", "linux_x86_64")
    wheel = repairing.repaired(raw, folder / "dist", repairing.spec(target, folder, **changes))
    return wheel, small.unpack(wheel, folder / "site")


def requirements(site):
    lines = next(site.glob("*.dist-info/METADATA")).read_text().partition("\n\n")[0].splitlines()
    return [line.removeprefix("Requires-Dist: ") for line in lines if line.startswith("Requires-Dist")]


def test_imports_without_the_toolchain_and_ignores_decoys(cpu, tmp_path):
    small.library(tmp_path / "libgfortran.so.5", "int fortran(void) { return 0; }")
    assert small.run_python(cpu[1], ANSWER, LD_LIBRARY_PATH=str(tmp_path)) == "42"
    assert run_program([cpu[1] / "torch/bin/torch_shm_manager"]).returncode == 0


def test_search_paths_are_relative_and_stacks_are_not_executable(cpu):
    binaries = {path.name: read_binary(path) for path in cpu[1].rglob("*.so*")}
    assert binaries["libtorch_cpu.so"].rpath == binaries["libopenblas.so.0"].rpath == ("$ORIGIN",)
    assert [name for name, binary in binaries.items() if binary.exec_stack or binary.runpath] == []


def test_no_file_names_the_build_folder(cpu):
    _, site, folder = cpu
    assert [path for path in site.rglob("*") if path.is_file() and bytes(folder) in path.read_bytes()] == []


def test_find_package_works_from_another_folder(cpu, tmp_path):
    assert small.run_cxx_consumer(cpu[1] / "torch", tmp_path) == "42"
    assert sorted(p.name for p in (cpu[1] / "torch/share/cmake").iterdir()) == ["ATen", "Caffe2", "Torch"]


def test_record_modes_and_licences(cpu):
    with zipfile.ZipFile(cpu[0]) as archive:
        *names, record = archive.namelist()
        rows = list(csv.reader(archive.read(record).decode().splitlines()))
        contents = {name: archive.read(name) for name in names}
        modes = {member.filename: member.external_attr >> 16 for member in archive.infolist()}
    assert rows.pop() == [record, "", ""]
    assert {name: (base64.urlsafe_b64decode(digest[7:] + "="), int(size)) for name, digest, size in rows} == {
        name: (hashlib.sha256(data).digest(), len(data)) for name, data in contents.items()
    }
    assert (modes["torch/bin/torch_shm_manager"], modes["torch/__init__.py"]) == (0o100755, 0o100644)
    assert b"BLAS" in contents["torch-2.6.0+cpu.dist-info/licenses/bundled/libopenblas/LICENSE"]


def test_the_same_input_gives_the_same_bytes(cuda, tmp_path, monkeypatch):
    first = repairing.repaired(cuda[0], tmp_path / "a", cuda[1]).read_bytes()
    monkeypatch.setattr("torchkiln.core.resources.cores", lambda: 7)
    previous = os.umask(0o077)
    try:
        assert repairing.repaired(cuda[0], tmp_path / "b", cuda[1]).read_bytes() == first
    finally:
        os.umask(previous)


@pytest.mark.parametrize(
    ("function", "tag"), [("getpid", "manylinux_2_28_x86_64"), ("dlerror", "manylinux_2_34_x86_64")]
)
def test_tag_follows_the_symbols_used(tmp_path, function, tag):
    wheel, site = repair_one(tmp_path, code=f"int {function}(); int f() {{ return {function}(); }}")
    assert wheel.name == f"torch-2.6.0+cpu-{small.PYTHON}-{small.PYTHON}-{tag}.whl"
    assert next(site.glob("*/WHEEL")).read_text().endswith(f"Tag: {small.PYTHON}-{small.PYTHON}-{tag}\n")


def test_shared_cupti_comes_from_nvidias_wheel_before_any_decoy(cuda, tmp_path):
    site = small.unpack(repairing.repaired(cuda[0], tmp_path, cuda[1]), tmp_path / "site")
    names = ("cupti", "nvrtc", "runtime")
    assert requirements(site) == [f"nvidia-cuda-{name}-cu12>=12.6,<12.7" for name in names]
    for folder, name in (("cuda_cupti", "libcupti.so.12"), ("cuda_runtime", "libcudart.so.12")):
        write(site, {f"nvidia/{folder}/lib/{name}": (tools.cuda_lib() / name).read_bytes()})
        small.library(tmp_path / "decoys" / name)
    maps = small.run_python(site, MAPS, LD_LIBRARY_PATH=str(tmp_path / "decoys"))
    assert "nvidia/cuda_cupti/lib/libcupti.so.12" in maps
    assert "decoys" not in maps


def test_bundled_cupti_gets_the_name_that_the_loader_asks_for(cuda, tmp_path):
    raw, spec = cuda
    cupti = shutil.copyfile(tools.cuda_lib() / "libcupti.so", tmp_path / "libcupti.so.2024.3.2")
    spec = replace(spec, target=replace(spec.target, cupti="bundled"), cupti_library=cupti)
    site = small.unpack(repairing.repaired(raw, tmp_path, spec), tmp_path / "site")
    assert not any("cupti" in line for line in requirements(site))
    maps = small.run_python(site, MAPS, LD_LIBRARY_PATH=str(tools.cuda_lib()))
    assert f"{site}/torch/lib/libcupti.so.12\n" in maps


@pytest.mark.parametrize("mode", ["static", "off"])
def test_linking_cupti_against_the_policy_leaves_no_wheel(cuda, tmp_path, mode):
    raw, spec = cuda
    with pytest.raises(KilnError, match=f"libcupti.so.12, though CUPTI is to be {mode}"):
        repairing.repaired(raw, tmp_path, replace(spec, target=replace(spec.target, cupti=mode)))
    assert list(tmp_path.iterdir()) == list(raw.parent.glob(".*")) == []


def test_what_nvidias_libraries_need_is_required_and_loaded_directly(tmp_path):
    lib = tmp_path / "toolchain/lib"
    jit = small.library(lib / "libnvJitLink.so.12")
    sparse = small.library(lib / "libcusparse.so.12.5.4.2", "", jit, "-Wl,-soname,libcusparse.so.12")
    driver = tools.cuda_lib() / "stubs/libcuda.so"
    _, site = repair_one(tmp_path, sparse, driver, target="linux-cuda")
    assert requirements(site)[1:] == [
        "nvidia-cusparse-cu12>=12.5.4,<12.5.5",
        "nvidia-nvjitlink-cu12>=12.6,<12.7",
    ]
    assert [p.name for p in (site / "torch/lib").iterdir()] == ["libtorch_cpu.so"]
    binary = read_binary(site / "torch/lib/libtorch_cpu.so")
    assert "libnvJitLink.so.12" in binary.needed
    assert "$ORIGIN/../../nvidia/nvjitlink/lib" in binary.rpath


@pytest.mark.parametrize(
    ("soname", "cuda", "linked", "expected"),
    [
        ("libcupti.so.11.8", "11.8", "2022.3.0", ">=11.8,<11.9"),
        ("libcublas.so.12", "12.6", "12.6.4.1=h5888daf_1", ">=12.6.4,<12.7"),
        ("libcublas.so.13", "13.0", "13.1.0.3", ">=13.1.0,<13.2"),
        ("libcusolver.so.11", "12.6", "11.7.1.2", ">=11.7.1,<11.7.2"),
        ("libcudnn.so.9", "12.6", "9.10.2.21", ">=9.10,<9.11"),
        ("libnccl.so.2", "12.6", "2.28.9.1", ">=2.28,<2.29"),
        ("libnccl.so.2", "13.0", "2.28.9.1", ">=2.28,<3"),
        ("libcufft.so.11", "12.6", "11", ">=11,<12"),
        ("libcudnn.so.9", "12.6", None, ">=9,<10"),
    ],
)
def test_version_ranges(soname, cuda, linked, expected):
    assert version_range(nvidia.library_for(soname), soname, cuda, linked) == expected


def test_a_sites_libraries_stay_outside_and_are_found_there(tmp_path):
    lib = tmp_path / "toolchain/lib"
    inner = small.library(lib / "libopen-pal.so.40", "int inner() { return 40; }")
    mpi = small.library(lib / "libmpi.so.40", "int inner(); int mpi() { return inner(); }", inner, f"-Wl,-rpath,{lib}")
    blas = small.library(lib / "libblas.so.3", "int blas() { return 2; }")
    code = "int mpi(), blas(); int answer() { return mpi() + blas(); }"
    small.library(tmp_path / "raw/torch/lib/libtorch_cpu.so", code, mpi, blas)
    spec = replace(repairing.spec("linux-cpu", tmp_path), outside=(lib / "libmpi*.so*",))
    wheel = repairing.repaired(small.pack(tmp_path / "raw", "linux_x86_64"), tmp_path / "dist", spec)
    site = small.unpack(wheel, tmp_path / "site")
    assert wheel.name.endswith("-linux_x86_64.whl")
    assert sorted(path.name for path in (site / "torch/lib").iterdir()) == ["libblas.so.3", "libtorch_cpu.so"]
    assert read_binary(site / "torch/lib/libtorch_cpu.so").rpath == ("$ORIGIN", str(lib))
    assert small.run_python(site, "import ctypes; print(ctypes.CDLL('torch/lib/libtorch_cpu.so').answer())") == "42"


def test_a_private_library_is_not_mistaken_for_a_copy_that_is_loaded_already(tmp_path):
    ours = small.library(tmp_path / "toolchain/lib/libcodec.so", "int codec(void) { return 42; }")
    theirs = small.library(tmp_path / "system/libcodec.so", "int codec(void) { return 0; }")
    small.library(tmp_path / "raw/torch/lib/libuser.so", "int codec(void); int answer(void) { return codec(); }", ours)
    spec = replace(repairing.spec("linux-cpu", tmp_path), private=(ours.parent,))
    site = small.unpack(
        repairing.repaired(small.pack(tmp_path / "raw", "linux_x86_64"), tmp_path, spec), tmp_path / "site"
    )
    code = f"from ctypes import CDLL; CDLL('{theirs}'); print(CDLL('{site}/torch/lib/libuser.so').answer())"
    assert small.run_python(site, code) == "42"


@pytest.mark.parametrize("way", ["", "../../"])
def test_a_library_from_a_wheel_brings_that_wheels_name_and_licence(tmp_path, way):
    library = small.library(tmp_path / "toolchain/lib/libvendor.so")
    for name in ("another", "vendor"):
        info = {"METADATA": f"Name: {name}\nVersion: 1.2\nLicense: Ours\n", "RECORD": f"{way}lib/lib{name}.so,,\n"}
        write(tmp_path / f"toolchain/{name}-1.2.dist-info", info | {"License.txt": f"{name}'s terms"})
    _, site = repair_one(tmp_path, library)
    assert next(site.glob("*/licenses/bundled/libvendor/License.txt")).read_text() == "vendor's terms"
    assert "pkg:pypi/vendor@1.2" in next(site.glob("*/sboms/*.json")).read_text()
    assert "LicenseRef-libvendor" in next(site.glob("*/METADATA")).read_text()


def test_a_library_that_cannot_be_found_is_named(tmp_path):
    with pytest.raises(KilnError, match=r"torch/lib/libtorch_cpu\.so needs libgone\.so\.1"):
        repair_one(tmp_path, small.library(tmp_path / "elsewhere/libgone.so.1"))
    assert not (tmp_path / "dist").exists()


@pytest.mark.parametrize("cut", ["toolchain/lib/libneeded.so", "raw/torch/lib/libuser.so"])
def test_a_library_that_is_cut_short_is_named(tmp_path, cut):
    needed = small.library(tmp_path / "toolchain/lib/libneeded.so")
    small.library(tmp_path / "raw/torch/lib/libuser.so", "int nothing;", needed)
    os.truncate(tmp_path / cut, 3000)
    with pytest.raises(KilnError, match=f"{cut.rpartition('/')[2]} is damaged"):
        repair_one(tmp_path)


@pytest.mark.parametrize("other", ["libomp.so", "libnvomp.so"])
def test_two_openmp_runtimes_are_refused(tmp_path, other):
    lib = tmp_path / "toolchain/lib"
    blas = small.library(lib / "libblas.so.3", "", small.library(lib / other))
    with pytest.raises(KilnError, match=rf"OpenMP.*libgomp\.so\.1.*libblas\.so\.3 needs {other}"):
        repair_one(tmp_path, blas, small.library(lib / "libgomp.so.1"))


def test_dependencies_on_paths_and_on_libpython_go(tmp_path):
    lib = tmp_path / "toolchain/lib"
    nameless = small.library(lib / "libnameless.so", "", f"-Wl,-soname,{lib}/libnameless.so")
    _, site = repair_one(tmp_path, nameless, small.library(lib / "libpython3.11.so.1.0"))
    assert read_binary(site / "torch/lib/libtorch_cpu.so").needed == ("libnameless.so", "libc.so.6")
    assert read_binary(site / "torch/lib/libnameless.so").soname == "libnameless.so"


def symbol_table(path):
    """Each dynamic symbol with its version, kind, size and address, as binutils reads them."""
    return set(run_program(["nm", "--dynamic", "--print-size", path]).stdout.splitlines())


def gcc_14_wheel(folder, calls):
    """A wheel that calls into a new libstdc++. The linker stores its own `terminate` as the end of another name."""
    script = "GLIBCXX_3.4 { _Znwm; _ZSt9terminatev; }; CXXABI_1.3.15 { __cxa_call_terminate; newer; };"
    write(folder, {"versions": script})
    names = ("_Znwm", "_ZSt9terminatev", "__cxa_call_terminate", "newer")
    code = " ".join(f"void {name}() {{}}" for name in names)
    new = small.library(folder / "libstdc++.so.6", code, f"-Wl,--version-script,{folder}/versions")
    code = " ".join(f"void {name}();" for name in names)
    code += f"int terminate() {{ return 7; }} void g() {{ _Znwm(); {calls} }} void f() {{ __cxa_call_terminate(); }}"
    wheel, site = repair_one(folder, new, code=code)
    return wheel, site, *(symbol_table(root / "torch/lib/libtorch_cpu.so") for root in (folder / "raw", site))


@pytest.mark.parametrize("calls", ["", "_ZSt9terminatev();"])
def test_gcc_14s_terminate_call_is_rebound_and_no_other_symbol_changes(tmp_path, calls):
    wheel, site, before, after = gcc_14_wheel(tmp_path, calls)
    assert "manylinux_2_28" in wheel.name
    new, old = "__cxa_call_terminate@CXXABI_1.3.15", "_ZSt9terminatev@GLIBCXX_3.4"
    assert after == {line.replace(new, old) for line in before} != before
    library = "import ctypes; library = ctypes.CDLL('torch/lib/libtorch_cpu.so')"
    assert small.run_python(site, f"{library}; print(library.terminate())") == "7"
    with pytest.raises(AssertionError, match="terminate called"):
        small.run_python(site, f"{library}; library.f()")


def test_nothing_is_rebound_when_the_new_libstdcxx_is_needed_anyway(tmp_path):
    wheel, _, before, after = gcc_14_wheel(tmp_path, "newer();")
    assert "manylinux_2_39" in wheel.name
    assert after == before


def test_aarch64_keeps_64_kib_pages_and_runs(tmp_path):
    gcc, lib = tools.cross_gcc(), tmp_path / "toolchain/lib"
    blas = small.library(lib / "libblas.so.3", "int blas() { return 42; }", compiler=gcc)
    code = "int blas(); int answer() { return blas(); }"
    wheel, site = repair_one(tmp_path, blas, code=code, target="linux-aarch64-cuda", compiler=gcc)
    assert wheel.name.endswith("manylinux_2_28_aarch64.whl")
    cpu = site / "torch/lib/libtorch_cpu.so"
    assert {(part.align, (part.address - part.offset) % 65536) for part in read_binary(cpu).segments} == {(65536, 0)}
    write(tmp_path, {"main.c": repairing.PROJECT["main.c"]})
    run_program([gcc, tmp_path / "main.c", cpu, f"-Wl,-rpath,{cpu.parent}", "-o", tmp_path / "main"])
    shutil.rmtree(lib)
    assert run_program([*emulation.command(api.load()), tmp_path / "main"]).returncode == 0


def test_small_pages_and_foreign_binaries_are_refused_on_aarch64(tmp_path):
    with pytest.raises(KilnError, match="64 KiB pages cannot load torch/lib/libtorch_cpu"):
        repair_one(tmp_path, "-Wl,-z,max-page-size=4096", target="linux-aarch64-cuda", compiler=tools.cross_gcc())
    with pytest.raises(KilnError, match="is for x86_64, not aarch64"):
        repair_one(tmp_path, target="linux-aarch64-cuda")


@pytest.mark.parametrize(
    "given",
    [
        {"flags": {"SITE_TOKEN": "MadeUpInAWheel"}},
        {"flags": {"CMAKE_CXX_FLAGS": "-O2 -DSERVER=https://me:MadeUpInAWheel@host/"}},
        {"toolchain": SiteToolchain(variables=("LICENCE_PASSWORD",))},
    ],
)
def test_a_wheel_that_holds_a_secret_of_its_build_is_not_made(tmp_path, monkeypatch, given):
    monkeypatch.setenv("LICENCE_PASSWORD", "MadeUpInAWheel")
    with pytest.raises(KilnError, match=r"the secret in \w+ into torch/lib/libtorch_cpu\.so"):
        repair_one(tmp_path, code='const char *stored = "MadeUpInAWheel";', **given)
    assert not list(tmp_path.glob("dist/*.whl"))
    assert repair_one(tmp_path, **given)[0].is_file()
