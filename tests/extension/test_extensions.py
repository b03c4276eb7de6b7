import json
import re
import shutil
import sys
import zipfile
from pathlib import Path

import pytest
from packaging.metadata import Metadata
from support import artifacts, miniature
from support import small_wheels as small

from torchkiln import api
from torchkiln.build import backends
from torchkiln.build.extension import planned, source
from torchkiln.cache import venvs
from torchkiln.core import files, process
from torchkiln.core.shell import Shell
from torchkiln.inspect.binaries import read_binary
from torchkiln.model import record

pytestmark = [pytest.mark.linux, pytest.mark.network]

# It reads the variables that torch.utils.cpp_extension and torchvision read, and has their quiet fallback.
SETUP = """
import os, subprocess, torch
from setuptools import Extension, setup

home, objects, libraries, folders = torch.__path__[0], [], ["torch_cpu"], []
if os.environ.get("FORCE_CUDA") == "1" and not os.environ.get("FALL_BACK"):
    cuda, codes = os.environ["CUDA_HOME"], []
    assert os.path.isfile(f"{cuda}/include/cuda_runtime.h")
    for arch in os.environ["TORCH_CUDA_ARCH_LIST"].replace(".", "").split(";"):
        number = arch.removesuffix("+PTX")
        kinds = ["sm", "compute"] if "+" in arch else ["sm"]
        codes += [f"-gencode=arch=compute_{number},code={kind}_{number}" for kind in kinds]
    nvcc = [f"{cuda}/bin/nvcc", "-ccbin", os.environ["CC"], "-Xcompiler=-fPIC"]
    subprocess.run([*nvcc, "-c", "kernel.cu", *codes], check=True)
    objects, libraries, folders = ["kernel.o"], [*libraries, "cudart"], [f"{cuda}/lib64"]
module = Extension(
    "tinyext._C", ["module.cpp"], include_dirs=[f"{home}/include"], library_dirs=[f"{home}/lib", *folders],
    libraries=libraries, extra_objects=objects,
)
setup(name="tinyext", version="1.0", packages=["tinyext"], install_requires=["torch>=2"], ext_modules=[module])
"""
MODULE = """
#include <ATen/Registry.h>
#include <Python.h>
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "tinyext._C"};
PyMODINIT_FUNC PyInit__C() {
  PyObject* module = PyModule_Create(&definition);
  PyModule_AddIntConstant(module, "answer", at::find_operator("abs")->run(-42));
  PyModule_AddStringConstant(module, "compiler", __VERSION__);
  return module;
}
"""
TINY = {
    "setup.py": SETUP,
    "module.cpp": MODULE,
    "kernel.cu": "__global__ void fill(float* x) { *x = 1; }\n",
    "tinyext/__init__.py": "import torch\nfrom tinyext._C import answer, compiler\n",
}


def torch_here(tmp_path_factory, tmp_path, target):
    shutil.copytree(miniature.built(tmp_path_factory, target).path / "dist", tmp_path / "dist")
    small.write(tmp_path / "tiny", TINY)
    return next(Path(tmp_path, "dist", target).glob("torch-*.whl"))


@pytest.fixture
def torch(tmp_path_factory, tmp_path):
    return torch_here(tmp_path_factory, tmp_path, "linux-cpu")


