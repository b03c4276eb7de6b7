import json
import sys
from pathlib import Path

import pytest
from support import miniature

ROOT = Path(__file__).parents[2]


@pytest.mark.linux
@pytest.mark.slow
def test_upstreams_side_has_the_objects_that_a_base_spares(project, tmp_path_factory):
    (base,) = miniature.built(tmp_path_factory, "linux-cpu").wheels("linux-cpu")
    options = ("--profile=quick", "--base", base, "--objects=4", "--format=json")
    done = project.run(sys.executable, "-m", "benchmarks", "base", *options, env={"PYTHONPATH": f"{ROOT}:{ROOT}/src"})
    report = json.loads(done.stdout)

    spared = {row["object"] for row in report["sample"] if not row["batched"]}
    shared = {row["object"] for row in report["sample"] if row["batched"]}
    assert spared and shared and report["arch"] == ["6.1"]
    assert not any(name.endswith(".cu.o") for name in spared)
