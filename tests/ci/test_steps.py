import json
import re
import shutil
import sys

import pytest
from support import miniature
from support.pacing import Pacer
from support.small_wheels import write


def test_the_matrix_follows_the_targets(kiln, tmp_path):
    text = '[targets.mine]\nextends = "linux-cuda"\n[ci.mine]\ngpu_runner = "gpu-box"\ntest_shards = 1\n'
    write(tmp_path, {"torchkiln.toml": text})
    runners = {job["target"]: job["runner"] for job in json.loads(kiln("matrix").out)["include"]}
    assert (len(runners), runners["win-cuda"], runners["mine"]) == (6, "windows-2022", "ubuntu-24.04")
    jobs = json.loads(kiln("matrix", "mine", "linux-cuda", "--stage=test").out)["include"]
    assert [(job["runner"], job["device"]) for job in jobs] == [("gpu-box", "cuda"), *[("ubuntu-24.04", "none")] * 2]
    write(tmp_path, {"torchkiln.toml": text.replace("gpu-box", "$(id)")})
    assert "not a plain name" in kiln("matrix", status=2).err


def test_workflows_only_call_nox_and_pin_actions_by_commit():
    text = "".join(path.read_text() for path in miniature.REPOSITORY.glob(".github/workflows/*.yml"))
    assert {command.split()[0] for command in re.findall(r"run: (.+)", text)} == {"nox"}
    assert all(re.fullmatch(r"\./.+|.+@[0-9a-f]{40}", used) for used in re.findall(r"uses: (\S+)", text))


@pytest.mark.linux
def test_a_release_from_shards_to_assets_with_only_artifacts_between_the_jobs(project, tmp_path):
    project.torchkiln("build", "linux-cpu", "--stop-after=source")
    write(project.tree, {"test/test_sum.py": "import torch\ndef test_sum(): assert torch.call('sum_up_to', 4) == 10\n"})
    pacer = Pacer(tmp_path)
    with (project.path / "torchkiln.toml").open("a") as stream:
        stream.write('[suites.tiny]\nfiles = ["test_sum.py"]\n')
        stream.write(f'[targets.linux-cpu.flags]\nCMAKE_CXX_COMPILER_LAUNCHER = "{pacer.launcher}"\n')
    artifacts, outputs, summary = tmp_path / "artifacts", tmp_path / "outputs", tmp_path / "summary"
    artifacts.mkdir()

    def job(step, status=0, **settings):
        for folder in ("dist", "outbox"):
            shutil.rmtree(project.path / folder, ignore_errors=True)
        shutil.copytree(artifacts, project.path / "dist")
        (project.path / "outbox").mkdir()
        env = {f"KILN_{name.upper()}": value for name, value in {"target": "linux-cpu", **settings}.items()}
        env |= {"GITHUB_OUTPUT": str(outputs), "GITHUB_STEP_SUMMARY": str(summary)}
        done = project.run(sys.executable, "-m", "ci", step, env=env, status=status)
        shutil.copytree(project.path / "outbox", artifacts, dirs_exist_ok=True)
        return done

    with pacer.one_compile():
        job("compile", shard="1/1", time_budget="1s", last_round="false")
    with pacer.one_compile():
        job("compile", shard="1/1", time_budget="1s", status=75)
    job("compile", shard="1/1")
    assert outputs.read_text().split() == ["unfinished=true", "unfinished=false", "unfinished=false"]
    for step in ("link", "audit", "package"):
        job(step)
    assert "results.json" in job("gather", status=2).stderr
    # The miniature has no tensors, so the probes of the first shard fail, and so does the merged result.
    job("test", shard="1/1", suite="tiny", device="none", status=1)
    job("merge", status=1)
    assert "did not pass" in job("gather", status=1).stderr
    merged = artifacts / "linux-cpu/test-merged/results.json"
    merged.write_text(json.dumps(json.loads(merged.read_text()) | {"probes": []}))
    job("gather")
    assets = {path.suffix for path in (project.path / "release").iterdir()}
    assert assets == {".whl", ".zip", ".conda", ".json", ""}
    project.run("sh", "-c", "cd release && sha256sum --check SHA256SUMS")
    assert all(text in summary.read_text() for text in ("continues in the next job", "PASS torch-2.7.0", "1 passed"))
