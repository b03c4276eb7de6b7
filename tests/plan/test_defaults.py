import pytest
from support import machine

from torchkiln import api

PATCH = "--- /dev/null\n+++ b/ours.h\n@@ -0,0 +1 @@\n+{}\n"
NEWEST = {row.release.rpartition(".")[0]: row.release for row in api.releases(api.load())}


def write_series(folder, text, line="int ours;"):
    folder.mkdir(parents=True)
    (folder / "series").write_text(text)
    (folder / "ours.patch").write_text(PATCH.format(line))


def lacking(made):
    return {row["feature"] for row in made["differs_from_official"]}


@pytest.mark.parametrize(
    ("words", "off", "on"),
    [
        ("linux-cuda --set USE_DISTRIBUTED=OFF", "GLOO NCCL NVSHMEM TENSORPIPE", "CUDNN"),
        ("linux-cuda --release 2.16 --arch 6.1", "CUSPARSELT FLASH_ATTENTION NVSHMEM", "CUDNN MEM_EFF_ATTENTION NCCL"),
        ("linux-cuda --arch 7.5,8.6", "", "CUSPARSELT FLASH_ATTENTION NVSHMEM"),
        ("linux-cuda --arch 5.2", "NCCL", "CUDNN"),
        ("linux-cuda --release 2.7 --cuda 12.4", "CUFILE", "CUSPARSELT"),
        ("linux-cuda --release 2.7 --cuda 11.8 --cuda-home /absent --arch k80", "CUDNN CUSPARSELT", ""),
        ("linux-cuda --release 2.14 --arch 6.1 --set USE_FLASH_ATTENTION=ON", "", "FLASH_ATTENTION"),
        ("linux-cpu --release 2.13", "XNNPACK", ""),
        ("linux-cpu --release 2.12", "", "XNNPACK"),
        ("linux-cpu --set USE_XNNPACK=ON", "", "XNNPACK"),
    ],
)
def test_a_default_follows_what_it_depends_on(planned, words, off, on):
    requested = planned(words)["requested"]
    assert {name: requested[f"USE_{name}"] for name in off.split()} == dict.fromkeys(off.split(), "OFF")
    assert "OFF" not in [requested[f"USE_{name}"] for name in on.split()]


def test_a_flag_of_the_configuration_is_asked_for_though_it_repeats_the_default(kiln, planned, tmp_path):
    text = '[targets.linux-cpu.flags]\nUSE_DISTRIBUTED = false\n[targets.ours]\nextends = "linux-cpu"\n'
    (tmp_path / "torchkiln.toml").write_text(text + "flags.USE_GLOO = true\n")
    assert planned("linux-cpu")["requested"]["USE_GLOO"] == "OFF"
    assert "needs USE_DISTRIBUTED" in kiln("build", "ours", "--dry-run", status=2).err


@pytest.mark.parametrize("release", NEWEST.values())
def test_the_arm_linker_script_is_asked_of_the_releases_that_have_it(planned, release):
    has_it = release not in ("2.7.1", "2.8.0", "2.9.1")
    assert ("USE_PRIORITIZED_TEXT_FOR_LD" in planned(f"linux-aarch64-cuda --release {release}")["requested"]) == has_it


@pytest.mark.parametrize(("release", "gcc"), [("2.11", "11.4.0"), ("2.12", "14.3.0")])
def test_on_an_arm_machine_the_compiler_passes_the_release_s_test_of_sve(planned, monkeypatch, release, gcc):
    monkeypatch.setattr("platform.system", lambda: "Linux")
    monkeypatch.setattr("platform.machine", lambda: "aarch64")
    made = planned(f"linux-aarch64-cuda --release {release}")
    assert f"gxx_impl_linux-aarch64={gcc}" in made["toolchain"]["compiler"]


@pytest.mark.parametrize(
    ("running", "release", "python"),
    [("3.14", "2.6", "3.13"), ("3.12", "2.6", "3.12"), ("3.14t", "2.8", "3.13"), ("3.13t", "2.8", "3.13t")],
)
def test_the_default_python_is_one_that_the_release_supports(planned, monkeypatch, running, release, python):
    machine.running_python(monkeypatch, running)
    made = planned(f"linux-cpu --release {release}")
    assert (made["python"], made["said"]) == ([python], "")


def test_a_patch_can_port_a_release_to_a_later_python(planned, tmp_path):
    write_series(tmp_path / "patches/2.8", "ours.patch\n", "#if IS_PYTHON_3_14_PLUS")
    assert "may fail" in planned("linux-cpu --release 2.8 --python 3.14")["said"]


