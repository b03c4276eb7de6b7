"""Delivery without a build: the wheels are a few bytes, and every change to the output folder can be the last."""

import hashlib
import itertools
import os
from contextlib import suppress

import pytest
from msgspec.structs import replace
from support.small_wheels import write

from torchkiln.api import _delivery
from torchkiln.build.workspace import Workspace
from torchkiln.errors import UsageError
from torchkiln.formats import record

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
    _delivery.remove_previous_wheels(out)
    _delivery._publish(workspace, built, out)
    write(out, {"audit.md": f"PASS {content}"})
    _delivery._clear_shelf(out, built)
    (out / record._UNFINISHED).unlink(missing_ok=True)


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
            assert {path.read_text() for path in record.last_built("t", out.parent)} == both("new" if count else "old")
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
    _delivery.remove_previous_wheels(out)
    assert (held(out, "previous/*/*.whl"), list(out.rglob("audit.md"))) == ({"old 3.13"}, [])


@pytest.mark.parametrize(("content", "stay"), [("old", True), ("new", False)])
def test_extensions_and_test_results_last_as_long_as_their_torch(tmp_path, content, stay):
    build(out := tmp_path / "dist/t", "old")
    theirs = {"vision.whl": "vision", "audit-vision.md": "PASS", "test-smoke/results.json": "{}"}
    write(out, theirs)
    extensions = (listed("vision.whl", "3.12", "vision"),)
    record.write(out, replace(record.read(out / record.FILE_NAME), extensions=extensions))
    build(out, content)
    assert {(out / name).exists() for name in theirs} == {stay}
    assert record.read(out / record.FILE_NAME).extensions == extensions * stay
