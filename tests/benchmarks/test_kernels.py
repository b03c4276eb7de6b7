import pytest
from support import tools
from support.running import run_program

from benchmarks import kernels

pytestmark = [pytest.mark.linux, pytest.mark.network]


def compiled(path, code, *archs):
    path.with_suffix(".cu").write_text(code)
    options = [f"-gencode=arch=compute_{arch},code=sm_{arch}" for arch in archs]
    run_program([tools.nvcc(), *options, "-Xfatbin=-compress-all", "-c", path.with_suffix(".cu"), "-o", path])
    return path


def test_a_kernel_is_known_by_its_instructions_for_each_common_architecture(tmp_path):
    kernel = 'extern "C" __global__ void {}(float* x) {{ *x = *x {} 3; }}\n'.format
    ours = compiled(tmp_path / "ours.o", kernel("add", "+") + kernel("scale", "*"), 75, 80)
    peer = compiled(tmp_path / "peer.o", kernel("renamed", "+") + kernel("scale", "/"), 80, 90)
    (row,) = kernels.compare(ours, peer)
    assert (row["arch"], row["ours"], row["same"], row["other"]) == ("sm_80", 2, 1, ["scale"])
