"""``--base``: the CPU libraries of a finished wheel are kept, and the rest is compiled."""

import json
import shutil
import zipfile

import pytest
from support import indexes, miniature, stand_ins, tools
from support.editing import edited
from support.running import run_program

pytestmark = pytest.mark.linux
P40 = ("build", "linux-cuda", "--profile=quick", "--arch=p40")
DESCRIBE = """
import json, torch
print(json.dumps([torch.version.cuda, torch.cuda.get_arch_list(), torch._C._cupti_version(), torch.__config__.show()]))
"""


@pytest.fixture
def cpu_wheel(cpu):
    return cpu.wheels("linux-cpu")[0]


@pytest.fixture
def cuda_wheel(tmp_path_factory):
    return miniature.built(tmp_path_factory, "linux-cuda").wheels("linux-cuda")[0]


def member(wheel, ending):
    with zipfile.ZipFile(wheel) as archive:
        return archive.read(next(name for name in archive.namelist() if name.endswith(ending)))


def compiled(project, target="linux-cuda"):
    """The CMake targets that have an object with code in it."""
    objects = project.path.with_name("builds").glob(f"{target}-*/build/**/CMakeFiles/*.dir/**/*.o")
    return {part[:-4] for path in objects if path.stat().st_size for part in path.parts if part.endswith(".dir")}


def described(project, tmp_path):
    python = miniature.install(*project.wheels("linux-cuda"), tmp_path / "venv")
    return json.loads(run_program([python, "-I", "-c", DESCRIBE]).stdout)


def add_patch(project, path, line):
    """Put a patch into the series that adds a first line to a file."""
    old = (miniature.MINIATURE / path).read_text().splitlines(keepends=True)[:1]
    diff = f"--- a/{path}\n+++ b/{path}\n@@ -1,1 +1,2 @@\n+{line}\n {old[0]}"
    (project.path / miniature.SERIES).with_name("own.patch").write_text(f"Add a line\n\n{diff}")
    (project.path / miniature.SERIES).write_text("own.patch\n")


def as_upstream_repairs_it(wheel):
    """Its OpenMP runtime has a hash in its name, and lies outside the package. It has no SBOM."""
    hashed = "libgomp-0123abcd.so.1"
    (wheel.root / "torch.libs").mkdir()
    (wheel.lib / "libgomp.so.1").rename(wheel.root / "torch.libs" / hashed)
    shutil.rmtree(wheel.dist_info / "sboms")
    run_program([tools.patchelf(), "--set-soname", hashed, wheel.root / "torch.libs" / hashed])
    for path in wheel.torch.rglob("*.so"):
        run_program([tools.patchelf(), "--replace-needed", "libgomp.so.1", hashed, path])


def test_a_cpu_wheel_gets_a_gpu(project, cpu_wheel, tmp_path):
    base = edited(cpu_wheel, tmp_path / "base", as_upstream_repairs_it)
    project.torchkiln(*P40, "--base", base)
    (wheel,), record = project.wheels("linux-cuda"), project.record("linux-cuda")

    assert {"torch_cuda", "torch_python"} <= compiled(project)
    assert not {"torch_cpu", "c10", "onnx"} & compiled(project)
    assert (record.base.name, set(record.base.kept)) == (base.name, {"libtorch_cpu.so", "libc10.so"})
    assert "CUPTI" in [one.feature for one in record.differs_from_official]
    project.torchkiln("audit", wheel, "--strict", "--gpu=p40")
    with zipfile.ZipFile(wheel) as archive:
        assert [name for name in archive.namelist() if "lib/libgomp" in name] == ["torch/lib/libgomp.so.1"]
        assert any("/licenses/base/" in name for name in archive.namelist())
    (listed,) = (one for one in json.loads(member(wheel, ".cdx.json"))["components"] if one["name"] == base.name)
    assert listed["hashes"][0]["content"] == record.base.sha256
    assert {one["name"] for one in listed["components"]} == set(record.base.kept)

    cuda, archs, cupti, text = described(project, tmp_path)
    assert (cuda, archs, cupti) == ("12.6", ["sm_61"], 0)
    assert "USE_CUDA=ON, CUDA_VERSION=12.6" in text
    assert "USE_CUDA=OFF" not in text
    assert base.name in text
    assert "Nothing has changed" in project.torchkiln(*P40, "--base", base).stderr


def test_a_cuda_wheel_keeps_its_profiler_and_its_bindings_unless_a_patch_reaches_them(project, cuda_wheel, tmp_path):
    add_patch(project, "aten/src/ATen/native/cuda/Fill.cu", "// for this GPU")
    project.torchkiln(*P40, "--base", cuda_wheel)
    assert "libtorch_python.so" in project.record("linux-cuda").base.kept
    assert not {"torch_cpu", "torch_python"} & compiled(project)
    project.torchkiln("audit", "--strict", "--gpu=p40")
    cuda, archs, cupti, _ = described(project, tmp_path)
    assert (cuda, archs, cupti > 0) == ("12.6", ["sm_61"], True)

    add_patch(project, "torch/csrc/Module.cpp", 'extern const char* const mark = "a patch to the bindings";')
    project.torchkiln(*P40, "--base", cuda_wheel)
    assert "libtorch_python.so" not in project.record("linux-cuda").base.kept
    assert b"a patch to the bindings" in member(*project.wheels("linux-cuda"), "libtorch_python.so")


