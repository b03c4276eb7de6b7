import pytest
from support import artifacts
from support.artifacts import LINUX, relink, wheel
from support.files import write

pytestmark = pytest.mark.linux
TARGETS = "torch/share/cmake/Caffe2/Caffe2Targets.cmake"


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        (TARGETS, 'IMPORTED_LOCATION "${_IMPORT_PREFIX}/lib/libc10.so"', set()),
        (TARGETS, 'IMPORTED_LOCATION "${_IMPORT_PREFIX}/lib/libgone.a"', {("cmake-metadata", "error")}),
        (TARGETS, 'set(DIR "/home/builder/include")', {("cmake-metadata", "warning")}),
        (TARGETS, "# built in /home/builder/pytorch", set()),
        ("torch/share/cmake/FindMKL.cmake", 'set(HINT "/opt/intel/mkl")', set()),
    ],
)
def test_cmake_metadata(tree, audit, name, text, expected):
    write(tree, {name: text})
    assert audit(wheel(tree))["checks"] == expected


def test_a_missing_library(tree, audit):
    (tree / "torch/lib/libtorch_global_deps.so").unlink()
    assert audit(wheel(tree))["checks"] == {("layout", "error")}


def test_windows_needs_import_libraries_beside_the_dlls(tmp_path, audit):
    tree = artifacts.windows(tmp_path / "tree")
    assert audit(wheel(tree, "win_amd64"))["checks"] == set()
    (tree / "torch/lib/c10.lib").unlink()
    assert audit(wheel(tree, "win_amd64"))["checks"] == {("layout", "error")}


@pytest.mark.parametrize(
    "after", [{"torch/version.py": b"cuda = None"}, {"torch/new.py": b""}, {"torch/version.py": None}]
)
def test_record(tree, audit, after):
    assert audit(wheel(tree, after=after))["checks"] == {("wheel-record", "error")}


def test_tags(tree, audit):
    assert audit(wheel(tree, tag="linux_x86_64"))["checks"] == {("wheel-tag", "warning")}
    assert audit(wheel(tree, tag="manylinux_2_28_aarch64"))["checks"] == {("wheel-tag", "error")}
    assert audit(wheel(tree, python="cp312"))["checks"] == {("wheel-tag", "error")}


@pytest.mark.parametrize(
    "name", [f"torch-2.6.0-3-cp311-cp311-{LINUX}.whl", f"torch-2.6.0-cp311-cp311-{LINUX}-cu126.whl"]
)
def test_build_tags_and_variant_labels(tree, audit, name):
    assert audit(wheel(tree).rename(tree.parent / name))["checks"] == set()


def test_one_releases_wheels_must_agree_on_requirements(tree, audit):
    first = wheel(tree, requires=["sympy"])
    assert audit(first, wheel(tree, "linux_x86_64", requires=["sympy"]))["checks"] == set()
    assert audit(first, wheel(tree, "linux_x86_64"))["checks"] == {("requirements", "error")}


def test_a_waiver_sets_a_finding_aside_until_it_is_stale(tree, audit, tmp_path):
    waiver = '[[targets.linux-cpu.waivers]]\ncheck = "exec-stack"\nfile = "libc10.so"\nreason = "a JIT needs it"'
    write(tmp_path, {"torchkiln.toml": waiver})
    assert ("waiver", "warning") in audit(wheel(tree), "--target=linux-cpu")["checks"]
    relink(tree, "libc10.so", "-Wl,-z,execstack")
    result = audit(wheel(tree), "--target=linux-cpu")
    assert not {check for check, _ in result["checks"]} & {"waiver", "exec-stack"}
    assert [waived["reason"] for waived in result["waived"]] == ["a JIT needs it"]


def test_names_stay_text_in_every_report(tree, kiln):
    name = "lib<script>[x](y)|\x1b[31m.so"
    relink(tree, name, "-Wl,-z,execstack")
    text, markdown, page = (
        kiln("audit", wheel(tree), "--format", f, status=1).out for f in ("text", "markdown", "html")
    )
    assert text.startswith("FAIL")
    assert "\x1b" not in text + markdown + page
    assert "<script>" not in markdown + page
    assert "[x](y)" not in markdown
    assert "lib&lt;script&gt;" in page
