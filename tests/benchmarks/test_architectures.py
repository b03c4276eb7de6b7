from benchmarks.architectures import for_architectures


def test_a_command_gets_other_architectures_in_nvccs_order():
    words = "nvcc -gencode arch=compute_90,code=sm_90 -gencode arch=compute_90,code=compute_90 -c a.cu".split()
    wanted = "nvcc -c a.cu -gencode arch=compute_80,code=sm_80 -gencode arch=compute_120,code=sm_120"
    assert for_architectures(words, ["12.0", "8.0"]) == wanted.split()
