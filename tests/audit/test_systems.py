import pytest
from support import artifacts, tools
from support.artifacts import relink, wheel
from support.files import write
from support.small_wheels import library

pytestmark = pytest.mark.linux


def test_exec_stack(tree, audit):
    relink(tree, "libc10.so", "-Wl,-z,execstack")
    assert audit(wheel(tree))["checks"] == {("exec-stack", "error")}


@pytest.mark.parametrize(("page", "expected"), [(65536, set()), (4096, {("page-size", "error")})])
def test_page_size(tmp_path, audit, page, expected):
    tree = artifacts.linux(tmp_path / "tree", tools.cross_gcc(), f"-Wl,-z,max-page-size={page}")
    assert audit(wheel(tree, "manylinux_2_28_aarch64"))["checks"] == expected


def test_a_binary_for_another_processor(tree, audit):
    library(tree / "torch/lib/libextra.so", compiler=tools.cross_gcc())
    result = audit(wheel(tree))
    assert [(f["check"], f["file"]) for f in result["findings"]] == [("machine", "torch/lib/libextra.so")]


def test_the_target_is_for_another_platform(tree, audit):
    assert ("machine", "error") in audit(wheel(tree), "--target=osx-mps")["checks"]


def test_glibc_against_the_tag(tree, audit):
    relink(tree, "libc10.so", code="long getrandom(void*, long, int); long f(void) { return getrandom(0, 0, 0); }")
    result = audit(wheel(tree))
    assert (result["checks"], result["facts"]["system_floor"]) == (set(), {"GLIBC": "2.25"})
    assert audit(wheel(tree, "manylinux2014_x86_64"))["checks"] == {("glibc", "error")}


def test_macos_against_the_tag(tmp_path, audit):
    tree = artifacts.macos(tmp_path / "tree")
    assert audit(wheel(tree, "macosx_14_0_arm64"))["checks"] == set()
    assert audit(wheel(tree, "macosx_11_0_arm64"))["checks"] == {("macos-target", "error")}


@pytest.mark.parametrize("built", [0, 1])
@pytest.mark.parametrize("declared", [0, 1])
def test_cxx_abi(tree, audit, built, declared):
    code = "#include <string>\nnamespace c10 { int size(const std::string& text) { return text.size(); } }"
    write(tree.parent, {"abi.cpp": code})
    relink(tree, "libc10.so", tree.parent / "abi.cpp", f"-D_GLIBCXX_USE_CXX11_ABI={built}", "-lstdc++")
    write(tree, {"torch/share/cmake/Torch/TorchConfig.cmake": f'set(F "-D_GLIBCXX_USE_CXX11_ABI={declared}")'})
    assert audit(wheel(tree))["checks"] == (set() if built == declared else {("cxx-abi", "error")})
