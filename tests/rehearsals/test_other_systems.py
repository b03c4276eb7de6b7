import sys
import zipfile

import pytest
from support import binaries, miniature, records, tools

pytestmark = [pytest.mark.linux, pytest.mark.network]


def rehearse(name, folder, *options):
    words = (name, f"--build-dir={folder / 'work'}", f"--out={folder / 'out'}", *options)
    return miniature.Project(miniature.REPOSITORY).run(sys.executable, "-m", "rehearsals", *words).stderr


def unpacked(folder):
    built = records.read(folder / "out")
    with zipfile.ZipFile(folder / "out" / built.wheels[0].file) as archive:
        archive.extractall(folder / "wheel")
    return built, folder / "wheel" / "torch"


def test_the_plan_for_macos_gives_a_wheel_with_mps_accelerate_and_its_own_openmp(tmp_path):
    rehearse("macos", tmp_path)
    built, torch = unpacked(tmp_path)
    assert built.wheels[0].file.endswith("+mps-cp311-cp311-macosx_14_0_arm64.whl")
    assert (built.effective["BLAS"], built.effective["USE_MPS"]) == ("vecLib", "ON")
    library = binaries.macho(torch / "lib/libtorch_cpu.dylib")
    assert "@rpath/libomp.dylib" in library.needed
    assert library.rpath == ("@loader_path",)
    # As in upstream's own wheel, or torch.dot reads Accelerate's double as a float.
    assert "AT_BLAS_F2C() 1\n#define AT_BLAS_USE_CBLAS_DOT() 1" in (torch / "include/ATen/Config.h").read_text()
    assert b"mps_host_threads" in (torch / "lib/libtorch_cpu.dylib").read_bytes()


@pytest.mark.slow
def test_the_plan_for_windows_gives_a_wheel_that_calls_mkl_under_wine(tmp_path):
    tools.system("wine", "wine")
    assert "'sum_up_to': 36.0" in rehearse("windows", tmp_path)
    names = {path.name for path in (unpacked(tmp_path)[1] / "lib").iterdir()}
    assert {"_C.lib", "libiomp5md.dll", "mkl_avx2.2.dll", "uv.dll"} <= names
    assert not {"libomp.dll", "vcruntime140.dll"} & names
