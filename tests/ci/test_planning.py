import json
import os
import re
import shutil
import sys
from types import SimpleNamespace

import pytest
from support import miniature
from support.files import write

from ci import machine, steps
from torchkiln import api


def rows(output):
    return json.loads(output)["include"]


def test_the_matrix_follows_the_targets(kiln, tmp_path):
    text = '[targets.mine]\nextends = "linux-cuda"\n[ci.mine]\ngpu_runner = "gpu-box"\ntest_shards = 1\n'
    write(tmp_path, {"torchkiln.toml": text})
    runners = {job["target"]: job["runner"] for job in rows(kiln("matrix").out)}
    assert (len(runners), runners["win-cuda"], runners["mine"]) == (6, "windows-2022", "ubuntu-24.04")
    jobs = rows(kiln("matrix", "mine", "linux-cuda", "--stage=test").out)
    assert [(job["runner"], job["device"]) for job in jobs] == [("gpu-box", "cuda"), *[("ubuntu-24.04", "none")] * 2]
    assert {job["suite"] for job in jobs} == {"smoke"}
    write(tmp_path, {"torchkiln.toml": text.replace("gpu-box", "$(id)")})
    assert "not a plain name" in kiln("matrix", status=2).err


def test_workflows_only_call_our_own_entry_points_and_pin_actions_by_commit():
    text = "".join(path.read_text() for path in miniature.REPOSITORY.glob(".github/**/*.yml"))
    commands = re.findall(r"run: (.+)", text)
    assert {command.split()[0] for command in commands} == {"nox", ".ci/run", "python"}
    assert {"nox -s rehearse -- source --stop-after configure", "nox -s rehearse -- workflows"} < set(commands)
    assert not any("${{" in command for command in commands)
    assert all(re.fullmatch(r"\./.+|.+@[0-9a-f]{40}", used) for used in re.findall(r"uses: (\S+)", text))


def test_a_tag_builds_every_python_of_its_release_and_our_tests_run_on_the_oldest_and_newest(step):
    said, outputs = step("plan", choices=None)
    assert said.count("for Python 3.10, 3.11, 3.12, 3.13, 3.14, 3.15\n") == len(rows(outputs["build"])) == 5
    assert [row["python"] for row in rows(outputs["systems"])] == ["3.11", "3.15"] * 4
    assert "Python 3.10, 3.11, 3.12, 3.13, 3.14\n" in step("plan", targets="linux-cpu", choices={"release": "2.9"})[0]


def test_the_inputs_of_a_manual_run_reach_the_build_with_a_named_source(step, monkeypatch):
    inputs = {"targets": "x", "release": " 2.9 ", "cuda": "12.8", "arch": "RTX 5090", "python": "3.12"}
    said = step("plan", targets="linux-cuda, Linux-CPU", choices=inputs)[0]
    assert "linux-cuda: torch 2.9.1+cu128 for Python 3.12\nlinux-cpu: torch 2.9.1+cpu" in said.replace("\n    ", "\n")
    monkeypatch.setenv("KILN_CHOICES", json.dumps(inputs))
    monkeypatch.setenv("KILN_TARGET", "linux-cuda")
    assert {"--release=2.9", "--cuda=12.8", "--arch=RTX 5090", "--source=submodule"} < set(steps.link().commands[0])


@pytest.mark.parametrize("inputs", [{"release": "2.16", "python": "3.9"}, {"arch": "$(id)"}, {"cuda": 12}, "{"])
def test_inputs_that_cannot_be_built_stop_the_first_job(step, inputs):
    said, outputs = step("plan", status=2, targets="linux-cuda", choices=inputs)
    assert ("remedy:" in said, outputs) == (True, {})


def test_the_canary_has_a_sound_plan_for_every_release(step):
    outputs = step("canary")[1]
    releases = [row.release for row in api.releases(api.load())]
    assert [row["release"] for row in rows(outputs["configure"])] == [one for one in releases for _ in "12"]
    built = rows(outputs["build"])
    assert {row["release"] for row in built} == {"2.14.1", releases[-1]}
    assert {"linux-aarch64-cuda", "osx-mps"} < {row["target"] for row in built}
    assert "6.1" in {row.get("arch") for row in built}
    assert "3.10" in {row["python"] for row in built}
    for row in (*rows(outputs["configure"]), *built):
        assert f"torch {row['release']}+" in step("plan", targets=row["target"], choices=row)[0]


@pytest.mark.skipif(sys.platform == "win32", reason="nothing is deleted from Windows runners")
def test_a_job_frees_a_hosted_runner_s_disk_and_never_another_machine_s(step, tmp_path, monkeypatch):
    write(tmp_path, {"bin/sudo": '#!/bin/sh\nshift; exec "$@"\n', "android/sdk": "", "dotnet/sdk": ""})
    (tmp_path / "bin/sudo").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setattr(machine, "UNUSED", [tmp_path / "android", tmp_path / "dotnet"])
    free = {True: 14 * 10**9, False: 70 * 10**9}
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=free[(tmp_path / "android").exists()]))
    job = {"step": "compile", "target": "linux-cuda", "number": "3", "profile": "quick"}
    assert "larger `runner`" in step("prepare", status=1, **job)[0]
    write(tmp_path, {"torchkiln.toml": "[ci.linux-cuda]\ndisk_gb = 10\n"})
    assert step("prepare", **job)[1] == {"job": "linux-cuda@compile-3", "cache": "cache@linux-cuda@compile-3"}
    assert (tmp_path / "android").exists()
    monkeypatch.setenv("RUNNER_ENVIRONMENT", "github-hosted")
    step("prepare", **job)
    assert [(tmp_path / name).exists() for name in ("android", "dotnet")] == [False, True]
