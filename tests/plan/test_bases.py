"""Which official wheel ``--base official`` means, and what follows from it. Nothing is downloaded."""

import json

import pytest


def plan(kiln, *words, target="linux-cuda"):
    return json.loads(
        kiln("build", target, "--base=official", "--python=3.12", "--dry-run", "--format=json", *words).out
    )


def lacking(planned):
    return {one["feature"] for one in planned["differs_from_official"]}


@pytest.mark.parametrize(
    ("target", "words", "cuda", "version"),
    [
        ("linux-cuda", "--release=2.16 --arch=p40", "12.6", "2.16.0+cpu"),
        ("linux-cuda", "--release=2.16 --arch=8.7", "13.2", "2.16.0"),
        ("linux-cuda", "--release=2.14 --arch=p40", "12.6", "2.14.1+cu126"),
        ("linux-cuda", "--release=2.6 --arch=6.1,7.0", "12.4", "2.6.0"),
        ("linux-cuda", "--release=2.6 --arch=9.0 --cuda=13.0", "13.0", "2.6.0+cpu"),
        ("linux-aarch64-cuda", "--release=2.8 --arch=9.0 --cuda=12.6", "12.6", "2.8.0"),
        ("linux-aarch64-cuda", "--release=2.14 --arch=9.0", "13.0", "2.14.1"),
    ],
)
def test_the_wheel_that_serves_the_toolkit(kiln, target, words, cuda, version):
    planned = plan(kiln, *words.split(), target=target)
    assert (planned["cuda"], planned["base"]["name"].split("-")[1:3]) == (cuda, [version, "cp312"])
    assert (planned["base"]["sha256"] is None) == ("+" in version)


def test_a_cpu_base_has_no_cupti(kiln):
    planned = plan(kiln, "--release=2.16", "--arch=p40")
    assert planned["cupti"] == "off"
    assert "CUPTI" in lacking(planned)
    assert not any("cupti" in line for line in planned["requirements"])
    said = kiln(
        "build", "linux-cuda", "--base=official", "--release=2.16", "--arch=p40", "--cupti=shared", status=2
    ).err
    assert "has no CUPTI" in said


def test_the_base_supplies_what_the_mirror_lacks(kiln):
    planned = plan(kiln, "--source=mirror", "--arch=6.1")
    assert not lacking(planned) & {"FBGEMM", "NNPACK", "MKL", "the old C++ ABI", "CUPTI"}
    assert "TensorPipe on the GPU" in lacking(planned)
    assert planned["requested"]["GLIBCXX_USE_CXX11_ABI"] == "0"
    assert planned["requested"]["USE_FLASH_ATTENTION"] == "OFF"


@pytest.mark.parametrize("target", ["linux-cpu", "win-cuda"])
def test_other_targets_have_no_base(kiln, target):
    assert f"torchkiln build {target}\n" in kiln("build", target, "--base=official", "--dry-run", status=2).err


@pytest.mark.parametrize(
    ("words", "are_kept"),
    [
        ("--release=2.6 --arch=p40", True),
        ("--release=2.6 --arch=p40 --set=USE_NCCL=OFF", False),
        ("--release=2.6 --arch=p40 --cuda=12.6", False),
        ("--release=2.14 --arch=p40", False),  # The base has NVSHMEM, which cannot be built for this GPU.
        ("--release=2.14 --arch=8.7", True),
    ],
)
def test_the_plan_says_whether_the_bindings_are_kept(kiln, words, are_kept):
    said = kiln("build", "linux-cuda", "--base=official", "--python=3.12", "--dry-run", *words.split()).out
    assert ("the CPU libraries and the bindings of" in said) == are_kept
