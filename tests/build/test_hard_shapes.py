"""What makes upstream's tree hard: generators built in the tree, downloads, nested submodules, and setup.py."""

import json
import shutil
import sys

import pytest
from support import miniature, tools
from support.files import append
from support.running import run_program

pytestmark = [pytest.mark.linux, pytest.mark.network]
CONFIGURE = ("build", "linux-cpu", "--stop-after=configure")
WORKS = "import torch; print(torch.call('onnx_ir_version', 0), torch.call('digits', 1234), torch.__version__)"
OWN_GENERATOR = """
add_custom_command(OUTPUT own.h COMMAND $<TARGET_FILE:protoc> own.h)
add_custom_target(own ALL DEPENDS own.h)
"""


@pytest.fixture
def tree(tmp_path):
    return shutil.copytree(miniature.MINIATURE, tmp_path / "tree")


def test_each_generated_file_can_be_asked_for_alone_in_a_fresh_folder(project, tree, tmp_path):
    root, generated = tmp_path / "with space", ("third_party/onnx/onnx.pb.h", "aten/src/ATen/RegisterCPU.cpp")

    def make_alone(*names):
        env = {"CCACHE_DISABLE": "1", "PATH": "/usr/bin:/bin"}
        for name in names:
            for words in (["-t", "clean"], ["-j8", name]):
                run_program([tools.ninja(), *words], cwd=root / "build", env=env)
            assert (root / "build" / name).is_file()

    assert "order of generators" not in project.torchkiln(*CONFIGURE, "--source", tree, "--build-dir", root).stderr
    make_alone(*generated)

    append(tree / "CMakeLists.txt", OWN_GENERATOR)
    said = project.torchkiln(*CONFIGURE, "--source", tree, "--build-dir", root).stderr
    assert "order of generators to CMake: own.h is made with third_party/protobuf/protoc" in said
    assert "if the compile stops there" not in said
    make_alone("own.h")


def test_a_download_while_configuring_is_refused_before_it_connects(project, tree):
    append(tree / "CMakeLists.txt", "execute_process(COMMAND git ls-remote http://127.0.0.1:9/nccl.git)\n")
    said = project.torchkiln(*CONFIGURE, "--source", tree, status=1).stderr
    assert "tries to download" in said
    assert "transport 'http' not allowed" in said


def test_setup_py_only_packages_and_gives_the_same_files(project, tree, tmp_path, cpu):

    def files(wheel):
        listed = run_program([sys.executable, "-m", "zipfile", "--list", wheel]).stdout.splitlines()[1:]
        return {name for line in listed if (name := line.split()[0]).startswith("torch/")}

    miniature.give_setuptools_shape(tree)
    project.torchkiln("build", "linux-cpu", "--source", tree, "--set=USE_OBSERVERS=ON")
    (wheel,) = project.wheels("linux-cpu")
    assert files(wheel) == files(*cpu.wheels("linux-cpu"))
    assert json.loads(project.torchkiln("audit", "--strict", "--format=json").stdout)["artifacts"][0]["passed"]
    python = miniature.install(wheel, tmp_path / "venv")
    assert run_program([python, "-I", "-c", f"{WORKS}; torch.call('observe', 1)"]).stdout == "10.0 4.0 2.7.0+cpu\n"
    assert (
        "Nothing has changed"
        in project.torchkiln("build", "linux-cpu", "--source", tree, "--set=USE_OBSERVERS=ON").stderr
    )
