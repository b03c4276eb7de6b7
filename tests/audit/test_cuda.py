import json
import shutil

import pytest
from support import artifacts, nvidia_smi, tools
from support.artifacts import FLAGS, ORIGIN, core_code, relink, wheel
from support.files import write

pytestmark = pytest.mark.linux
CUPTI_PATH = f"{ORIGIN}:$ORIGIN/../../nvidia/cuda_cupti/lib"


def cuda_wheel(tree, *gencodes, flags=(), onednn=True):
    artifacts.kernels(tree / "torch/lib/libtorch_cuda.so", *gencodes, flags=flags)
    relink(tree, "libtorch_cpu.so", code=core_code("-DUSE_XNNPACK", onednn))
    return wheel(tree, "linux_x86_64", cuda="12.6")


def test_features_against_expectations_and_each_other(tree, audit):
    assert audit(wheel(tree), "--expect=USE_MKLDNN=ON", "--expect=use_fbgemm=0")["checks"] == set()
    assert audit(wheel(tree), "--expect=USE_MKLDNN=OFF")["checks"] == {("features", "error")}
    write(tree, {"torch/include/ATen/Config.h": "#define AT_MKLDNN_ENABLED() 0\n"})
    result = audit(wheel(tree))
    assert (result["checks"], result["facts"]["features"]["USE_MKLDNN"]) == ({("features", "error")}, None)


def test_a_flag_that_only_contains_the_name_is_no_evidence(tree, audit):
    relink(tree, "libtorch_cpu.so", code=core_code("-DUSE_XNNPACK -DEDGE_PROFILER_USE_KINETO"))
    assert audit(wheel(tree))["facts"]["features"]["USE_KINETO"] is False


def test_cupti_compiled_out_of_a_cuda_build(tree, audit):
    relink(tree, "libtorch_cuda.so")
    relink(tree, "libtorch_cpu.so", code=core_code(f"{FLAGS} -DLIBKINETO_NOCUPTI"))
    assert audit(wheel(tree, cuda="12.6"))["checks"] == {("cupti", "warning")}
    assert audit(wheel(tree, cuda="12.6"), "--expect=cupti=off")["checks"] == set()
    assert audit(wheel(tree, cuda="12.6"), "--expect=cupti=shared")["checks"] == {("cupti", "error")}


def test_bundled_cupti_must_have_the_loaders_name(tree, audit):
    cupti = relink(tree, "libcupti.so.12")
    relink(tree, "libc10.so", cupti)
    result = audit(wheel(tree))
    assert (result["checks"], result["facts"]["cupti"]) == (set(), "bundled")
    cupti.rename(cupti.with_name("libcupti.so.2024.3.2"))
    assert ("cupti", "error") in audit(wheel(tree))["checks"]


@pytest.mark.parametrize(("versions", "expected"), [(">=12.6,<13", set()), (">=12.6", {("cupti", "error")})])
def test_the_cupti_dependency_must_keep_the_soname(tree, audit, versions, expected):
    relink(tree, "libc10.so", tools.cuda_lib() / "libcupti.so", search=CUPTI_PATH)
    result = audit(artifacts.conda_package(tree, [f"cuda-cupti {versions}"]))
    assert (result["checks"], result["facts"]["cupti"]) == (expected, "shared")


@pytest.mark.parametrize("flags", [(), ("-Xfatbin=-compress-all",)])
def test_fat_binaries_are_read_compressed_or_not(tree, audit, flags):
    built = cuda_wheel(tree, "sm_80", "sm_90", "compute_90", flags=flags)
    result = audit(built, "--expect=arch=sm_80,9.0+PTX", "--gpu=a100", "--gpu=RTX 4090", "--gpu=b200")
    # The second image of each is nvlink's, which holds no kernel and so needs no PTX.
    assert result["facts"]["gpu_code"] == {
        "torch/lib/libtorch_cuda.so": {"sass": {"8.0": 2, "9.0": 2}, "ptx": {"9.0": 1}}
    }
    assert result["checks"] == set()
    support = {row["capability"]: row["support"] for row in result["facts"]["gpus"]}
    assert [support[n] for n in ("7.5", "8.6", "8.7", "12.0")] == ["no", "machine code", "no", "PTX"]
    assert (
        audit(built, "--gpu=t4")["checks"] == audit(built, "--expect=arch=8.0")["checks"] == {("cuda-archs", "error")}
    )


def test_ptx_on_an_old_architecture(tree, audit):
    assert audit(cuda_wheel(tree, "sm_50", "compute_50", "sm_86"))["checks"] == {("cuda-archs", "warning")}


def test_ptx_for_an_exact_architecture_serves_no_later_gpu(tree, audit):
    built = cuda_wheel(tree, "sm_90a", "compute_90a")
    assert audit(built, "--gpu=h100")["passed"]
    assert not audit(built, "--gpu=b200")["passed"]


def test_diff_names_what_changed(tree, kiln, tmp_path):
    old = shutil.move(wheel(tree, requires=["sympy"]), tmp_path / "torch-2.6.0-1-cp311-cp311-linux_x86_64.whl")
    new = cuda_wheel(tree, "sm_80", onednn=False)
    text = kiln("diff", old, new).out
    rows = [line.split() for line in text.splitlines()]
    for row in (["USE_MKLDNN", "ON", "OFF"], ["sympy", "any", "-"], ["added", "torch/lib/libtorch_cuda.so"]):
        assert row in rows
    assert ["8.0", "-", "machine", "code"] in rows
    assert "Nothing differs" in kiln("diff", new, new).out
    lost = json.loads(kiln("diff", new, old, "--format=json").out)["lost"]
    assert lost["GPU kernels"] == ["machine code for 8.0: 1 of 1 kernel files"]
    assert "8.0 (A100, A30, A800)" in lost["GPUs"]


def test_this_machines_gpu_and_driver(tree, audit, tmp_path, monkeypatch):
    built = cuda_wheel(tree, "sm_80", "compute_80")
    nvidia_smi.install(tmp_path, monkeypatch)
    result = audit(built, "--gpu=native")
    assert result["facts"]["driver_floor"] == {"machine_code": "525", "ptx": "560"}
    assert [(one["support"], one["driver"]) for one in result["facts"]["answers"]] == [("PTX", "560")]
    nvidia_smi.install(tmp_path, monkeypatch, driver="535.104.05")
    (finding,) = audit(built, "--gpu=native")["findings"]
    assert "needs driver 560, and this one is 535.104.05" in finding["message"]
    assert finding["remedy"].endswith("pip install torch===2.6.0")
    (finding,) = audit(built, "--gpu=DGX Spark")["findings"]
    assert "torch==2.9.1+cu130" in finding["remedy"]


def test_flash_attention_is_a_feature(tree, audit):
    for code, status in (
        ("int _ZN13pytorch_flash7mha_fwdEv;", 0),
        ('char *s = "USE_FLASH_ATTENTION was not enabled";', 1),
    ):
        relink(tree, "libtorch_cuda.so", code=code)
        assert audit(wheel(tree, cuda="12.6"), "--expect=USE_FLASH_ATTENTION=ON")["status"] == status
