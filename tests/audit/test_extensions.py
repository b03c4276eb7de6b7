"""Extensions beside torch. On Linux, the real loader is asked too."""

import json
import sys

import pytest
from support import artifacts, tools
from support.artifacts import ORIGIN, install, relink, wheel
from support.files import write
from support.running import run_program
from support.small_wheels import library

pytestmark = pytest.mark.linux
ERROR = {("extension", "error")}
REPORT, NEWER = "_ZN3c106reportEi", "_ZN2at7Context5newerEv"
OLD_ABI, NEW_ABI = "_ZN3c104sizeERKSs", "_ZN3c104sizeERKNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEE"


def defining(*symbols):
    return "".join(f"void {symbol}(void) {{}}" for symbol in symbols)


def calling(*symbols):
    return "".join(f"void {symbol}(void); void use{n}(void) {{ {symbol}(); }}" for n, symbol in enumerate(symbols))


@pytest.fixture
def torch(tree):
    relink(tree, "libc10.so", code=defining(REPORT, NEW_ABI))
    return wheel(tree)


@pytest.fixture
def vision(tree, tmp_path):
    """As the published ones are: with no search path to torch, and no requirement unless one is given."""

    def make(*symbols, needs=(), files=None, stem="torchvision-0.20.1", **options):
        module = library(tmp_path / "_C.so", calling(*symbols), tree / "torch/lib/libc10.so", *needs)
        members = {"torchvision/__init__.py": b"", "torchvision/_C.so": module.read_bytes(), **(files or {})}
        return artifacts.pack(tmp_path, members, stem, **options)

    return make


def loads(site):
    script = "import ctypes; ctypes.CDLL('torch/lib/libtorch.so'); ctypes.CDLL('torchvision/_C.so')"
    return not run_program([sys.executable, "-S", "-c", script], cwd=site, check=False).returncode


@pytest.mark.parametrize(
    ("symbol", "cause", "remedy"),
    [
        (REPORT, None, None),
        (NEWER, "another release than torch 2.6.0. Nothing defines at::Context::newer", "torchvision===0.21.0"),
        (OLD_ABI, "built with the old C++ ABI", "torchkiln extension torchvision --torch"),
        ("_ZN6vision3nmsEv", "without some of its own code", "torchkiln extension"),
    ],
)
def test_symbols_in_wheels_and_in_a_venv(torch, vision, audit, tmp_path, symbol, cause, remedy):
    extension = vision(symbol, stem="torchvision-0.20.1" if symbol == NEWER else "torchvision-0.21.0")
    site = install(tmp_path / "venv/lib/python3.11/site-packages", torch, extension)
    assert loads(site) == (cause is None)
    for result in (audit(extension, torch), audit(site), audit(tmp_path / "venv")):
        said = [(f["check"], f["file"], cause in f["message"], remedy in f["remedy"]) for f in result["findings"]]
        assert said == ([("extension", "torchvision/_C.so", True, True)] if cause else [])


def test_a_conda_environment_and_an_extension_with_no_metadata(torch, vision, audit, tmp_path):
    prefix = tmp_path / "env"
    site = install(prefix / "lib/python3.11/site-packages", torch)
    files = [path.relative_to(prefix).as_posix() for path in site.rglob("*") if path.is_file()]
    record = {"name": "pytorch", "version": "2.6.0", "subdir": "linux-64", "files": files}
    write(prefix, {"conda-meta/pytorch-2.6.0-0.json": json.dumps(record)})
    library(site / "unrelated/_speedups.so", calling("_ZN5other4goneEv"))
    for symbol, expected in ((REPORT, set()), (NEWER, ERROR)):
        library(site / "handmade/_C.so", calling(symbol), site / "torch/lib/libc10.so")
        result = audit(prefix)
        assert (result["checks"], [one["name"] for one in result["facts"]["extensions"]]) == (expected, ["handmade"])


def test_cuda_beside_a_torch_for_the_cpu(torch, vision, audit, tmp_path):
    extension = vision(REPORT, needs=[library(tmp_path / "libc10_cuda.so")], requires=["torch==2.6.0"])
    (finding,) = audit(extension, torch)["findings"]
    assert "was built for CUDA, and torch 2.6.0 is for the CPU" in finding["message"]
    assert not loads(install(tmp_path / "site", torch, extension))


def test_a_renamed_runtime_serves_only_the_library_that_names_it(torch, audit, tmp_path):
    runtime, renamed = library(tmp_path / "libcudart.so.12"), library(tmp_path / "libcudart.41118559.so.12")
    image = library(tmp_path / "image.so", "int i;", renamed, ORIGIN).read_bytes()
    files = {"torchvision/A.so": image, f"torchvision/{renamed.name}": runtime.read_bytes()}
    members = files | {"torchvision/_C.so": library(tmp_path / "_C.so", calling(REPORT), runtime).read_bytes()}
    (finding,) = audit(artifacts.pack(tmp_path, members, "torchvision-0.21.0"), torch)["findings"]
    assert (finding["file"], "is for the CPU" in finding["message"]) == ("torchvision/_C.so", True)


def test_another_cuda(tree, torch, vision, audit, tmp_path):
    runtime = tools.cuda_lib() / "libcudart.so"
    relink(tree, "libtorch_cuda.so")
    relink(tree, "libtorch_global_deps.so", runtime, search=f"{ORIGIN}/../../nvidia/cuda_runtime/lib")
    torch = wheel(tree, cuda="12.6", requires=["nvidia-cuda-runtime-cu12"])
    assert audit(vision(REPORT, needs=[runtime]), torch)["checks"] == set()
    (finding,) = audit(vision(REPORT, needs=[library(tmp_path / "libcudart.so.13")]), torch)["findings"]
    assert "was built for CUDA 13, and torch 2.6.0 for CUDA 12.6" in finding["message"]
    refuses = {"torchvision/check.py": b"raise RuntimeError('compiled with different CUDA versions')"}
    assert audit(vision(REPORT, files=refuses, stem="torchvision-0.21.0+cu124"), torch)["checks"] == ERROR


