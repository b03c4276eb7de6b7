"""Builds of the miniature that not every process can load."""

import shutil
from pathlib import Path

import pytest
from support import machine, miniature, records

pytestmark = [pytest.mark.slow, pytest.mark.linux, pytest.mark.network]
BUILD = ("build", "linux-cpu", "--source=tree", "--build-dir=work", "--jobs=1", "--set=BLAS=OpenBLAS")


@pytest.fixture
def out(tmp_path):
    shutil.copytree(miniature.MINIATURE, tmp_path / "tree")
    return tmp_path / "dist/linux-cpu"


def test_a_wheel_for_a_level_is_delivered_and_runs_only_on_such_a_machine(kiln, out, tmp_path, monkeypatch):
    if " avx2 " not in Path("/proc/cpuinfo").read_text():
        pytest.skip("this machine's processor is below x86-64-v3")
    kiln(*BUILD, "--cpu=x86-64-v3")
    built = records.read(out)
    assert (built.cpu, built.version) == ("x86-64-v3", "2.7.0+cpu.x86.64.v3")
    assert (built.probes[0].status, built.probes[0].detail) == ("passed", "torch 2.7.0+cpu.x86.64.v3")
    alone = shutil.copy(out / built.wheels[0].file, tmp_path)
    kiln("audit", alone, "--strict")
    (tmp_path / "torchkiln.toml").write_text('[targets.linux-cpu]\ncpu = "x86-64-v2"\n')
    assert "compiled with -march=x86-64-v3" in kiln("audit", alone, "--target=linux-cpu", status=1).out

    machine.with_processor(monkeypatch, tmp_path, "flags : cx16 lahf_lm popcnt sse4_1 sse4_2 ssse3\n")
    assert "not imported, as this machine's processor is below x86-64-v3" in kiln(*BUILD, "--cpu=x86-64-v3").err
    assert {probe.status for probe in records.read(out).probes} == {"not run"}
    assert "cannot run here" in kiln("probe", alone, status=2).err


def test_a_wheel_with_address_sanitizer_is_probed_and_its_faults_are_caught(kiln, out, tmp_path):
    flags = ("--set=CMAKE_CXX_FLAGS=-fsanitize=address", "--set=CMAKE_BUILD_TYPE=Debug")
    kiln(*BUILD, *flags)
    built = records.read(out)
    assert (built.probes[0].status, built.probes[0].detail) == ("passed", "torch 2.7.0+cpu.debug.asan")
    kiln("probe", "--only=import")
    (tmp_path / "torchkiln.toml").write_text('[suites.tiny]\nfiles = ["test_operators.py"]\n')
    assert "4 passed" in kiln("test", "--suite=tiny", "--source=tree", "--jobs=1").out

    with (tmp_path / "tree/c10/Text.cpp").open("a") as source:
        source.write("static volatile int past_the_end = (new volatile int[4])[4];\n")
    assert "heap-buffer-overflow" in kiln(*BUILD, *flags, status=1).err
