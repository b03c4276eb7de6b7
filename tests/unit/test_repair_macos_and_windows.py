import hashlib
import json
import re
import shutil
import struct

import pytest
from msgspec.structs import replace
from support import artifacts, repairing, tools
from support import small_wheels as small
from support.files import write
from support.running import run_program

from torchkiln.api import KilnError
from torchkiln.inspect.binaries import read_binary

pytestmark = pytest.mark.linux


def repair(folder, target):
    wheel = repairing.repaired(small.pack(folder / "raw", "any"), folder / "dist", repairing.spec(target, folder))
    return wheel, small.unpack(wheel, folder / "site")


def signature_holds(path):
    """Whether each page has the hash that the code directory states, which is what macOS checks."""
    headers = run_program([tools.llvm("llvm-objdump"), "--macho", "--private-headers", path]).stdout
    data, start = path.read_bytes(), int(re.search(r"LC_CODE_SIGNATURE\s+cmdsize \d+\s+dataoff (\d+)", headers)[1])
    directory = start + struct.unpack_from(">I", data, start + 16)[0]
    hashes, _, _, slots, limit = struct.unpack_from(">5I", data, directory + 16)
    page = 1 << data[directory + 39]
    actual = b"".join(hashlib.sha256(data[at : min(at + page, limit)]).digest() for at in range(0, limit, page))
    return limit == start and actual == data[directory + hashes :][: 32 * slots]


@pytest.fixture
def mac(tmp_path):
    lib, omp = artifacts.macos(tmp_path / "raw") / "torch/lib", tmp_path / "toolchain/lib/libomp.dylib"
    artifacts.dylib(omp, name=str(omp), min_os="11.0")
    write(tmp_path, {"toolchain/include/omp.h": "int omp_get_thread_num(void);\n"})
    artifacts.dylib(lib / "libc10.dylib", omp, "-rpath", omp.parent)
    return tmp_path


def test_macos_bundles_openmp_relocates_and_signs(mac, kiln):
    wheel, site = repair(mac, "osx-mps")
    c10 = read_binary(site / "torch/lib/libc10.dylib")
    assert (c10.needed, c10.rpath) == (("@rpath/libomp.dylib",), ("@loader_path",))
    assert "omp_get_thread_num" in (site / "torch/include/omp.h").read_text()
    assert wheel.name.endswith("-macosx_14_0_arm64.whl")
    assert all(map(signature_holds, site.rglob("*.dylib")))
    assert "0 errors, 0 warnings" in kiln("audit", site, "--strict").out


def test_an_openmp_that_the_build_has_copied_in_counts_as_bundled(mac):
    shutil.copyfile(mac / "toolchain/lib/libomp.dylib", mac / "raw/torch/lib/libomp.dylib")
    write(mac, {"toolchain/LICENSE": "Apache License, Version 2.0\n"})
    site = repair(mac, "osx-mps")[1]
    assert (site / "torch/include/omp.h").is_file()
    assert list(site.glob("*.dist-info/licenses/bundled/libomp/LICENSE"))


def test_a_search_path_that_is_given_twice_is_kept_once(mac):
    lib = mac / "raw/torch/lib"
    path = artifacts.dylib(
        lib / "libshm.dylib", lib / "libc10.dylib", "-rpath", "@loader_path", "-rpath", "@second_path"
    )
    path.write_bytes(path.read_bytes().replace(b"@second_path", b"@loader_path"))
    assert read_binary(path).rpath == ("@loader_path", "@loader_path")
    repaired = repair(mac, "osx-mps")[1] / "torch/lib/libshm.dylib"
    assert read_binary(repaired).rpath == ("@loader_path",)
    assert signature_holds(repaired)


@pytest.mark.parametrize("count", [1, 2, 3])
def test_the_string_table_stays_aligned_whatever_the_number_of_indirect_symbols(mac, count):
    lib, names = mac / "raw/torch/lib", [f"value{number}" for number in range(count)]
    values = artifacts.dylib(lib / "libvalues.dylib", code="".join(f"int {name} = 1;" for name in names))
    code = f"extern int {', '.join(names)}; int total(void) {{ return {' + '.join(names)}; }}"
    artifacts.dylib(lib / "libshm.dylib", values, "-rpath", "/stale", code=code)
    repaired = repair(mac, "osx-mps")[1] / "torch/lib/libshm.dylib"
    said = run_program(
        [tools.llvm("llvm-objdump"), "--macho", "--private-headers", "--indirect-symbols", repaired]
    ).stdout
    assert int(re.search(r"stroff (\d+)", said)[1]) % 8 == 0
    assert sorted(re.findall(r" _(value\d)\n", said)) == names
    assert signature_holds(repaired)


