"""A wheel is held to the processor level that its version or its target names."""

import pytest
from support import artifacts, tools
from support.artifacts import FLAGS, ORIGIN, core_code, relink, wheel
from support.small_wheels import library

pytestmark = pytest.mark.linux
REFUSED = {("cpu-baseline", "error")}
AT_LOAD = "__attribute__((constructor)) static void start(void) { work(); }"
SCALE = "float a[64], b[64]; void work(void) { for (int i = 0; i < 64; i++) a[i] *= b[i]; }"
COUNT = "int count; void work(void) { __atomic_fetch_add(&count, 1, __ATOMIC_SEQ_CST); }"


def labelled(tree, label, platform=artifacts.LINUX):
    version = f"2.6.0+{label}"
    members = artifacts.contents(tree) | {"torch/version.py": f"__version__ = '{version}'\ncuda = None\n".encode()}
    return artifacts.pack(tree.parent, members, f"torch-{version}", platform)


def compiled_with(tree, flags):
    relink(tree, "libtorch_cpu.so", tree / "torch/lib/libc10.so", code=core_code(f"{FLAGS} {flags}"))


@pytest.mark.parametrize(
    ("flags", "label", "expected"),
    [
        ("-march=x86-64-v3 -mfma", "cpu.x86.64.v3", set()),
        ("-march=x86-64-v3", "cpu.x86.64.v4", set()),
        ("-march=x86-64-v3", "cpu.x86.64.v2", REFUSED),
        ("-march=x86-64-v3", "cpu.armv8.4.a", REFUSED),
        ("-march=x86-64-v3 -mavx512f", "cpu.x86.64.v3", REFUSED),
        ("-march=native", "cpu.x86.64.v4", REFUSED),
    ],
)
def test_flags_against_the_version_s_level(tree, audit, flags, label, expected):
    compiled_with(tree, flags)
    assert audit(labelled(tree, label))["checks"] == expected


def test_the_target_s_level_wins_over_the_version_s(tree, audit, tmp_path):
    compiled_with(tree, "-march=x86-64-v4")
    (tmp_path / "torchkiln.toml").write_text('[targets.linux-cpu]\ncpu = "X86-64-v3"\n')
    assert audit(labelled(tree, "cpu.x86.64.v4"))["checks"] == set()
    assert audit(labelled(tree, "cpu.x86.64.v4"), "--target=linux-cpu")["checks"] >= REFUSED


def test_a_site_s_wheel_that_names_a_level_is_held_to_it(tree, audit):
    compiled_with(tree, "-march=native")
    assert not audit(wheel(tree, "linux_x86_64"))["checks"] & REFUSED
    assert audit(labelled(tree, "cpu.x86.64.v3", "linux_x86_64"))["checks"] >= REFUSED


def test_x86_instructions_against_the_level(tree, audit):
    relink(tree, "libc10.so", "-O3", "-march=haswell", code=SCALE + AT_LOAD)
    assert audit(labelled(tree, "cpu.x86.64.v3"))["checks"] == set()
    assert audit(labelled(tree, "cpu.x86.64.v2"))["checks"] == REFUSED
    relink(tree, "libc10.so", code='void work(void) { __asm__("vzeroupper; vpaddd %zmm0, %zmm0, %zmm0"); }' + AT_LOAD)
    assert audit(labelled(tree, "cpu.x86.64.v3"))["checks"] == REFUSED
    assert audit(labelled(tree, "cpu.x86.64.v4"))["checks"] == set()


def test_arm_atomics_against_the_level(tmp_path, audit):
    tree = artifacts.linux(tmp_path / "tree", tools.cross_gcc())
    library(tree / "torch/lib/libc10.so", COUNT + AT_LOAD, "-march=armv8.2-a", ORIGIN, compiler=tools.cross_gcc())
    assert audit(labelled(tree, "cpu.armv8.2.a", "manylinux_2_28_aarch64"))["checks"] == set()
    assert audit(labelled(tree, "cpu", "manylinux_2_28_aarch64"))["checks"] == REFUSED
