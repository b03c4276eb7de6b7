from benchmarks.architectures import for_architectures, shares


def test_a_command_gets_other_architectures_in_nvccs_order():
    words = "nvcc -gencode arch=compute_90,code=sm_90 -gencode arch=compute_90,code=compute_90 -c a.cu".split()
    wanted = "nvcc -c a.cu -gencode arch=compute_80,code=sm_80 -gencode arch=compute_120,code=sm_120"
    assert for_architectures(words, ["12.0", "8.0"]) == wanted.split()


def test_each_kind_of_object_counts_by_its_share_of_the_tree():
    def row(cub, part, peer, both):
        return {"cub": cub, "part": part, "peer": peer, "first": peer, "both": both, "back": 0, "other": peer / 2}

    rows = [row(True, 0.2, 300, 600), row(False, 0.8, 10, 5), row(False, 0.8, 30, 35)]
    assert shares(rows) == {"first": 1, "both": 1.2, "back": 0, "other": 0.5}