def test_a_folder_is_built_with_torchs_compiler_and_installs_from_its_index(kiln, torch, tmp_path):
    ctx = api.load()
    wheel = Path(kiln("extension", "tiny", "--torch", torch).out.strip())
    assert (wheel.parent, wheel.name.split("-")[1]) == (torch.parent, "1.0+cpu")
    built = record.read(torch.with_name(record.FILE_NAME))
    assert [one.file for one in built.extensions] == [wheel.name]
    with zipfile.ZipFile(wheel) as archive:
        metadata = Metadata.from_email(archive.read("tinyext-1.0+cpu.dist-info/METADATA"), validate=True)
        assert "libgcc.a" in archive.read("tinyext-1.0+cpu.dist-info/sboms/tinyext.cdx.json").decode()
    assert list(map(str, metadata.requires_dist)) == ["torch==2.7.0+cpu"]
    assert {path.name for path in (tmp_path / "tiny").iterdir()} == {name.partition("/")[0] for name in TINY}

    index = Path(json.loads(kiln("index", "--format=json").out)["indexes"]["cpu"]).resolve().as_uri()
    python = venvs.create(ctx, tmp_path / "venv", sys.executable)
    venvs.install(ctx, python, ["--no-config", "--index", index, "tinyext"])
    said = process.run(ctx, [python, "-I", "-c", "import tinyext; print(tinyext.answer, tinyext.compiler)"]).stdout
    assert said.split() == ["42", built.toolchain["gxx_impl_linux-64"]]

    good = wheel.read_bytes()
    small.write(tmp_path / "tiny", {"tinyext/__init__.py": "raise ImportError('no such codec')"})
    assert "no such codec" in kiln("extension", "tiny", "--torch", torch, status=1).err
    assert wheel.read_bytes() == good


def test_a_cuda_extension_has_torchs_architectures_and_may_not_fall_back(kiln, tmp_path_factory, tmp_path):
    torch = torch_here(tmp_path_factory, tmp_path, "linux-cuda")
    refused = kiln("extension", "tiny", "--torch", torch, "--set", "FALL_BACK=1", status=1)
    assert "built without FORCE_CUDA" in refused.err
    torch.with_name(record.FILE_NAME).unlink()  # As someone else's wheel, it is known by its binaries alone.
    wheel = Path(kiln("extension", "tiny", "--torch", torch).out.strip())
    assert wheel.parent == Path("dist/extensions")
    (code,) = read_binary(next(small.unpack(wheel, tmp_path / "site").rglob("*.so"))).gpu_code
    assert [list(map(str, archs)) for archs in (code.sass, code.ptx)] == [["9.0"], ["9.0"]]


def test_with_clones_the_releases_tag_and_holds_it_to_its_options(tmp_path_factory, tmp_path):
    remote, project = tmp_path / "audio", miniature.built(tmp_path_factory)
    setup = "from setuptools import setup\nsetup(name='torchaudio', package_dir={'': 'src'}, packages=['torchaudio'])"
    small.write(remote, {"setup.py": setup, "version.txt": "2.7.0a0", "src/torchaudio/__init__.py": "", "rir.cpp": ""})
    for command in (["init", "--quiet"], ["add", "."], ["commit", "--quiet", "--message=All"], ["tag", "v2.7.0"]):
        miniature.git(remote, *command)
    words = ("build", "linux-cpu", "--with", "torchaudio", "--out", tmp_path / "out")
    refused = project.torchkiln(*words, env={"TORCHKILN_TORCHAUDIO_REMOTE": str(remote)}, status=1)
    assert "torchaudio was built without BUILD_RIR, USE_OPENMP" in refused.stderr
    assert [path.name.partition("-")[0] for path in (tmp_path / "out").glob("*.whl")] == ["torch"]


