"""A build with other options compiles only the code that differs."""

import pytest
from support import miniature

from torchkiln.core import process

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
    assert process.run([python, "-I", "-c", "import torch; print(torch.call('observe', 1))"]).stdout == "1.0\n"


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
