import json
import zipfile
from pathlib import Path

import pytest
from packaging.metadata import Metadata
from support import artifacts, binaries, miniature, records, venvs
from support import small_wheels as small
from support.files import write
from support.running import run_program
from support.tiny_extension import SETUP, TINY, torch_here

from torchkiln import api

pytestmark = [pytest.mark.linux, pytest.mark.network]


@pytest.fixture
def torch(tmp_path_factory, tmp_path):
    return torch_here(tmp_path_factory, tmp_path, "linux-cpu")


def test_a_folder_is_built_with_torchs_compiler_and_installs_from_its_index(kiln, torch, tmp_path):
    wheel = Path(kiln("extension", "tiny", "--torch", torch).out.strip())
    assert (wheel.parent, wheel.name.split("-")[1]) == (torch.parent, "1.0+cpu")
    built = records.read(torch.parent)
    assert [one.file for one in built.extensions] == [wheel.name]
    with zipfile.ZipFile(wheel) as archive:
        metadata = Metadata.from_email(archive.read("tinyext-1.0+cpu.dist-info/METADATA"), validate=True)
        assert "libgcc.a" in archive.read("tinyext-1.0+cpu.dist-info/sboms/tinyext.cdx.json").decode()
    assert list(map(str, metadata.requires_dist)) == ["torch==2.7.0+cpu"]
    assert {path.name for path in (tmp_path / "tiny").iterdir()} == {name.partition("/")[0] for name in TINY}

    index = Path(json.loads(kiln("index", "--format=json").out)["indexes"]["cpu"]).resolve().as_uri()
    python = venvs.create(tmp_path / "venv", "--no-config", "--index", index, "tinyext")
    said = run_program([python, "-I", "-c", "import tinyext; print(tinyext.answer, tinyext.compiler)"]).stdout
    assert said.split() == ["42", built.toolchain["gxx_impl_linux-64"]]

    good = wheel.read_bytes()
    write(tmp_path / "tiny", {"tinyext/__init__.py": "raise ImportError('no such codec')"})
    assert "no such codec" in kiln("extension", "tiny", "--torch", torch, status=1).err
    assert wheel.read_bytes() == good


def test_a_cuda_extension_has_torchs_architectures_and_may_not_fall_back(kiln, tmp_path_factory, tmp_path):
    torch = torch_here(tmp_path_factory, tmp_path, "linux-cuda")
    refused = kiln("extension", "tiny", "--torch", torch, "--set", "FALL_BACK=1", status=1)
    assert "built without FORCE_CUDA" in refused.err
    torch.with_name(records.FILE_NAME).unlink()  # As someone else's wheel, it is known by its binaries alone.
    wheel = Path(kiln("extension", "tiny", "--torch", torch).out.strip())
    assert wheel.parent == Path("dist/extensions")
    code = binaries.gpu_code(next(small.unpack(wheel, tmp_path / "site").rglob("*.so")))
    assert code == {"sass": {"9.0": 1}, "ptx": {"9.0": 1}}


def test_with_clones_the_releases_tag_and_holds_it_to_its_options(tmp_path_factory, tmp_path):
    remote, project = tmp_path / "audio", miniature.built(tmp_path_factory)
    setup = "from setuptools import setup\nsetup(name='torchaudio', package_dir={'': 'src'}, packages=['torchaudio'])"
    write(remote, {"setup.py": setup, "version.txt": "2.7.0a0", "src/torchaudio/__init__.py": "", "rir.cpp": ""})
    for command in (["init", "--quiet"], ["add", "."], ["commit", "--quiet", "--message=All"], ["tag", "v2.7.0"]):
        miniature.git(remote, *command)
    words = ("build", "linux-cpu", "--with", "torchaudio", "--out", tmp_path / "out")
    refused = project.torchkiln(*words, env={"TORCHKILN_TORCHAUDIO_REMOTE": str(remote)}, status=1)
    assert "torchaudio was built without BUILD_RIR, USE_OPENMP" in refused.stderr
    assert [path.name.partition("-")[0] for path in (tmp_path / "out").glob("*.whl")] == ["torch"]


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
    path = torch.with_name(records.FILE_NAME)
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
    write(tmp_path / "tiny", {"setup.py": leak + SETUP})
    with pytest.raises(api.KilnError, match=r"the secret in HF_TOKEN into tinyext/key\.py"):
        api.extension(ctx, "tiny", torch, options={"HF_TOKEN": token})
    assert "using ***" in (torch.parent / "logs/tiny.log").read_text()
    assert not list(torch.parent.glob("tinyext*"))