def test_with_delivers_and_records_what_it_built(kiln, tmp_path_factory, tmp_path, monkeypatch):
    project = miniature.built(tmp_path_factory)
    small.write(tmp_path / "tiny", TINY)
    # The probe of a known extension needs real tensors, which the miniature lacks.
    tiny = source.obtain(api.load(), source.wanted(Shell.here(), str(tmp_path / "tiny"), "auto", ""))
    monkeypatch.setattr(planned, "sources", lambda *_: [tiny])
    monkeypatch.setenv("TORCHKILN_BUILDS", str(project.path.with_name("builds")))
    monkeypatch.chdir(project.path)
    done = kiln("build", "linux-cpu", "--with", "torchaudio", "--out", tmp_path / "out", "--format=json")
    (listed,) = json.loads(done.out)["extensions"]
    assert listed["file"].startswith("tinyext-1.0+cpu-")
    assert files.sha256(tmp_path / "out" / listed["file"]) == listed["sha256"]


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (["torchvisoin"], "torchvision"),
        (["dist"], "has no setup.py or pyproject.toml"),
        (["torchvision", "--source", "tiny"], "is not torchvision's source"),
        (["torchvision", "--source", "mirror"], "this torch needs 0.22.0"),
        (["tiny", "--source", "mirror"], "Leave --source out"),
        (["tiny", "--set", "FORCE_CUDA=ON"], "this torch has no CUDA"),
        (["tiny", "--set", "CXX=clang++"], "follows the torch wheel"),
    ],
)
def test_what_cannot_be_built_is_refused(kiln, torch, words, expected):
    assert expected in kiln("extension", *words, "--torch", torch, status=2).err


def test_another_compiler_than_torchs_is_refused(kiln, torch):
    path = torch.with_name(record.FILE_NAME)
    described = json.loads(path.read_text())
    described["toolchain"]["gxx_impl_linux-64"] = "9.5.0"
    path.write_text(json.dumps(described))
    assert "built with gxx_impl_linux-64 9.5.0" in kiln("extension", "tiny", "--torch", torch, status=1).err


@pytest.mark.parametrize(("library", "kind"), [("libtorch_hip.so", "ROCm"), ("libtorch_xpu.so", "XPU")])
def test_a_torch_for_another_gpu_is_not_taken_for_a_cpu_one(kiln, tmp_path, library, kind):
    tree = artifacts.linux(tmp_path / "tree")
    artifacts.relink(tree, library)
    assert f"asks for {kind}" in kiln("extension", "torchvision", "--torch", artifacts.wheel(tree), status=2).err


def test_a_token_is_in_no_log_and_no_wheel(torch, tmp_path):
    token, ctx = "MadeUpForAnExtension", api.load(tmp_path)
    leak = "import os\nprint('using', os.environ['HF_TOKEN'])\nopen('tinyext/key.py', 'w').write(repr(os.environ))\n"
    small.write(tmp_path / "tiny", {"setup.py": leak + SETUP})
    with pytest.raises(api.KilnError, match=r"the secret in HF_TOKEN into tinyext/key\.py"):
        api.extension(ctx, "tiny", torch, options={"HF_TOKEN": token})
    assert "using ***" in (torch.parent / "logs/tiny.log").read_text()
    assert not list(torch.parent.glob("tinyext*"))


def test_a_header_outside_the_folder_is_an_input(kiln, torch, tmp_path, monkeypatch):
    # As under Debian's Python, whose own header is found through CPATH too.
    monkeypatch.setattr(backends, "header_env", lambda *_: {"CPATH": str(tmp_path / "first")})
    monkeypatch.setenv("CPATH", str(tmp_path / "site"))
    module = "#include <tuning.h>\n" + MODULE.replace("__VERSION__", "TUNING")
    passing = '[targets.linux-cpu]\ntoolchain = { variables = ["CPATH"] }'
    small.write(tmp_path, {"tiny/module.cpp": module, "first/other.h": "", "torchkiln.toml": passing})

    def build():
        said = kiln("extension", "tiny", "--torch", torch)
        with zipfile.ZipFile(said.out.strip()) as archive:
            code = b"".join(map(archive.read, archive.namelist()))
        return re.search(rb"tuned for (\w+)", code)[1], "Nothing has changed" in said.err

    small.write(tmp_path, {"site/tuning.h": '#define TUNING "tuned for speed"'})
    assert [build(), build()] == [(b"speed", False), (b"speed", True)]
    small.write(tmp_path, {"first/tuning.h": '#define TUNING "tuned for size"'})
    assert build() == (b"size", False)