def test_a_codec_is_optional_and_another_library_is_not(tree, torch, vision, audit, tmp_path):
    sox = library(tmp_path / "libsox_io.so", "int s;", tree / "torch/lib/libc10.so", library(tmp_path / "libsox.so"))
    extension = vision(REPORT, files={"torchvision/libsox_io.so": sox.read_bytes()})
    assert audit(extension, torch)["checks"] == {("extension", "warning")}
    assert audit(vision(REPORT, needs=[library(tmp_path / "libgone.so")]), torch)["checks"] == ERROR


def test_a_bundled_torch_a_requirement_and_a_python_that_do_not_fit(tree, torch, vision, audit):
    copy = {"torchvision.libs/libc10-0a1b2c3d.so": (tree / "torch/lib/libc10.so").read_bytes()}
    for options in ({"files": copy}, {"requires": ["torch==2.5.1"]}, {"python": "cp312"}):
        assert audit(vision(REPORT, **options), torch)["checks"] == ERROR


def test_each_extension_has_its_own_gpu_answer(tree, torch, vision, kiln, tmp_path):
    artifacts.kernels(tree / "torch/lib/libtorch_cuda.so", "sm_80", "sm_90")
    kernels = artifacts.holding(tmp_path / "ops.so", ".nv_fatbin", artifacts.fat_binaries(1, ["8.0"])).read_bytes()
    extension = vision(REPORT, files={"torchvision/ops.so": kernels}, requires=["torch==2.6.0"])
    site = install(tmp_path / "site", wheel(tree, cuda="12.6"), extension)
    assert [line.strip() for line in kiln("audit", site, "--gpu=h100", status=1).out.splitlines()[:10]] == [
        "Do the extensions load?",
        "YES: torchvision 0.20.1 fits torch 2.6.0",
        "",
        "Does it run on GPUs of capability 9.0 (H100)?",
        "YES: torch 2.6.0: it runs as machine code, with driver 525 or later",
        "NO: torchvision 0.20.1: there is machine code for 8.0, and PTX for nothing",
        "",
        "What to do",
        "step 1: The index that torch came from has a torchvision that fits it. "
        "torchvision goes from 0.20.1 to 0.21.0.",
        "pip install torch===2.6.0 torchvision===0.21.0",
    ]
    assert "was not compared with a torch" in kiln("audit", extension, "--gpu=a100").out


def test_macos(tmp_path, audit):
    tree, platform = artifacts.macos(tmp_path / "tree"), "macosx_14_0_arm64"
    newer = artifacts.dylib(tmp_path / "newer/libc10.dylib", code=defining(REPORT, NEWER))
    artifacts.dylib(tree / "torch/lib/libc10.dylib", code=defining(REPORT))
    for symbol, expected in ((REPORT, set()), (NEWER, ERROR)):
        module = artifacts.dylib(tmp_path / "_C.so", newer, "-undefined", "dynamic_lookup", code=calling(symbol))
        extension = artifacts.pack(tmp_path, {"ext/_C.so": module.read_bytes()}, "ext-1.0", platform)
        assert audit(extension, wheel(tree, platform))["checks"] == expected
        assert audit(install(tmp_path / symbol, wheel(tree, platform), extension))["checks"] == expected


def test_windows(tmp_path, audit):
    def declared(how, name):
        return f'__declspec({how}) void {name}(void) __asm__("?{name}@c10@@YAXXZ");'

    def exported(*names):
        return "".join(declared("dllexport", name) + defining(name) for name in names)

    tree = artifacts.windows(tmp_path / "tree")
    newer = artifacts.dll(tmp_path / "newer/c10.dll", code=exported("report", "newer"))
    artifacts.dll(tree / "torch/lib/c10.dll", code=exported("report"))
    for name, expected in (("report", set()), ("newer", ERROR)):
        code = f"{declared('dllimport', name)} __declspec(dllexport) void use(void) {{ {name}(); }}"
        module = artifacts.dll(tmp_path / "_C.pyd", newer, code=code)
        extension = artifacts.pack(tmp_path, {"ext/_C.pyd": module.read_bytes()}, "ext-1.0", "win_amd64")
        assert audit(extension, wheel(tree, "win_amd64"))["checks"] == expected
        assert audit(install(tmp_path / name, wheel(tree, "win_amd64"), extension))["checks"] == expected


def test_nvidias_libraries_in_an_environment(tree, audit, tmp_path):
    name, folder = "libcudart.so.12", "nvidia/cuda_runtime/lib"
    fresh = library(tmp_path / name, defining("cudaNewCall"))
    relink(tree, "libc10.so", fresh, code=calling("cudaNewCall"), search=f"{ORIGIN}/../../{folder}")
    runtime = artifacts.pack(tmp_path, {f"{folder}/{name}": fresh.read_bytes()}, "nvidia_cuda_runtime_cu12-12.6.77")
    site = install(tmp_path / "site", wheel(tree, requires=["nvidia-cuda-runtime-cu12==12.6.77"]), runtime)
    assert audit(site)["checks"] == set()
    library(site / folder / name)
    assert "is too old, having no cudaNewCall" in audit(site)["findings"][0]["message"]