def test_the_signature_check_can_fail(tmp_path):
    path = artifacts.dylib(tmp_path / "libc10.dylib")
    path.write_bytes(path.read_bytes().replace(b"@rpath", b"@xpath"))
    assert not signature_holds(path)


@pytest.mark.parametrize("min_os", ["13.0", "15.0"])
def test_macos_binaries_must_be_for_the_deployment_target(mac, min_os):
    artifacts.dylib(mac / "raw/torch/lib/libshm.dylib", min_os=min_os)
    with pytest.raises(KilnError, match=f"libshm.dylib is for {min_os}"):
        repair(mac, "osx-mps")
    assert not list(mac.glob("dist/*"))


def test_macos_refuses_a_second_openmp(mac):
    artifacts.dylib(mac / "raw/torch/lib/libshm.dylib", artifacts.dylib(mac / "toolchain/lib/libiomp5.dylib"))
    with pytest.raises(KilnError, match="more than one OpenMP"):
        repair(mac, "osx-mps")


def test_windows_gathers_dlls_where_the_loader_and_cmake_look(tmp_path, kiln):
    torch, toolkit = artifacts.windows(tmp_path / "raw") / "torch", tmp_path / "toolchain/lib"
    artifacts.dll(toolkit / "cudnn_ops64_9.dll")
    needs = artifacts.dll(toolkit / "cudnn64_9.dll"), artifacts.dll(tmp_path / "nvcuda.dll")
    artifacts.dll(torch / "bin/shm.dll", *needs, delayed=["nvcuda.dll"])
    targets = "share/cmake/Caffe2/Caffe2Targets.cmake"
    write(torch, {targets: 'IMPORTED_LOCATION "${_IMPORT_PREFIX}/bin/shm.dll"\n'})
    wheel, site = repair(tmp_path, "win-cuda")
    names = {path.name for path in (site / "torch/lib").iterdir()}
    assert {"shm.dll", "shm.lib", "cudnn64_9.dll", "cudnn_ops64_9.dll"} <= names
    assert "nvcuda.dll" not in names
    assert "/lib/shm.dll" in (site / "torch" / targets).read_text()
    assert wheel.name.endswith("-win_amd64.whl")
    assert "0 errors, 0 warnings" in kiln("audit", site, "--strict").out


def test_windows_refuses_two_runtimes_of_openmp(tmp_path):
    lib, toolchain = artifacts.windows(tmp_path / "raw") / "torch/lib", tmp_path / "toolchain/lib"
    artifacts.dll(lib / "shm.dll", artifacts.dll(toolchain / "libomp.dll"), artifacts.dll(toolchain / "libiomp5md.dll"))
    with pytest.raises(KilnError, match="more than one OpenMP"):
        repair(tmp_path, "win-cuda")


@pytest.mark.slow
def test_mkl_and_the_forwarder_of_llvms_openmp_are_one_runtime(tmp_path, kiln):
    prefix = tools.from_conda("mkl", ["mkl-devel=2024.2.2", "llvm-openmp"], "win-64") / "Library"
    lib = artifacts.windows(tmp_path / "raw") / "torch/lib"
    imports = [
        prefix / "lib" / name for name in ("libiomp5md.lib", "mkl_intel_lp64_dll.lib", "mkl_intel_thread_dll.lib")
    ]
    calls = ["-include:__imp_omp_get_max_threads", "-include:__imp_mkl_blas_dgemm"]
    link = [tools.llvm("lld-link"), "-dll", "-noentry", "-nodefaultlib", "-machine:x64", f"-out:{lib}/shm.dll"]
    run_program([*link, *calls, *imports])
    assert {"libomp.dll", "mkl_intel_thread.2.dll"} <= set(read_binary(lib / "shm.dll").needed)
    spec = replace(repairing.spec("win-cuda", tmp_path), library_dirs=(prefix / "bin",))
    site = small.unpack(
        repairing.repaired(small.pack(tmp_path / "raw", "any"), tmp_path / "dist", spec), tmp_path / "site"
    )
    assert {"libomp.dll", "libiomp5md.dll", "mkl_core.2.dll"} <= {path.name for path in (site / "torch/lib").iterdir()}
    (report,) = json.loads(kiln("audit", site, "--format=json").out)["artifacts"]
    assert "openmp" not in {finding["check"] for finding in report["findings"]}


def test_windows_refuses_a_driver_that_is_not_delay_loaded(tmp_path):
    lib = artifacts.windows(tmp_path / "raw") / "torch/lib"
    artifacts.dll(lib / "caffe2_nvrtc.dll", artifacts.dll(tmp_path / "nvcuda.dll"))
    with pytest.raises(KilnError) as caught:
        repair(tmp_path, "win-cuda")
    assert "/DELAYLOAD:nvcuda.dll" in caught.value.remedy
