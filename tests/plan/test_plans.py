import json
import os
import re

import pytest

from torchkiln import api


@pytest.mark.parametrize("target", [target.name for target in api.targets(api.load())])
def test_every_target_has_a_plan_on_any_host_and_it_writes_nothing(kiln, tmp_path, monkeypatch, target):
    monkeypatch.setenv("TORCHKILN_CACHE", str(tmp_path / "cache"))
    planned = json.loads(kiln("build", target, "--dry-run", "--format=json").out)
    assert planned["requested"]["USE_CUDA"] == ("ON" if "cuda" in target else "OFF")
    assert planned["requested"]["USE_MPS"] == ("ON" if "mps" in target else "OFF")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ("linux-cdua", "Did you mean linux-cuda?"),
        ("linux-cpu --arch 9.0", "not a CUDA target"),
        ("linux-cuda --release 2.6 --arch 12.0", "CUDA 12.8 can"),
        ("linux-cuda --arch h1000", "Did you mean H100?"),
        ("linux-cuda --release 2.6 --cuda 13.4", "cannot be built with CUDA 13.4"),
        ("linux-cuda --profile quick --arch 8.0,9.0", "one architecture"),
        ("linux-cuda --set USE_CUDA=OFF", "contradicts"),
        ("linux-cuda --set USE_KINETO=0", "--cupti off"),
        ("linux-cpu --set USE_MKLDNN=of", "is a switch"),
        ("linux-cpu --set USE_MKLDNN", "NAME=VALUE"),
        ("linux-cpu --python 2.7", "3.9 or later"),
        ("linux-cpu --source miror", "Did you mean mirror?"),
        ("linux-cpu --shard 5/4", "not a shard"),
        ("linux-cpu --time-budget 5", "with units"),
        ("win-cuda --release 2.6 --cupti shared", "compiles CUPTI out"),
    ],
)
def test_an_incoherent_request_is_refused(kiln, words, said):
    assert said in kiln("build", *words.split(), "--dry-run", status=2).err


def test_ptx_on_an_old_architecture_warns_on_standard_error(kiln):
    printed = kiln("build", "linux-cuda", "--arch=9.0 8.0+ptx", "--dry-run", "--format=json")
    assert "Write 9.0+PTX" in printed.err
    assert json.loads(printed.out)["defines"]["TORCH_CUDA_ARCH_LIST"] == "8.0+PTX;9.0"
    assert not kiln("build", "linux-cuda", "--dry-run").err


def test_gpu_names(planned):
    made = planned("linux-cuda --arch 'NVIDIA GeForce RTX 4090, A100-SXM4-80GB hopper+PTX'")
    assert made["arch"] == ["8.0", "8.9", "9.0+PTX"]


def test_doctor_says_what_is_missing_and_how_to_get_it(kiln):
    target = "win-cuda" if os.name != "nt" else "osx-mps"
    assert "--dry-run shows its plan" in kiln("doctor", target, status=1).out


@pytest.mark.parametrize(
    ("profile", "release", "expected"), [("quick", "2.6", True), ("quick", "2.14", False), ("release", "2.6", False)]
)
def test_unoptimised_device_code_never_meets_the_rowwise_kernel(planned, profile, release, expected):
    given = planned(f"linux-cuda --profile {profile} --release {release} --python 3.12")["defines"]
    assert ("Ofast-compile" in given.get("CMAKE_CUDA_FLAGS_RELEASE", "")) == expected
    assert ("NO_ROWWISE_FP8" in given) == expected


@pytest.mark.parametrize(("arch", "left_out"), [("p40,v100", True), ("8.6+PTX", True), ("6.1,9.0+PTX", False)])
def test_hoppers_rowwise_kernel_is_compiled_for_no_build_without_it(planned, arch, left_out):
    assert ("NO_ROWWISE_FP8" in planned(f"linux-cuda --release 2.6 --arch {arch}")["defines"]) == left_out


@pytest.mark.linux
def test_doctor_names_an_absent_python_and_cross_compiler(kiln, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    # The pinned cross compiler is too new for this toolkit, so the machine's is needed.
    said = kiln("doctor", "linux-aarch64-cuda", "--release=2.13", "--python=3.15t", "--cuda=12.4", status=1).out
    assert re.search(r"Python 3.15t +will be fetched", said)
    assert "there is no program aarch64-linux-gnu-g++" in said
    assert "Install it or load its module, or name its folder as toolchain.compiler of the target." in said
