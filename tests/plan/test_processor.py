"""`--cpu`, and flags that choose a processor behind its back."""

import re
import shlex

import pytest
from support import machine

V3 = "cx16 lahf_lm popcnt sse4_1 sse4_2 ssse3 abm avx avx2 bmi1 bmi2 f16c fma movbe xsave"


@pytest.fixture(autouse=True)
def processor(tmp_path, monkeypatch):
    """One core has a part of AVX-512, which does not make the machine x86-64-v4."""
    machine.with_processor(monkeypatch, tmp_path, f"flags\t\t: {V3} avx512f\n\nflags\t\t: {V3}\n")


@pytest.mark.parametrize(
    ("words", "level", "label"),
    [
        ("linux-cpu --cpu X86_64_V3", "x86-64-v3", "cpu.x86.64.v3"),
        ("linux-cpu --cpu x86-64-v2 --local-version acme --profile quick", "x86-64-v2", "acme.x86.64.v2.quick"),
        ("linux-cpu --cpu x86-64-v4 --local-version x86-64-v4.acme", "x86-64-v4", "x86.64.v4.acme"),
        ("linux-aarch64-cuda --cuda 12.6 --cpu armv8.2-a", "armv8.2-a", "cu126.armv8.2.a"),
    ],
)
def test_a_level_reaches_the_compilers_and_the_version(planned, words, level, label):
    made = planned(words)
    assert (made["cpu"], made["version"]) == (level, f"2.14.1+{label}")
    for name in ("CMAKE_C_FLAGS", "CMAKE_CXX_FLAGS"):
        assert re.findall(r"-m(?:arch|cpu)=(\S+)", made["defines"][name])[-1] == level
    assert "older processors" in [one["feature"] for one in made["differs_from_official"]]


def test_the_option_wins_over_the_target_and_can_return_to_the_baseline(planned, tmp_path):
    (tmp_path / "torchkiln.toml").write_text('[targets.linux-cpu]\ncpu = "x86-64-v3"\n')
    assert planned("linux-cpu")["cpu"] == "x86-64-v3"
    plain = planned("linux-cpu --cpu x86-64")
    assert (plain["cpu"], plain["version"]) == (None, "2.14.1+cpu")


@pytest.mark.parametrize(
    ("words", "instead"),
    [
        ("--set CMAKE_CXX_FLAGS=-march=x86-64-v3", "--cpu x86-64-v3"),
        ("--set 'CMAKE_C_FLAGS_RELEASE=-O2 -mavx2 -mavx512f'", "--cpu x86-64-v4 --set CMAKE_C_FLAGS_RELEASE=-O2"),
        ("--set CMAKE_CXX_FLAGS=-march=native", "--cpu x86-64-v3"),
        ("--set USE_NATIVE_ARCH=1", "--cpu x86-64-v3"),
        ("--set CMAKE_CUDA_FLAGS=-Xcompiler=-mavx2,-mfma", "--cpu x86-64-v3"),
        ("--cpu x86-64-v3 --set CMAKE_CXX_FLAGS=-mavx512vl", "--cpu x86-64-v4"),
        ("--cpu x86-64-v3 --set 'CMAKE_CXX_FLAGS=-g -march=nocona'", "--cpu x86-64-v3 --set CMAKE_CXX_FLAGS=-g"),
    ],
)
def test_a_bare_flag_is_answered_with_the_level_that_it_stands_for(kiln, words, instead):
    said = kiln("build", "linux-cuda", *shlex.split(words), "--dry-run", status=2).err
    assert said.splitlines()[-1].strip() == f"torchkiln build linux-cuda {instead}"


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ("linux-cpu --cpu x86-64-v5", "Choose from: x86-64, x86-64-v2"),
        ("linux-cpu --cpu armv8.2-a", "no level of x86_64"),
        ("win-cuda --cpu x86-64-v3", "not a Linux target"),
        ("win-cuda --set CMAKE_CXX_FLAGS=/arch:AVX2", "waive cpu-baseline"),
        ("linux-cpu --cpu x86-64-v3 --set CMAKE_CXX_FLAGS=-march=znver4", "-mtune"),
        ("linux-cpu --cpu x86-64-v4 --local-version x86-64-v3", "names x86-64-v3"),
        ("linux-aarch64-cuda --set CMAKE_CXX_FLAGS=-mcpu=neoverse-v2", "armv8.2-a"),
        ("linux-aarch64-cuda --cpu armv8.2-a --set CMAKE_C_FLAGS=-march=armv8.2-a+sve", "some armv8.2-a processors"),
    ],
)
def test_what_no_level_settles_is_refused(kiln, words, said):
    assert said in kiln("build", *shlex.split(words), "--dry-run", status=2).err


def test_a_flag_from_a_module_counts_until_a_level_overrides_it(kiln, planned, tmp_path, monkeypatch):
    (tmp_path / "torchkiln.toml").write_text('[targets.linux-cpu.toolchain]\nvariables = ["CXXFLAGS"]\n')
    monkeypatch.setenv("CXXFLAGS", "-O2 -march=native")
    assert "linux-cpu --cpu x86-64-v3" in kiln("build", "linux-cpu", "--dry-run", status=2).err
    assert planned("linux-cpu --cpu x86-64-v3")["defines"]["CMAKE_CXX_FLAGS"].endswith("native -march=x86-64-v3")


def test_flags_that_the_audit_would_accept_are_planned(planned, tmp_path):
    assert not planned("linux-cpu --set 'CMAKE_CXX_FLAGS=-march=nocona -mtune=znver4'")["said"]
    assert not planned("linux-cpu --cpu x86-64-v3 --set 'CMAKE_CXX_FLAGS=-march=haswell -mfma'")["said"]
    settings = tmp_path / "torchkiln.toml"
    settings.write_text('[targets.linux-cpu]\nwaivers = [{ check = "cpu-baseline", reason = "One kind of node." }]\n')
    assert not planned("linux-cpu --set USE_NATIVE_ARCH=ON")["said"]
    settings.write_text("[targets.linux-cpu.toolchain]\nbundle = false\n")
    assert "--cpu LEVEL" in planned("linux-cpu --set USE_NATIVE_ARCH=ON")["said"]
