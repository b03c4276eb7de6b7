"""A release of the miniature. Each job has a fresh checkout at the same path, and gets only the artifacts it names."""

import os
import shutil
import sys

import pytest
from support import miniature
from support.files import write

from ci import steps, verdicts
from rehearsals import workflows
from rehearsals.stand_ins import actions

SETTINGS = """
[suites.tiny]
files = ["test_operators.py"]
[ci.linux-cpu]
suite = "tiny"
probes = ["pip-check", "import"]
"""


@pytest.fixture(scope="module")
def jobs(tmp_path_factory):
    """The project, and the artifacts and the summary that its jobs left."""
    folder = tmp_path_factory.mktemp("jobs")
    project, artifacts = miniature.make_project(folder), folder / "artifacts"
    with (project.path / "torchkiln.toml").open("a") as stream:
        stream.write(SETTINGS)

    def job(step, number="0", status=0, **settings):
        for name in ("dist", "outbox", "compiler-cache", "pytorch", "../builds"):
            shutil.rmtree(project.path / name, ignore_errors=True)
        project.tree.mkdir()
        places = {"dist": ("outbox", "dist"), "cache": ("compiler-cache", "compiler-cache")}
        for kind, pattern in steps.TAKES.get(step, {}).items():
            for artifact in (artifacts / kind).glob("*"):
                if actions.matches(artifact.name, pattern.replace("NUMBER", number)):
                    shutil.copytree(artifact, project.path / places[kind][1], dirs_exist_ok=True)
        python = f'{{"python": "{sys.version_info.major}.{sys.version_info.minor}"}}'
        env = {f"KILN_{key.upper()}": value for key, value in settings.items()}
        env |= {"KILN_TARGET": "linux-cpu", "KILN_CHOICES": python, "GITHUB_STEP_SUMMARY": str(folder / "summary")}
        done = project.run(sys.executable, "-m", "ci", step, env=env | {"GITHUB_OUTPUT": ""}, status=status)
        for kind, (made, _) in places.items():
            if (project.path / made).is_dir():
                # As in upload-artifact, a broken link is left out. A ccache that is stopped may leave its lock as one.
                uploaded = artifacts / kind / f"{step}-{number}"
                shutil.copytree(project.path / made, uploaded, dirs_exist_ok=True, ignore_dangling_symlinks=True)
        return done.stdout

    job("configure")
    assert "unfinished=true" in job("compile", "1", shard="1/1", time_budget="0.001s", last_round="false")
    assert "unfinished=false" in job("compile", "1", shard="1/1")
    job("link")
    job("audit")
    job("test", "1", shard="1/2", suite="tiny", device="none")
    job("merge", status=1)
    job("package", status=1)
    job("test", "2", shard="2/2", suite="tiny", device="none", time_budget="0.001s", status=75)
    job("test", "2", shard="2/2", suite="tiny", device="none")
    job("merge")
    job("package")
    return folder


@pytest.fixture
def built(jobs, step, tmp_path):
    """The folder of the target, in the checkout of the job that publishes."""
    shutil.copy(jobs / "project/torchkiln.toml", tmp_path)
    for name in ("link-0", "merge-0", "package-0"):
        shutil.copytree(jobs / "artifacts/dist" / name, tmp_path / "dist", dirs_exist_ok=True)
    return tmp_path / "dist/linux-cpu"


def released(folder):
    return sorted(path.suffix for path in (folder / "release").iterdir())


@pytest.mark.linux
def test_what_passed_is_published_and_the_notes_list_the_rest(jobs, built, step, tmp_path, monkeypatch):
    assert all(text in (jobs / "summary").read_text() for text in ("continues in the next", "4 passed", "@link-0"))
    step("gather")
    assert released(tmp_path) == ["", ".conda", ".conda", ".json", ".whl", ".zip"]
    miniature.Project(tmp_path / "release").run("sha256sum", "--check", "SHA256SUMS")
    write(tmp_path, {"bin/gh": f'#!/bin/sh\nexec {sys.executable} {actions.__file__} gh "$@"\n'})
    (tmp_path / "bin/gh").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv(actions.FOLDER_VARIABLE, str(tmp_path))
    step("publish", tag="v1")
    (tmp_path / "release/late.whl").touch()
    step("publish", tag="v1")
    assert len(list((tmp_path / "releases/v1").iterdir())) == 7
    notes = (tmp_path / "notes.md").read_text()
    assert "`linux-cpu`: torch 2.7.0+cpu from the submodule at" in notes
    assert "`win-cuda`: it was not built" in notes


@pytest.mark.linux
def test_the_canary_s_step_configures_and_compiles_nothing(jobs):
    assert [path.name for path in jobs.glob("artifacts/dist/configure-0/linux-cpu/logs/co*")] == ["configure.log"]


@pytest.mark.linux
def test_a_file_that_is_too_large_holds_no_other_back(built, step, tmp_path):
    (archive,) = built.glob("libtorch/*.zip")
    os.truncate(archive, verdicts.ASSET_BYTES)
    step("gather")
    assert released(tmp_path) == ["", ".conda", ".conda", ".json", ".whl"]
    assert f"`{archive.name}` of `linux-cpu`: it is 2.1 GB" in (tmp_path / "summary").read_text()


@pytest.mark.linux
@pytest.mark.parametrize(
    ("file", "old", "new", "reason"),
    [
        ("build.json", b'"submodule"', b'"mirror"', "its source is the mirror"),
        ("*.whl", b"torch/", b"Torch/", "this very file was not tested"),
        ("test-merged/results.json", b'"status": "passed"', b'"status": "failed"', "its probes did not pass"),
    ],
)
def test_a_wheel_that_is_not_the_one_that_passed_is_not_released(built, step, file, old, new, reason):
    (path,) = built.glob(file)
    path.write_bytes(path.read_bytes().replace(old, new))
    assert reason in step("gather", status=1)[0]


@pytest.mark.slow
@pytest.mark.linux
@pytest.mark.parametrize("options", [[], ["--manual"]])
def test_the_real_workflows_go_through(options):
    assert workflows.main(options) == 0
