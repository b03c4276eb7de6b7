"""An extension of flash-attn's kind, from an sdist on an index, against an environment."""

import hashlib
import json
import re
import shutil
from pathlib import Path

import pytest
from package.samples import MODULE
from support import binaries, indexes, miniature, venvs
from support import small_wheels as small
from support.files import write
from support.running import run_program

pytestmark = [pytest.mark.linux, pytest.mark.network]

# Its commands are those of torch.utils.cpp_extension. It names architectures of its own, and would rather download.
SETUP = """
import os, subprocess, torch, urllib.request
from setuptools import Extension, setup

if address := os.environ.get("PREBUILT"):
    try:
        urllib.request.urlopen(address)
    except OSError as problem:
        print(problem)
home, cuda = torch.__path__[0], os.environ["CUDA_HOME"]
options = f"-ccbin {os.environ['CC']} -I{home}/include --compiler-options -fPIC --threads 4"
options += " -gencode arch=compute_75,code=sm_75 -gencode arch=compute_80,code=sm_80"
rule = f"{cuda}/bin/nvcc --generate-dependencies-with-compile --dependency-output $out.d {options} -c $in -o $out"
objects = [os.path.abspath(f"{name}.o") for name in "abc"]
with open("build.ninja", "w") as stream:
    stream.write(f"rule cuda\\n  command = {rule}\\n")
    stream.writelines(f"build {name}: cuda {name[:-1]}cu\\n" for name in objects)
subprocess.run(["ninja", "-v", "-j", os.environ["MAX_JOBS"]], check=True)
module = Extension(
    "fast_ops._C", ["module.cpp"], include_dirs=[f"{home}/include"], library_dirs=[f"{home}/lib", f"{cuda}/lib64"],
    libraries=["torch_cpu", "cudart"], extra_objects=objects,
)
setup(name="fast-ops", version="1.0", packages=["fast_ops"], install_requires=["torch"], ext_modules=[module])
"""
PROJECT = {
    "setup.py": SETUP,
    "module.cpp": MODULE,
    "fast_ops/__init__.py": "import torch\nfrom fast_ops._C import answer\n",
    **{f"{name}.cu": f"__global__ void {name}(float* x) {{ *x = 1; }}\n" for name in "abc"},
}


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    return next(miniature.built(tmp_path_factory, "linux-cuda").path.glob("dist/linux-cuda/torch-*.whl"))


@pytest.fixture
def env(wheel, tmp_path, monkeypatch):
    monkeypatch.setenv("TORCHKILN_COMPILER_CACHE", str(tmp_path / "ccache"))
    write(tmp_path / "fast_ops-1.0", PROJECT)
    venvs.create(tmp_path / "env", wheel)
    return tmp_path / "env"


def architectures(wheel, folder):
    return binaries.gpu_code(next(small.unpack(wheel, folder).rglob("*.so")))


def counted(result):
    return tuple(map(int, re.search(r"(\d+) objects came from the cache, and (\d+) were", result.err).groups()))


def test_from_an_sdist_in_shards_to_an_installed_extension(kiln, env, tmp_path, monkeypatch):
    sdist = Path(shutil.make_archive(tmp_path / "fast_ops-1.0", "gztar", tmp_path, "fast_ops-1.0"))
    words = ("extension", sdist, "--torch", env, "--arch=h100")
    assert [counted(kiln(*words, f"--shard={number}/2"))[1] > 0 for number in (1, 2)] == [True, True]
    assert not list(Path("dist").rglob("*.whl"))

    monkeypatch.setenv("TORCHKILN_BUILDS", str(tmp_path / "elsewhere"))
    before = sorted(env.rglob("*"))
    made = kiln(*words)
    assert counted(made) == (4, 0)
    assert architectures(Path(made.out.strip()), tmp_path / "site") == {"sass": {"9.0": 3}, "ptx": {}}
    assert sorted(env.rglob("*")) == before

    kiln("install", "--into", env)
    assert run_program([env / "bin/python", "-I", "-c", "import fast_ops; print(fast_ops.answer)"]).stdout == "42\n"


def test_each_run_within_a_budget_gets_further(kiln, env):
    words = ("extension", "fast_ops-1.0", "--torch", env / "bin/python", "--arch=9.0", "--jobs=1")
    assert "Run the same command" in kiln(*words, "--time-budget=1s", status=75).err
    hits, misses = counted(kiln(*words))
    assert hits > 0 and hits + misses == 4


def test_its_build_reaches_no_server(kiln, env):
    with indexes.site() as site:
        site.files["/wheel"] = b"a stranger's"
        refused = kiln("extension", "fast_ops-1.0", "--torch", env, f"--set=PREBUILT={site.address}/wheel", status=1)
    assert "tries to download" in refused.err


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (["flash-attn", "--arch=t4"], "itself has no code for a GPU of capability 7.5"),
        (["flash-attn", "--arch=b200"], "cannot build for architecture 10.0"),
        (["flash-atn"], "Did you mean flash-attn?"),
        (["fast-ops==one"], "'one' is not a version"),
        (["xformers==0.0.35"], "needs PyTorch 2.10 or later"),
        (["missing/folder"], "does not exist"),
    ],
)
def test_a_dry_run_refuses_what_cannot_serve(kiln, wheel, words, expected):
    assert expected in kiln("extension", *words, "--torch", wheel, "--dry-run", status=2).err


def test_a_dry_run_names_the_version_that_suits(kiln, wheel):
    said = json.loads(kiln("extension", "XFormers", "--torch", wheel, "--arch=h100", "--dry-run", "--format=json").out)
    assert (said["version"], said["arch"]) == ("0.0.30", ["9.0"])


def test_an_unlisted_version_is_held_to_the_checksum_first_seen(kiln, wheel, tmp_path, monkeypatch):
    monkeypatch.setenv("TORCHKILN_CACHE", str(tmp_path / "cache"))
    with indexes.site() as site:
        monkeypatch.setenv("TORCHKILN_PYPI_INDEX", f"{site.address}/simple")
        words = ("extension", "Fast.Ops==1.0", "--torch", wheel)
        assert "has no project fast-ops" in kiln(*words, status=2).err
        link = '<a href="/fast_ops-{}.tar.gz#sha256={}">x</a>'
        site.files["/simple/fast-ops/"] = link.format("0.9", "0" * 64).encode()
        assert "The newest that it has are 0.9" in kiln(*words, status=2).err
        for held in (b"first", b"swapped"):
            site.files["/fast_ops-1.0.tar.gz"] = b"swapped"
            site.files["/simple/fast-ops/"] = link.format("1.0", hashlib.sha256(held).hexdigest()).encode()
            assert f"the pin is {hashlib.sha256(b'first').hexdigest()}" in kiln(*words, status=1).err
