"""Run the release workflow with act on the miniature, from a tag to a published release, or as a manual run."""

import argparse
import importlib
import json
import os
import re
import shutil
import sys
import tempfile
from pathlib import Path

from ci.checkout import ROOT, installer_env
from rehearsals import remote
from rehearsals.stand_ins import actions
from torchkiln import api
from torchkiln.cache import conda, venvs
from torchkiln.core import console, files, process, temporary
from torchkiln.core.shell import Shell
from torchkiln.errors import KilnError
from torchkiln.model import config, record

TARGET = "linux-cpu"
TAG = "v0.0.1"
# The miniature has no tensors, so these are the probes that it can pass.
_SETTINGS = f"""
[suites.miniature]
files = ["test_operators.py"]

[ci.{TARGET}]
suite = "miniature"
probes = ["pip-check", "import"]
"""
_REMEDY = "The jobs' output is above."
# There are two shards of each kind, and one of them needs a second round.
_JOBS = [*["plan"] * 2, *["compile"] * 3, "link", "audit", *["test"] * 3, "merge", "package"]


def _repository(folder: Path, pythons: list[str]) -> Path:
    """A clone of torchkiln with our workflows as they are, the miniature as its submodule, and a tag."""
    project: Path = importlib.import_module("tests.support.miniature").make_project(folder).path
    shutil.copytree(ROOT / ".github", project / ".github")
    heading, settings = f"[targets.{TARGET}]\n", project / config.FILE_NAME
    text = files.read_text(settings)
    if pythons:
        text = text.replace(heading, f"{heading}python = {json.dumps(pythons)}\n")
    files.write_if_changed(settings, text + _SETTINGS)
    remote.git(project, "add", ".")
    remote.git(project, "commit", "--quiet", "--message=Release")
    remote.git(project, "tag", TAG)
    return project


def _stand_ins(folder: Path) -> list[str]:
    """Write an action for each that the workflows download, and return the options that make act use them."""
    text = "".join(map(files.read_text, ROOT.glob(".github/**/*.yml")))
    options = []
    for name, commit in sorted(set(re.findall(r"uses: ([\w-][\w./-]+)@(\w+)", text))):
        if name not in actions.INPUTS:
            raise KilnError(f"the action {name} has no stand-in", f"Write one in {actions.__file__}.")
        step = {
            "run": process.quote([sys.executable, "-I", actions.__file__, name]),
            "shell": "bash",
            "env": {
                f"WITH_{key.replace('-', '_').upper()}": f"${{{{ inputs.{key} }}}}" for key in actions.INPUTS[name]
            },
        }
        inputs = {key: {"description": key, "default": ""} for key in actions.INPUTS[name]}
        action = {"name": name, "description": name, "inputs": inputs, "runs": {"using": "composite", "steps": [step]}}
        files.write_if_changed(folder / name / "action.yml", json.dumps(action))
        options.append(f"--local-repository={name}@{commit}={folder / name}")
    return options


def _runner(folder: Path) -> None:
    """The programs that a hosted runner would have: a Python with pip, and gh."""
    ctx = api.load()
    venvs.install(ctx, venvs.create(ctx, folder, venvs.find_python(ctx, venvs.RUNNING_VERSION)), ["pip"])
    script = folder / "bin" / "gh"
    files.write_if_changed(
        script, f'#!/bin/sh\nexec {process.quote([sys.executable, "-I", actions.__file__])} gh "$@"\n'
    )
    script.chmod(0o755)


