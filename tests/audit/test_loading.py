import sys

import pytest
from support import artifacts, tools
from support.artifacts import ORIGIN, relink, wheel
from support.running import run_program
from support.small_wheels import library

pytestmark = pytest.mark.linux
UNDEFINED = ("undefined-symbol", "error")


def test_a_clean_artifact_passes_strictly_in_every_form(tree, audit):
    packed = wheel(tree)
    (tree / "torch/__init__.py").touch()
    for path, kind in ((packed, "wheel"), (artifacts.conda_package(tree), "conda"), (tree, "tree")):
        result = audit(path, "--strict")
        assert (result["findings"], result["facts"]["kind"]) == ([], kind)


def test_the_driver_may_be_linked_only_by_what_is_opened_later(tree, audit):
    driver = tools.cuda_lib() / "stubs/libcuda.so"
    relink(tree, "libcaffe2_nvrtc.so", driver)
    assert audit(wheel(tree))["checks"] == set()
    relink(tree, "libtorch.so", tree / "torch/lib/libtorch_cpu.so", driver)
    (finding,) = audit(wheel(tree))["findings"]
    assert (finding["check"], finding["severity"]) == ("driver-link", "error")
    assert "_C -> libtorch_python -> libtorch -> libcuda.so.1" in finding["message"]


def test_a_library_of_this_machine_is_not_taken_for_granted(tree, audit):
    relink(tree, "libc10.so", "-lgomp")
    assert audit(wheel(tree))["checks"] == {("unresolved-library", "error")}
    assert audit(artifacts.conda_package(tree, ["libgomp"]))["checks"] == set()


@pytest.mark.parametrize(("tags", "expected"), [("disable", set()), ("enable", {("unresolved-library", "error")})])
def test_rpath_is_inherited_and_runpath_is_not(tree, audit, tags, expected):
    blas = library(tree / "torch.libs/libblas.so", "int b;", library(tree / "torch.libs/libfortran.so"))
    relink(tree, "libc10.so", blas, search=f"-Wl,--{tags}-new-dtags,-rpath,$ORIGIN/../../torch.libs")
    assert audit(wheel(tree))["checks"] == expected


@pytest.mark.parametrize(
    ("requirement", "expected"),
    [
        ("nvidia-cuda-runtime-cu12", set()),
        ("cuda-toolkit[cudart]==12.6.3", set()),
        ("cuda-toolkit[cublas]==12.6.3", {("unresolved-library", "error")}),
        ("nvidia-cuda-runtime-cu11", {("unresolved-library", "error")}),
        ("nvidia-cuda-runtime-cu12; platform_machine == 'aarch64'", {("unresolved-library", "error")}),
    ],
)
def test_declared_dependencies_supply_libraries(tree, audit, requirement, expected):
    relink(tree, "libc10.so", tools.cuda_lib() / "libcudart.so", search=f"{ORIGIN}/../../nvidia/cuda_runtime/lib")
    assert audit(wheel(tree, requires=[requirement]))["checks"] == expected


def test_a_cxx_symbol_that_nothing_defines_is_found_as_the_loader_finds_it(tree, audit):
    symbol = "_ZN6google8protobuf13RepeatedFieldIlEC1Ev"
    call = f"void {symbol}(void); void use(void) {{ {symbol}(); }}"

    def loads():
        script = "import ctypes, sys; ctypes.CDLL(sys.argv[1])"
        return not run_program([sys.executable, "-c", script, tree / "torch/lib/libtorch.so"], check=False).returncode

    relink(tree, "libtorch.so", tree / "torch/lib/libtorch_cpu.so", code=call)
    (finding,) = audit(wheel(tree))["findings"]
    assert (finding["check"], finding["severity"], finding["file"]) == (*UNDEFINED, "torch/lib/libtorch.so")
    assert symbol in finding["message"]
    assert not loads()

    relink(tree, "libtorch.so", tree / "torch/lib/libtorch_cpu.so", code=f"__attribute__((weak)) {call}")
    assert (audit(wheel(tree))["checks"], loads()) == (set(), True)

    relink(tree, "libtorch.so", tree / "torch/lib/libtorch_cpu.so", code=call)
    relink(tree, "libc10.so", code=f"void {symbol}(void) {{}}")
    assert (audit(wheel(tree))["checks"], loads()) == (set(), True)


def test_a_library_from_outside_may_define_any_symbol(tree, audit, tmp_path):
    code = "void _ZN6google4InitEv(void); void use(void) { _ZN6google4InitEv(); }"
    relink(tree, "libtorch.so", tree / "torch/lib/libtorch_cpu.so", code=code)
    assert UNDEFINED in audit(artifacts.conda_package(tree, ["libprotobuf"]))["checks"]
    relink(tree, "libc10.so", library(tmp_path / "libprotobuf.so.32"))
    assert UNDEFINED not in audit(artifacts.conda_package(tree, ["libprotobuf"]))["checks"]


