import pytest

from torchkiln.devices.cuda.scripts.nvcc_command import held_to

OURS = ["-gencode=arch=compute_86,code=sm_86"]


@pytest.mark.parametrize(
    "theirs",
    [
        "",
        "-arch=native",
        "-arch sm_70 -code sm_70",
        "--gpu-architecture=compute_80 -t4",
        "--generate-code=arch=compute_80,code=[compute_80,sm_80] --threads=0",
        "-gencode arch=compute_80,code=sm_80 -gencode arch=compute_90a,code=sm_90a -ccbin g++ --threads 4",
    ],
)
def test_every_spelling_of_an_architecture_gives_way(theirs):
    assert held_to(["-O3", *theirs.split(), "-c", "a.cu"], OURS) == ["-O3", "-c", "a.cu", *OURS]


def test_a_file_for_one_gpus_own_instructions_keeps_them():
    hopper = ["-gencode", "arch=compute_90a,code=sm_90a"]
    assert held_to([*hopper, "-c", "a.cu"], OURS) == ["-c", "a.cu", *hopper]