def _act(folder: Path, project: Path, inputs: dict[str, str] | None) -> int:
    """With `inputs`, as if they were typed into the form of a manual run."""
    act = conda.ensure(api.load(), "act", ["act=0.2.87"]).path / "bin" / "act"
    files.write_if_changed(folder / "event.json", json.dumps({"ref": f"refs/tags/{TAG}", "inputs": inputs or {}}))
    command = [
        *(str(act), "workflow_dispatch" if inputs else "push", f"--eventpath={folder / 'event.json'}"),
        "--workflows=.github/workflows/release.yml",
        *("--platform=ubuntu-24.04=-self-hosted", f"--matrix=target:{TARGET}", "--concurrent-jobs=1", "--rm"),
        *("--no-skip-checkout", f"--action-cache-path={folder / 'act'}", *_stand_ins(folder / "actions")),
        # Nothing listens beyond this machine, no Docker is looked for, and the user's own token is not asked for.
        *("--artifact-server-addr=127.0.0.1", "--cache-server-addr=127.0.0.1", "--no-cache-server"),
        *("--action-offline-mode", "--container-daemon-socket=-", "--secret=GITHUB_TOKEN=none-in-a-rehearsal"),
        # No job may take this machine for a hosted runner, whose software it would delete.
        "--env=RUNNER_ENVIRONMENT=self-hosted",
    ]
    inherited = {name: value for name, value in os.environ.items() if not re.match("GITHUB_|GH_|KILN_|RUNNER_", name)}
    env = {
        **inherited,
        **installer_env(),
        **remote.ALLOW_LOCAL_SUBMODULES,
        "ACT_DISABLE_VERSION_CHECK": "1",
        "PYTHONPYCACHEPREFIX": str(folder / "bytecode"),
        "TORCHKILN_BUILDS": str(folder / "machine" / "builds"),
        actions.FOLDER_VARIABLE: str(folder),
    }
    with process.Child(Shell.here(), command, cwd=project, env=env, stdout=2, stderr=2) as child:
        return child.wait()


def _of_a_manual_run(folder: Path, pythons: list[str]) -> dict[str, bool]:
    artifact = folder / "artifacts" / f"dist@{TARGET}@link-0" / TARGET
    built = record.read(artifact / record.FILE_NAME)
    return {
        "the wheels are for the Pythons of the form": [wheel.python for wheel in built.wheels] == pythons,
        "the link job's artifact has them": all((artifact / wheel.file).is_file() for wheel in built.wheels),
        "nothing is published": not (folder / "releases").exists(),
    }


def _of_a_tag(folder: Path, pythons: list[str]) -> dict[str, bool]:
    release = folder / "releases" / TAG
    built, notes = record.read(release / f"{TARGET}-{record.FILE_NAME}"), files.read_text(folder / "notes.md")
    kinds = sorted(path.suffix for path in release.iterdir())
    sums = [line.split() for line in files.read_text(release / "SHA256SUMS").splitlines()]
    console.info(notes + "\n".join(name for _, name in sums))
    return {
        "the release has all its files": kinds
        == sorted(["", ".json", ".zip", ".conda", *[".conda", ".whl"] * len(pythons)]),
        "the checksums are true": all(files.sha256(release / name) == digest for digest, name in sums),
        "the link job reused the shards' objects": built.cache["hits"] > built.cache["misses"],
        "the notes name the source": f"from the submodule at `{built.source.commit}`" in notes,
        "the notes name the targets that were not built": "`win-cuda`: it was not built" in notes,
    }


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(prog="nox -s rehearse -- workflows", description=__doc__)
    parser.add_argument(
        "--python", default=venvs.RUNNING_VERSION, metavar="LIST", help="installed Pythons to build for"
    )
    parser.add_argument("--manual", action="store_true", help="fill in the form of a manual run, and push no tag")
    arguments = parser.parse_args(argv)
    pythons, manual = arguments.python.split(","), arguments.manual
    if sys.platform != "linux":
        raise KilnError("the workflows are rehearsed on Linux", "Run this there.")
    for version in pythons:
        venvs.find_python(api.load(), version)
    with temporary.folder(Path(tempfile.gettempdir()), "workflows") as folder:
        project = _repository(folder, [] if manual else pythons)
        _runner(folder / "python")
        status = _act(folder, project, {"targets": TARGET, "python": arguments.python} if manual else None)
        jobs = [job for job, _ in actions.jobs_so_far(folder)]
        if status or jobs != (_JOBS if manual else [*_JOBS, "publish"]):
            raise KilnError(f"act ended with status {status}, after the jobs {', '.join(jobs)}", _REMEDY)
        claims = (_of_a_manual_run if manual else _of_a_tag)(folder, pythons)
        if false := [claim for claim, holds in claims.items() if not holds]:
            raise KilnError(f"it is not true that {', nor that '.join(false)}", _REMEDY)
    console.step(f"The {len(jobs)} jobs went through: {'; '.join(claims)}")
    return 0
