"""The miniature in the shape of each kind of release, through the targets that can run here."""

import json
import zipfile

import pytest
from support import miniature
from support.running import run_program

pytestmark = pytest.mark.linux

ARM = ("linux-aarch64-cuda", "--profile=quick", "--arch=9.0")


def build(project, release, target="linux-cpu", *words, status=0):
    tree = miniature.give_shape(project.path.with_name("tree"), release)
    return project.torchkiln("build", target, f"--source={tree}", *words, status=status)


def members(wheel):
    with zipfile.ZipFile(wheel) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def answers(project, *operators):
    python = miniature.install(*project.wheels("linux-cpu"), project.path / "venv")
    code = "import sys, torch; print([torch.call(name, 3) for name in sys.argv[1:]])"
    return json.loads(run_program([python, "-I", "-c", code, *operators]).stdout)


@pytest.mark.parametrize("release", ["2.7", "2.13", pytest.param("2.8", marks=pytest.mark.slow)])
def test_a_tarball_that_setup_py_packages(project, release):
    build(project, release)
    assert answers(project, "kernels", "store_has_libuv") == [2, 1]
    files = members(*project.wheels("linux-cpu"))
    assert str(project.path.parent).encode() not in files["torch/lib/libtorch_cpu.so"]
    texts = b"".join(text for name, text in files.items() if "/licenses/" in name and "/third_party/" in name)
    assert b"Permission is hereby granted" in texts
    assert not [name for name, text in files.items() if b"code that no build reads" in text]


def test_the_default_release_with_the_default_blas_in_the_quick_profile(project):
    (project.path / "torchkiln.toml").unlink()
    build(project, "2.14", "linux-cpu", "--profile=quick", "--set=CALL_MKL=ON")
    assert answers(project, "kernels", "diagonal") == [1, pytest.approx(18**0.5)]
    files, record = members(*project.wheels("linux-cpu")), project.record("linux-cpu")
    assert (record.blas, record.effective["USE_FBGEMM"]) == ("mkl", "ON")
    lacking = {one.feature for one in record.differs_from_official}
    assert lacking == {"AVX2 and AVX512 kernels", "ITT", "QNNPACK", "TensorPipe", "optimisation"}
    assert not [name for name in files if "torch/lib/libmkl" in name]
    licences = {name.partition("/licenses/")[2] for name in files}
    assert {"third_party/fbgemm/LICENSE", "static/libmkl_core/LICENSE.txt"} < licences
    assert not [name for name in licences if "benchmark" in name or "absent" in name]

    options = project.path.with_name("tree") / "cmake/Options.cmake"
    options.write_text(f"{options.read_text()}# CMake runs again.\n")
    project.torchkiln("build", "linux-cpu", "--source=../tree", "--profile=quick", "--set=CALL_MKL=ON")
    assert project.record("linux-cpu").cache["misses"] == 0


@pytest.mark.parametrize("release", ["2.13", *(pytest.param(one, marks=pytest.mark.slow) for one in ("2.7", "2.14"))])
def test_a_cross_build_has_the_target_s_linker_script_and_module(project, release):
    build(project, release, *ARM)
    (module,) = (name for name in members(*project.wheels(ARM[0])) if name.startswith("torch/_C."))
    assert module.endswith("-aarch64-linux-gnu.so")
    assert ("USE_PRIORITIZED_TEXT_FOR_LD" in project.record(ARM[0]).requested) == (release != "2.7")


def test_an_old_gpu_builds_the_newest_release(project):
    tree = miniature.give_shape(project.path.with_name("tree"), "2.16")
    # As upstream's row-wise FP8 product does, a file asks for code that this GPU cannot run. The audit would see it.
    own = "-gencode arch=compute_89,code=sm_89 -gencode arch=compute_90a,code=sm_90a"
    with (tree / "CMakeLists.txt").open("a") as lists:
        lists.write(f'set_property(SOURCE aten/src/ATen/native/cuda/Fill.cu PROPERTY COMPILE_FLAGS "{own}")\n')
    project.torchkiln("build", "linux-cuda", f"--source={tree}", "--arch=6.1")
    record = project.record("linux-cuda")
    assert (record.version, record.effective["USE_FLASH_ATTENTION"]) == ("2.16.0+cu126", "OFF")


def test_an_option_that_stays_on_while_nothing_is_built_is_not_obeyed(project):
    (project.path / "torchkiln.toml").write_text(
        '[targets.linux-cuda]\nblas = "openblas"\ntoolchain.bundle = false\n'
        "flags = { USE_CUDNN = false, USE_NCCL = false, USE_NVSHMEM = true }\n"
    )
    said = build(project, "2.14", "linux-cuda", "--cuda=12.6", "--arch=9.0", status=1).stderr
    assert "CMake did not obey USE_NVSHMEM" in said
    assert "NVSHMEM not found" in said


@pytest.mark.slow
def test_cusparselt_and_nvshmem_are_linked_and_required(project):
    build(project, "2.14", "linux-cuda", "--cuda=12.6", "--arch=9.0", "--set=USE_CUSPARSELT=ON", "--set=USE_NVSHMEM=ON")
    files = members(*project.wheels("linux-cuda"))
    metadata = next(text.decode() for name, text in files.items() if name.endswith("/METADATA"))
    assert "torch/lib/libtorch_nvshmem.so" in files
    assert "Requires-Dist: nvidia-cusparselt-cu12>=0.7,<0.8" in metadata
    assert "Requires-Dist: nvidia-nvshmem-cu12>=3.4,<3.5" in metadata


@pytest.mark.slow
def test_the_oldest_python_gets_a_back_end_that_runs_on_it(project):
    project.torchkiln("build", "linux-cpu", "--python=3.9")
    assert "-cp39-" in project.wheels("linux-cpu")[0].name
