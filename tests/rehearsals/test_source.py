import sys

import pytest
from support import miniature, tools
from support.running import run_program


@pytest.mark.slow
@pytest.mark.linux
def test_the_real_tree_configures_from_submodules_and_onnx_waits_for_protoc(tmp_path):
    options = ("--stop-after=configure", f"--build-dir={tmp_path / 'work'}", f"--out={tmp_path / 'out'}")
    said = miniature.Project(miniature.REPOSITORY).run(sys.executable, "-m", "rehearsals", "source", *options).stderr
    assert "Every generated file waits for its generator" in said
    assert "order of generators" not in said
    inputs = [tools.ninja(), "-C", tmp_path / "work/build", "-t", "inputs"]
    header = "third_party/onnx/onnx/onnx_onnx_torch-ml.pb.h"
    assert "bin/protoc" in run_program([*inputs, header]).stdout
    assert "microkernels-all" not in run_program([*inputs, "all"]).stdout