@pytest.mark.parametrize(
    ("path", "line"),
    [
        ("c10/Export.h", "// a header"),
        pytest.param("aten/src/ATen/native/Abs.cpp", "// a source", marks=pytest.mark.slow),
        pytest.param("tools/generate.py", "# a generator", marks=pytest.mark.slow),
        pytest.param("cmake/Options.cmake", "# a file of CMake", marks=pytest.mark.slow),
        pytest.param("third_party/onnx/version.c", "// of a static library", marks=pytest.mark.slow),
    ],
)
def test_a_patch_to_a_kept_library_is_refused(project, cpu_wheel, path, line):
    add_patch(project, path, line)
    said = project.torchkiln(*P40, "--base", cpu_wheel, status=2).stderr
    assert f"the patch own.patch changes {path}" in said
    assert "torch_cuda" not in compiled(project)


def test_a_base_of_another_source_is_refused(project, cpu_wheel, tmp_path):
    def refusal(base):
        return project.torchkiln(*P40, "--base", base, status=2).stderr

    def with_another_header(wheel):
        (wheel.torch / "include/c10/Text.h").write_text("#pragma once\n")

    assert "differs in c10/Text.h" in refusal(edited(cpu_wheel, tmp_path / "base", with_another_header))
    (project.tree / "aten/src/ATen/native/Abs.cpp").write_text("int changed;\n")
    assert "changes that are in no patch" in refusal(cpu_wheel)
    miniature.git(project.tree, "commit", "--all", "--message=Change an operator")
    said = project.torchkiln(*P40, "--base", cpu_wheel, "--source", project.tree, status=2).stderr
    assert f"--ref {miniature.git(project.tree, 'rev-parse', 'HEAD~').strip()}" in said


def test_what_the_base_settles_cannot_be_asked_for(kiln, cpu_wheel, cuda_wheel):
    def refusal(*words):
        return kiln("build", "linux-cuda", "--release=2.7.0", "--dry-run", *words, status=2).err

    assert "which has no CUPTI" in refusal("--base", cpu_wheel, "--cupti=shared")
    assert "which has USE_MKLDNN=ON" in refusal("--base", cpu_wheel, "--set=USE_MKLDNN=OFF")
    assert "does not say that it has USE_OBSERVERS=ON" in refusal("--base", cpu_wheel, "--set=USE_OBSERVERS=ON")
    assert "without MKL" in refusal("--base", cpu_wheel, "--set=BLAS=MKL")
    assert "built for every processor" in refusal("--base", cpu_wheel, "--cpu=x86-64-v3")
    assert "--release 2.7.0" in refusal("--base", cpu_wheel, "--release=2.8")
    assert "--profile quick" in refusal("--base", cuda_wheel)
    assert "which 12.4 cannot stand in for" in refusal("--base", cuda_wheel, "--profile=quick", "--cuda=12.4")
    assert "Did you mean official?" in refusal("--base=offical")


@pytest.mark.slow
def test_an_official_base_is_locked_and_serves_offline(project, cuda_wheel, tmp_path):
    words = (*P40[1:], "--base=official")
    served, env = stand_ins.official(cuda_wheel, project, tmp_path)
    digest = indexes.sha256(served.read_bytes())
    project.torchkiln("lock", *words, env=env)
    locked = json.loads((project.path / "torchkiln.lock").read_text())["targets"]["linux-cuda"]
    assert locked["base"] == {"name": served.name, "sha256": digest}
    project.torchkiln("fetch", *words, "--locked")

    project.torchkiln("build", *words, "--locked", "--offline")
    assert project.record("linux-cuda").base.sha256 == digest
    assert "its base is" in project.torchkiln("build", *words[:-1], "--locked", status=2).stderr


@pytest.mark.slow
@pytest.mark.parametrize(("release", "target"), [("2.13", "linux-cuda"), ("2.14", "linux-aarch64-cuda")])
def test_a_tree_with_no_commit_in_each_way_of_packaging(project, tmp_path, release, target):
    tree = miniature.give_shape(tmp_path / "tree", release)
    words = ("build", target, f"--source={tree}", "--profile=quick", "--cuda=12.6")
    project.torchkiln(*words, "--arch=9.0", "--out", tmp_path / "base", "--build-dir", tmp_path / "first")
    (base,) = (tmp_path / "base").glob("*.whl")

    project.torchkiln(*words, "--arch=8.6", "--base", base)
    assert "torch_cpu" not in compiled(project, target)
    project.torchkiln("audit", "--strict", "--gpu=8.6")

    (tree / "aten/src/ATen/native/Abs.cpp").write_text("int changed;\n")
    assert "nothing shows" in project.torchkiln(*words, "--arch=8.6", "--base", base, status=2).stderr
