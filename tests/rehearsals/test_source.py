import sys

import pytest
from support import miniature
from support.running import run_program

from torchkiln.build.ninja import Ninja
from torchkiln.core.shell import Shell


@pytest.mark.slow
@pytest.mark.linux
def test_the_real_tree_configures_from_submodules_and_onnx_waits_for_protoc(tmp_path):
    shell = Shell.here()
    options = ("--stop-after=configure", f"--build-dir={tmp_path / 'work'}", f"--out={tmp_path / 'out'}")
    said = miniature.Project(miniature.REPOSITORY).run(sys.executable, "-m", "rehearsals", "source", *options).stderr
    assert "Every generated file waits for its generator" in said
    assert "order of generators" not in said
    ninja = Ninja.of(shell, tmp_path / "work/build", {})
    header = "third_party/onnx/onnx/onnx_onnx_torch-ml.pb.h"
    assert "bin/protoc" in run_program([ninja.program, "-t", "inputs", header], cwd=ninja.build).stdout
    assert not [name for name in ninja.inputs() if "microkernels-all" in name]