@pytest.mark.parametrize("path", ["/opt/build/lib", "$ORIGIN:", "$ORIGIN/stubs", "lib"])
def test_bad_search_paths(tree, audit, path):
    relink(tree, "libc10.so", search=f"-Wl,-rpath,{path}")
    assert audit(wheel(tree))["checks"] == {("rpath", "warning")}
    assert audit(wheel(tree), "--strict")["status"] == 1


@pytest.mark.parametrize("other", ["libiomp5.so", "libnvomp.so"])
def test_two_openmp_runtimes(tree, audit, other):
    gnu = relink(tree, "libgomp.so.1")
    relink(tree, "libc10.so", gnu)
    assert audit(wheel(tree))["checks"] == set()
    relink(tree, "libtorch_global_deps.so", relink(tree, other))
    assert audit(wheel(tree))["checks"] == {("openmp", "error")}


def test_an_openmp_runtime_that_extensions_would_not_share(tree, audit):
    hashed = relink(tree, "libgomp-a34b3233.so.1")
    relink(tree, "libc10.so", hashed)
    assert audit(wheel(tree))["checks"] == {("openmp", "warning")}
    relink(tree, "libc10.so", relink(tree, "libgomp.so.1"))
    assert [(f["check"], f["file"]) for f in audit(wheel(tree))["findings"]] == [("openmp", f"torch/lib/{hashed.name}")]


def test_a_sites_own_libraries_are_judged_by_what_will_load(tree, audit, tmp_path):
    blas = library(tmp_path / "store/libsiteblas.so.0")
    relink(tree, "libc10.so", blas, search=f"{ORIGIN}:{blas.parent}")
    local = wheel(tree, "linux_x86_64")
    site = artifacts.install(tmp_path / "site", local)
    assert audit(site)["checks"] == audit(local)["checks"] == set()
    assert ("unresolved-library", "error") in audit(wheel(tree))["checks"]
    library(blas, "int b;", relink(tree, "libiomp5.so"), f"-Wl,-rpath,{tree}/torch/lib")
    relink(tree, "libtorch_global_deps.so", relink(tree, "libgomp.so.1"))
    assert ("openmp", "error") in audit(wheel(tree, "linux_x86_64"))["checks"]
    blas.unlink()
    assert ("unresolved-library", "error") in audit(site)["checks"]


def test_a_chain_has_only_links_that_exist(tree, audit, tmp_path):
    relink(tree, "libsite_plugin.so", library(tmp_path / "libgone.so"))
    (finding,) = audit(wheel(tree))["findings"]
    assert finding["message"].startswith("libsite_plugin -> libgone.so:")


def test_a_libtorch_archive_keeps_its_search_paths_inside(tree, audit):
    relink(tree, "libc10.so", search=f"{ORIGIN}/../../nvidia/cu13/lib")
    (finding,) = audit((tree / "torch").rename(tree / "libtorch"))["findings"]
    assert "leads out of the archive" in finding["message"]


def test_rocm_comes_from_its_declared_package(tree, audit, tmp_path):
    relink(tree, "libc10.so", library(tmp_path / "libamdhip64.so.7"))
    assert audit(wheel(tree, requires=["rocm[libraries]==7.1.0"]))["checks"] == set()
    assert audit(wheel(tree))["checks"] == {("unresolved-library", "error")}


def test_macos_rpath_and_weak_links(tmp_path, audit):
    tree, platform = artifacts.macos(tmp_path / "tree"), "macosx_14_0_arm64"
    outside = artifacts.dylib(tmp_path / "libextra.dylib")
    artifacts.dylib(tree / "torch/lib/libc10.dylib", "-weak_library", outside)
    assert audit(wheel(tree, platform))["checks"] == set()
    artifacts.dylib(tree / "torch/lib/libc10.dylib", outside)
    assert audit(wheel(tree, platform))["checks"] == {("unresolved-library", "error")}


def test_windows_driver_must_be_delay_loaded(tmp_path, audit):
    tree, driver = artifacts.windows(tmp_path / "tree"), artifacts.dll(tmp_path / "nvcuda.dll")
    artifacts.dll(tree / "torch/lib/caffe2_nvrtc.dll", driver, delayed=["nvcuda.dll"])
    assert audit(wheel(tree, "win_amd64"))["checks"] == set()
    artifacts.dll(tree / "torch/lib/caffe2_nvrtc.dll", driver)
    assert audit(wheel(tree, "win_amd64"))["checks"] == {("driver-link", "error")}
