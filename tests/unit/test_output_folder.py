"""Delivery without a build: the wheels are a few bytes, and every change to the output folder can be the last."""

import hashlib
import itertools
import json
import os
import shutil
import signal
from contextlib import suppress
from pathlib import Path

import pytest
from msgspec.structs import replace
from support import artifacts
from support.files import write

from torchkiln import api
from torchkiln.api import UsageError
from torchkiln.build.workspace import Workspace
from torchkiln.core import owned
from torchkiln.core.shell import Shell
from torchkiln.delivery import handover
from torchkiln.model import record

PYTHONS = ("3.12", "3.13")


class Killed(BaseException):
    pass


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCHKILN_CACHE", str(tmp_path / "cache"))


def listed(name, python, content):
    return record.WheelRecord(file=name, python=python, sha256=hashlib.sha256(content.encode()).hexdigest(), bytes=0)


def build(out, content, profile="release"):
    """What a build does to `out`, with a report in the place of the audit."""
    workspace = Workspace(out.parents[1] / "build")
    wheels = tuple(listed(f"torch-{python}.whl", python, f"{content} {python}") for python in PYTHONS)
    write(workspace.wheels, {wheel.file: f"{content} {wheel.python}" for wheel in wheels})
    source = record.SourceRecord(kind="path", release="2.6.0", sha256="")
    named = {"torchkiln": "0", "target": "t", "platform": "p", "backend": "cpu", "profile": profile, "version": "2"}
    built = record.BuildRecord(**named, source=source, wheels=wheels)
    handover.remove_previous_wheels(api.load(), out)
    handover._publish(workspace, built, out)
    owned.Record(out).write(out / "audit.md", f"PASS {content}")
    handover._clear_shelf(out, built)
    os.utime(out / record.FILE_NAME)
    owned.Record(out).vacate(out / record.UNFINISHED)


def results_of(content):
    run = dict.fromkeys(("subject", "key", "run_id", "label"), "")
    return json.dumps({"runs": [run | {"sha256": listed("", "", f"{content} 3.12").sha256}]})


def edit(path, text):
    path.write_text(text)
    os.utime(path, (path.stat().st_mtime + 100,) * 2)


def held(folder, pattern="*.whl"):
    return {path.read_text() for path in folder.glob(pattern)}


def both(content):
    return {f"{content} {python}" for python in PYTHONS}


def dying_at(count, patch):
    steps = itertools.count()

    def dying(real):
        def step(*arguments, **options):
            if next(steps) >= count:
                raise Killed
            return real(*arguments, **options)

        return step

    for name in ("replace", "rename", "unlink", "link"):
        patch.setattr(os, name, dying(getattr(os, name)))


def test_a_kill_at_any_step_loses_no_wheel_and_leaves_no_report_without_one(tmp_path, monkeypatch):
    for count in itertools.count():
        out = tmp_path / f"{count}/dist/t"
        build(out, "old")
        with monkeypatch.context() as patch, suppress(Killed):
            dying_at(count, patch)
            build(out, "new")
            break
        assert both("old") <= held(out, "**/*.whl") or both("new") <= held(out)
        for report in out.rglob("audit.md"):
            assert both(report.read_text().split()[1]) == held(report.parent)
        with suppress(UsageError):  # Only a build that has changed nothing yet may go unnoticed.
            assert {path.read_text() for path in record.last_built(Shell.here(), "t", out.parent)} == both(
                "new" if count else "old"
            )
        build(out, "new")
        assert held(out, "**/*.whl") == both("new")
    assert count > 20


def test_another_profile_takes_the_folder_and_says_where_the_wheels_went(tmp_path, capsys):
    build(out := tmp_path / "dist/t", "old")
    build(out, "quick", "quick")
    assert (held(out), held(out, "previous/*/*.whl")) == (both("quick"), both("old"))
    assert f"torch-3.13.whl to {out / 'previous'}" in capsys.readouterr().err


def test_a_wheel_is_kept_though_its_sibling_was_taken_away(tmp_path):
    build(out := tmp_path / "dist/t", "old")
    (out / "torch-3.12.whl").unlink()
    handover.remove_previous_wheels(api.load(), out)
    assert (held(out, "previous/*/*.whl"), list(out.rglob("audit.md"))) == ({"old 3.13"}, [])


@pytest.mark.parametrize(("content", "stay"), [("old", True), ("new", False)])
def test_extensions_and_test_results_last_as_long_as_their_torch(tmp_path, content, stay):
    build(out := tmp_path / "dist/t", "old")
    theirs = {"vision-1.whl": "vision", "audit-vision.md": "PASS", "test-smoke/results.json": results_of("old")}
    write(out, theirs)
    extensions = (listed("vision-1.whl", "3.12", "vision"),)
    record.write(out, replace(record.read(out / record.FILE_NAME), extensions=extensions))
    build(out, content)
    assert {(out / name).exists() for name in theirs} == {stay}
    assert record.read(out / record.FILE_NAME).extensions == extensions * stay


@pytest.mark.parametrize("with_notes", [True, False])
def test_files_that_only_look_like_ours_stay_where_they_are(tmp_path, with_notes):
    build(out := tmp_path / "dist/t", "old")
    write(out, {"test-smoke/results.json": results_of("old")})
    mine = dict.fromkeys(("audit-checklist.xlsx", "test-smoke/notes.txt", "test-own/results.json"), "mine")
    mine |= {"test-official/results.json": results_of("another"), "torch-official.whl": "mine"}
    write(out, mine)
    if not with_notes:
        shutil.rmtree(out / owned.FOLDER)
    handover.remove_previous_wheels(api.load(), out)
    (shelf,) = out.glob("previous/*")
    assert held(shelf, "test-smoke/*.json") == {results_of("old")}
    write(shelf, {"why.txt": "mine"})
    build(out, "new")
    assert {name: (out / name).read_text() for name in mine} == mine
    assert [path.name for path in shelf.iterdir()] == ["why.txt"]
    assert not (out / owned.SET_ASIDE).exists()


def test_a_file_of_the_users_under_one_of_our_names_is_set_aside(tmp_path, capsys):
    mine = {name: f"my {name}" for name in ("audit.md", "build.json", "torch-3.12.whl", "logs/compile.log")}
    write(out := tmp_path / "dist/t", mine)
    workspace = Workspace(tmp_path / "build")
    write(workspace.logs, {"compile.log": "compiled"})
    for content in ("old", "new"):
        build(out, content)
        handover.copy_logs(workspace, out)
    assert {path.read_text() for path in out.glob("set-aside/*/**/*.*")} == set(mine.values())
    assert held(out) == both("new") and "set-aside" in capsys.readouterr().err


@pytest.mark.parametrize("with_notes", [True, False])
def test_an_edited_wheel_or_report_is_set_aside(tmp_path, with_notes):
    build(out := tmp_path / "dist/t", "old")
    edit(out / "audit.md", "with my remarks")
    edit(out / "torch-3.12.whl", "signed")
    if not with_notes:
        shutil.rmtree(out / owned.FOLDER)
    build(out, "new")
    assert held(out, "set-aside/*/*") == {"with my remarks", "signed"}


@pytest.mark.linux
def test_an_interrupted_package_leaves_nothing(kiln, tmp_path, monkeypatch):
    wheel = artifacts.wheel(artifacts.linux(tmp_path / "tree"))
    monkeypatch.setattr("torchkiln.wheel.zips.Writer.add", lambda *_: signal.raise_signal(signal.SIGTERM))
    kiln("package", wheel, "--as=libtorch", "--out=out", status=130)
    assert list(Path("out").iterdir()) == []
