"""A command of our own making runs under the real ``cli.main``, and is then signalled."""

import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager

import psutil
import pytest

from torchkiln.core import keeper as keeping
from torchkiln.core import process, temporary
from torchkiln.core.shell import Shell

pytestmark = pytest.mark.skipif(os.name == "nt", reason="it sends POSIX signals")

COMMAND = """
import sys, threading, time
from pathlib import Path
from torchkiln import cli
from torchkiln.cli import targets
from torchkiln.core import process, temporary
from torchkiln.core.shell import Shell

def run(_):
    if "blocked" in sys.argv:
        threading.Thread(target=time.sleep, args=[600]).start()
    process.end_survivors(Path("notes"))
    with temporary.folder(Path("out")) as work:
        orphan = "(sleep 600 & echo $$ $! > pids.new; mv pids.new pids); sleep 600"
        process.run_logged(Shell.here().noting_in(Path("notes")), ["sh", "-c", orphan], work / "log")

targets.run = run
sys.exit(cli.main(["targets"]))
"""


def wait_for(condition):
    for _ in range(3000):
        if condition():
            return
        time.sleep(0.02)
    raise AssertionError("it never happened")


@contextmanager
def running(folder, *words, launcher=()):
    """The command, and a function that says whether its child and that child's orphan are both gone."""
    command = [*launcher, sys.executable, "-c", COMMAND, *words]
    with subprocess.Popen(command, cwd=folder, stderr=subprocess.PIPE, text=True) as child:
        try:
            wait_for((folder / "pids").exists)
            family = [
                (pid, psutil.Process(pid).create_time()) for pid in map(int, (folder / "pids").read_text().split())
            ]
            yield child, lambda: not any(keeping.is_running(*member) for member in family)
        finally:
            child.kill()


@pytest.mark.parametrize(("name", "words"), [("SIGINT", ()), ("SIGHUP", ()), ("SIGTERM", ("blocked",))])
def test_a_signal_ends_the_command_and_leaves_nothing(tmp_path, name, words):
    with running(tmp_path, *words) as (child, gone):
        child.send_signal(getattr(signal, name))
        said = child.communicate(timeout=60)[1]
        assert (child.returncode, gone(), list((tmp_path / "out").iterdir())) == (130, True, [])
        assert said.startswith("error: interrupted")


def test_after_a_kill_the_children_die_and_the_next_run_clears_the_scratch(tmp_path):
    with running(tmp_path) as (child, gone):
        temporary.sweep(tmp_path / "out")
        assert any((tmp_path / "out").iterdir())
        child.kill()
        wait_for(gone)
    temporary.sweep(tmp_path / "out")
    assert not any((tmp_path / "out").iterdir())


def test_a_kill_that_takes_the_keeper_too_is_made_good_by_the_next_run(tmp_path):
    with running(tmp_path) as (child, gone):
        wait_for(lambda: any((tmp_path / "notes").iterdir()))
        (keeper,) = (found for found in psutil.Process(child.pid).children() if keeping.__file__ in found.cmdline())
        keeper.kill()
        child.kill()
        assert not gone()
        assert (process.end_survivors(tmp_path / "notes"), gone()) == (1, True)


def test_a_process_that_only_has_a_noted_id_is_spared(tmp_path):
    with process.Child(Shell.here(), ["sleep", "600"]) as stranger:
        (tmp_path / f"{stranger.pid} 1000.0").touch()
        assert (process.end_survivors(tmp_path), stranger.poll()) == (0, None)


def test_the_command_ends_with_a_launcher_that_is_killed(tmp_path):
    with running(tmp_path, launcher=("sh", "-c", 'TORCHKILN_LAUNCHER=$$ "$@"; true', "sh")) as (launcher, gone):
        launcher.kill()
        wait_for(gone)
