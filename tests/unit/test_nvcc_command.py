import sys

import pytest
from support import tools
from support.running import run_program

from torchkiln.core import process
from torchkiln.devices.cuda.scripts import nvcc_step
from torchkiln.devices.cuda.scripts.nvcc_command import held_to

OURS = ["-gencode=arch=compute_86,code=sm_86"]


@pytest.mark.parametrize(
    "theirs",
    [
        "",
        "-arch=native",
        "-arch sm_70 -code sm_70",
        "--gpu-architecture=compute_80 -t4",
        "--generate-code=arch=compute_80,code=[compute_80,sm_80] --threads=0",
        "-gencode arch=compute_80,code=sm_80 -gencode arch=compute_90a,code=sm_90a -ccbin g++ --threads 4",
    ],
)
def test_every_spelling_of_an_architecture_gives_way(theirs):
    assert held_to(["-O3", *theirs.split(), "-c", "a.cu"], OURS) == ["-O3", "-c", "a.cu", *OURS]


def test_a_file_for_one_gpus_own_instructions_keeps_them():
    hopper = ["-gencode", "arch=compute_90a,code=sm_90a"]
    assert held_to([*hopper, "-c", "a.cu"], OURS) == ["-c", "a.cu", *hopper]


@pytest.mark.parametrize(
    ("script", "said"), [("echo 'a.cu(1): error: no' >&2; exit 2", "error: no"), ("kill -9 $$", "died due to signal 9")]
)
@pytest.mark.linux
def test_a_step_that_fails_is_reported_and_not_kept(tmp_path, script, said):
    ccache, tool, wrapper = (
        tools.cmake().with_name("ccache"),
        tmp_path / "cicc",
        tmp_path / "wrapper",
    )
    step = process.quote([sys.executable, "-I", "-S", nvcc_step.__file__, ccache, "identity", tool, wrapper])
    (tmp_path / "a.ii").write_text("code")

    def run(body):
        for path, text in ((tool, body), (wrapper, f'exec {step} "$@"')):
            path.write_text(f"#!/bin/sh\n{text}\n")
            path.chmod(0o755)
        (tmp_path / "a.ptx").unlink(missing_ok=True)
        env = {"CCACHE_DIR": str(tmp_path / "cache")}
        return run_program([wrapper, "a.ii", "-o", "a.ptx"], cwd=tmp_path, env=env, check=False)

    failed = run(f"echo half > a.ptx; {script}")
    assert (failed.returncode != 0, said in failed.stderr) == (True, True)
    assert run("echo whole > a.ptx; echo a warning >&2").returncode == 0
    assert (run("exit 1").stderr, (tmp_path / "a.ptx").read_text()) == ("a warning\n", "whole\n")
    (tmp_path / "a.ii").write_text("other code")
    assert run("exit 1").returncode == 1