@pytest.mark.parametrize(
    ("words", "blas"),
    [
        ("linux-cpu", "MKL"),
        ("linux-cuda --source mirror", "MKL"),
        ("linux-aarch64-cuda", "OpenBLAS"),
        ("linux-cpu --toolchain system", "OpenBLAS"),
        ("linux-cpu --set CMAKE_CXX_COMPILER=clang++", "OpenBLAS"),
        ("linux-cpu --set BLAS=OpenBLAS", "OpenBLAS"),
    ],
)
def test_mkl_is_the_default_where_the_pinned_compiler_links_it(planned, words, blas):
    made = planned(words)
    assert made["requested"]["BLAS"] == blas
    assert (made["defines"].get("USE_STATIC_MKL") == "ON") == (blas == "MKL")


def test_a_target_that_states_its_blas_has_chosen_it(planned, tmp_path):
    (tmp_path / "torchkiln.toml").write_text('[targets.linux-cpu]\nblas = "openblas"\n')
    assert planned("linux-cpu")["requested"]["BLAS"] == "OpenBLAS"


@pytest.mark.parametrize(
    ("words", "features"),
    [
        ("linux-cpu", set()),
        ("linux-cpu --set BLAS=OpenBLAS --set USE_MKLDNN=OFF", {"MKL", "oneDNN"}),
        ("linux-cpu --profile quick", {"AVX2 and AVX512 kernels", "optimisation"}),
        ("linux-cuda", {"MAGMA"}),
        ("linux-cuda --toolchain system --cuda-home /absent", {"MAGMA", "MKL", "NVSHMEM", "cuSPARSELt"}),
        ("linux-cuda --arch 6.1", {"MAGMA", "NVSHMEM", "cuSPARSELt", "flash attention", "Triton", "GPU architectures"}),
    ],
)
def test_the_plan_names_what_the_official_wheel_has_beyond_it(planned, words, features):
    made = planned(words)
    assert lacking(made) == features
    assert all(row["effect"].endswith(".") for row in made["differs_from_official"])


def test_the_plan_of_the_assembled_source_names_what_that_lacks(kiln, planned):
    assert {"FBGEMM", "ITT", "NNPACK", "TensorPipe", "the old C++ ABI"} < lacking(planned("linux-cpu --source mirror"))
    text = kiln("build", "linux-cpu", "--source=mirror", "--dry-run").out
    assert "torch.distributed.rpc has no back end" in text
    assert "has built and tested PyTorch 2.6.0" in text
    assert "has not been run on its source" in kiln("build", "linux-cpu", "--dry-run").out


def test_nvidia_s_further_libraries_are_supplied_and_required(planned):
    made = planned("linux-cuda")
    assert made["toolchain"]["nvshmem"] == ["nvidia-nvshmem-cu13==3.4.5"]
    wanted = {"nvidia-cusparselt-cu13>=0.8,<0.9", "nvidia-nvshmem-cu13>=3.4,<3.5", "cuda-bindings>=13.0.3,<14"}
    assert wanted < set(made["requirements"])
    assert not [line for line in planned("linux-cuda --release 2.8")["requirements"] if "bindings" in line]


@pytest.mark.parametrize("series", ["@builtin\nours.patch\n", "ours.patch\n"])
def test_patches_for_another_release_stop_the_build(kiln, planned, tmp_path, series):
    write_series(tmp_path / "patches/2.6", series)
    said = kiln("build", "linux-cpu", "--dry-run", status=2).err
    assert "has ours.patch for PyTorch 2.6, and there is no series for 2.14.1" in said
    assert "ours.patch" in planned("linux-cpu --release 2.6")["source"]["patches"]
    write_series(tmp_path / "patches/2.14", "@builtin\n")
    assert planned("linux-cpu")["version"] == "2.14.1+cpu"


@pytest.mark.parametrize("series", ["", "@builtin\n", "ours.patch backend=cuda\n"])
def test_a_series_with_nothing_for_the_target_stops_nothing(planned, tmp_path, series):
    write_series(tmp_path / "patches/2.6", series)
    assert planned("linux-cpu")["version"] == "2.14.1+cpu"


def test_a_tree_that_cannot_be_imported_without_tensorpipe_is_refused(kiln, planned, tree):
    rpc = "torch/distributed/rpc/__init__.py"
    tree("2.7.0a0", {rpc: "from torch._C._distributed_rpc import TensorPipeAgent\n"})
    assert "--set USE_DISTRIBUTED=OFF" in kiln("build", "linux-cpu", "--source=tree", "--dry-run", status=2).err
    tree("2.8.0a0", {rpc: "if _is_tensorpipe_available:\n    from torch._C._distributed_rpc import TensorPipeAgent\n"})
    assert "TensorPipe" in lacking(planned("linux-cpu --source tree"))
