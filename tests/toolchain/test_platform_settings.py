"""What each platform's build is told, held against what upstream's CMake files do with it."""

import pytest

from torchkiln import api


@pytest.fixture
def settings(planned):
    def of(words):
        made = planned(words)
        return made["defines"] | made["environment"]

    return of


def test_objective_cxx_finds_omp_h(settings):
    assert "-I{openmp}/include" in settings("osx-mps")["CMAKE_OBJCXX_FLAGS"].split()


def test_a_mac_build_is_native_and_knows_accelerates_convention(settings):
    given = settings("osx-mps")
    assert (given["CMAKE_OSX_ARCHITECTURES"], given["BLAS_F2C"], given["BLAS_USE_CBLAS_DOT"]) == ("", "ON", "ON")


def test_windows_has_one_openmp_runtime_and_it_is_intels(planned, settings):
    toolchain = planned("win-cuda")["toolchain"]
    assert "!llvm-openmp" in api.plan(api.load(), "win-cuda").toolchain.packages["mkl"].specs
    assert toolchain["intel_openmp"][0].startswith("intel-openmp==")
    assert settings("win-cuda")["INTEL_OMP_DIR"] == "{intel_openmp}"


@pytest.mark.linux
def test_a_cross_build_takes_the_machines_compiler_only_for_old_toolkits(planned):
    assert "sysroot_linux-aarch64=2.28" in planned("linux-aarch64-cuda")["toolchain"]["compiler"]
    assert planned("linux-aarch64-cuda --release 2.13 --cuda 12.4")["toolchain"]["compiler"] == ["system"]


@pytest.mark.linux
def test_complex_dot_products_go_through_cblas_where_upstream_cannot_test_for_it(settings):
    assert settings("linux-aarch64-cuda --release 2.9")["PYTORCH_BLAS_USE_CBLAS_DOT"] == "ON"
    given = [settings(f"linux-cpu --release {one} --set BLAS=OpenBLAS") for one in ("2.8", "2.9")]
    assert ["BLAS_USE_CBLAS_DOT" in one for one in given] == [True, False]


@pytest.mark.parametrize("flag", ["--compress-mode=size", "--frandom-seed=1"])
def test_flags_that_older_toolkits_or_drivers_refuse_are_for_cuda_13_alone(settings, flag):
    given = [
        settings(f"linux-cuda --release 2.9 --cuda {cuda}")["CMAKE_CUDA_FLAGS"].split() for cuda in ("12.6", "13.0")
    ]
    assert [flag in flags for flags in given] == [False, True]
