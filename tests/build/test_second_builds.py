"""A build with other options compiles only the code that differs."""

import re

import pytest
from support import miniature
from support.running import run_program

pytestmark = pytest.mark.linux


def test_only_the_files_that_read_a_macro_are_compiled(project, tmp_path, cold):
    def misses(*options):
        project.torchkiln("build", "linux-cpu", "--no-batch", *options, env=cold)
        record = project.record("linux-cpu")
        assert record.objects_compiled > 10
        return record.cache["misses"]

    assert misses() > 10
    # As upstream does, the miniature writes its flags into one file, for `torch.__config__.show()`.
    assert misses("--set=CMAKE_CXX_FLAGS=-DREAD_BY_NOTHING") == 1
    assert misses("--set=USE_OBSERVERS=ON") == 2
    python = miniature.install(*project.wheels("linux-cpu"), tmp_path / "venv")
    assert run_program([python, "-I", "-c", "import torch; print(torch.call('observe', 1))"]).stdout == "1.0\n"


def test_cuda_code_that_only_the_host_compiles_is_part_of_the_key(project, tmp_path):
    build = ("build", "linux-cuda", *miniature.build_arguments("cuda"), "--build-dir", tmp_path / "work")
    project.torchkiln(*build, "--stop-after=source")
    source = project.tree / "aten/src/ATen/native/cuda/Fill.cu"
    original = source.read_text()
    for word in ("first", "second"):
        marker = f"{word} in {tmp_path}"
        source.write_text(f'{original}#ifndef __CUDA_ARCH__\nC10_EXPORT const char* marker = "{marker}";\n#endif\n')
        project.torchkiln(*build)
        (compiled,) = (tmp_path / "work/build").rglob("Fill.cu.o")
        assert marker.encode() in compiled.read_bytes()


@pytest.mark.slow
def test_one_more_architecture_runs_only_its_own_steps_in_any_folder_with_a_remote_store(project, tmp_path):
    project.torchkiln("build", "linux-cuda", "--stop-after=source")
    source = project.tree / "aten/src/ATen/native/cuda/Fill.cu"
    local = "namespace { __global__ void square(thrust::complex<float>* z) { *z *= *z; } }"
    source.write_text(f"#include <thrust/complex.h>\n{local}\n{source.read_text()}")

    def build(name, store, *architectures):
        env = {"TORCHKILN_COMPILER_CACHE": str(tmp_path / name), "TORCHKILN_REMOTE_CACHE": f"file:{tmp_path / store}"}
        options = [f"--arch={' '.join(architectures)}", "--build-dir", tmp_path / f"build-{name}"]
        said = project.torchkiln("build", "linux-cuda", *options, env=env).stderr
        return re.findall(r"steps for those: (\d+) from the cache, (\d+) run", said), project.record("linux-cuda")

    assert build("first", "shared", "9.0")[0] == []
    # cudafe++, and cicc and ptxas for 9.0, are found. The PTX is the very code that ptxas was given.
    steps, second = build("second", "shared", "8.0", "9.0+PTX")
    assert steps == [("3", "2")]
    steps, cold = build("third", "another", "8.0", "9.0+PTX")
    assert (steps, cold.wheels[0].sha256) == ([], second.wheels[0].sha256)
