import json
import os
import signal
import sys
import time

import pytest
from support.files import sha256, write
from support.pacing import Pacer

pytestmark = pytest.mark.linux
BUILD = (sys.executable, "-m", "torchkiln", "build", "linux-cpu")
SUM = "aten/src/ATen/native/Sum.cpp"


def with_launcher(folder, script):
    """The option that puts a shell script in front of the C++ compiler."""
    write(folder, {"launcher": f'#!/bin/sh\ncase "$*" in *Sum.cpp.o*) {script};; esac\nexec "$@"\n'})
    (folder / "launcher").chmod(0o755)
    return f"--set=CMAKE_CXX_COMPILER_LAUNCHER={folder / 'launcher'}"


def test_a_spent_budget_continues_and_then_nothing_is_compiled(project, tmp_path, cold):
    pacer = Pacer(tmp_path)
    command = (*BUILD, f"--set=CMAKE_CXX_COMPILER_LAUNCHER={pacer.launcher}")
    with pacer.one_compile():
        assert "same command" in project.run(*command, "--time-budget=1s", "--jobs=1", env=cold, status=75).stderr
    assert not project.wheels("linux-cpu")
    said = project.run(*command, env=cold).stderr
    left, everything = map(int, said.partition("Compiling ")[2].split()[0:3:2])
    assert 0 < left < everything
    before = sha256(*project.wheels("linux-cpu"))
    assert "Nothing has changed" in project.run(*command, env=cold).stderr
    assert (project.record("linux-cpu").objects_compiled, sha256(*project.wheels("linux-cpu"))) == (0, before)


@pytest.mark.parametrize(("ending", "status"), [(signal.SIGINT, 130), (9, -9)])
def test_an_ended_build_continues_and_a_second_one_waits_for_it(project, tmp_path, ending, status):
    reached = tmp_path / "reached"
    command = (*BUILD, with_launcher(tmp_path, f"test -e {reached} || {{ touch {reached}; sleep 600; }}"))
    with project.start(*command, stdout=None, stderr=None) as first:
        while not reached.exists():
            assert first.poll() is None
            time.sleep(0.1)
        with project.start(*command) as second:
            assert any("Waiting for another torchkiln" in line for line in second.stderr)
            os.kill(first.pid, ending)
            assert first.wait() == status
            said = second.communicate()[1]
    assert second.returncode == 0, said
    assert len(project.wheels("linux-cpu")) == 1


@pytest.mark.slow
def test_the_peak_memory_of_an_interrupted_run_is_kept(project, tmp_path):
    held = tmp_path / "held"
    hold = 'import sys, time; x = b"x" * 10**9; time.sleep(3); open(sys.argv[1], "w"); time.sleep(600)'
    command = (*BUILD, "--jobs=1", with_launcher(tmp_path, f"test -e {held} || {sys.executable} -c '{hold}' {held}"))
    with project.start(*command, stdout=None, stderr=None) as first:
        while not held.exists():
            assert first.poll() is None
            time.sleep(0.1)
        first.send_signal(signal.SIGINT)
    project.run(*command)
    assert project.record("linux-cpu").peak_memory_bytes > 10**9


def test_an_out_of_memory_kill_is_named_and_retried(project, tmp_path):
    launcher = with_launcher(tmp_path, f"test -e {tmp_path}/killed || {{ touch {tmp_path}/killed; kill -9 $$; }}")
    assert (
        "Sum.cpp.o ran out of memory with 4 jobs; going on with 2" in project.run(*BUILD, launcher, "--jobs=4").stderr
    )


@pytest.mark.slow
def test_what_took_longest_in_a_recorded_build_starts_first(project, tmp_path):
    def compiled(root, *options):
        project.run(*BUILD, "--jobs=1", "--build-dir", root, *options)
        log = (project.path / "dist/linux-cpu/logs/compile.log").read_text()
        # protoc comes first in any order, because the other objects wait for the headers that it generates.
        built = [line for line in log.splitlines() if "] Building" in line and "third_party/protobuf" not in line]
        return [line.rpartition("/")[2] for line in built]

    root = tmp_path / "first"
    project.run(*BUILD, "--build-dir", root, "--stop-after=configure")
    assert "empty cache" in project.torchkiln("batches", root, "--times", status=2).stderr
    assert compiled(root, with_launcher(tmp_path, "sleep 1"))[0] != "Sum.cpp.o"
    project.torchkiln("batches", root, "--times", "--unproved")
    (path,) = project.path.glob("batches/*.json")
    stored = json.loads(path.read_text())
    assert stored["seconds"][f"src/{SUM}"] >= 1
    path.write_text(json.dumps(stored | {"seconds": {f"src/{SUM}": 600}}))
    assert compiled(tmp_path / "second", "--no-batch")[0] == "Sum.cpp.o"


def test_a_full_disk_is_named(project, tmp_path):
    launcher = with_launcher(tmp_path, "cp $0 /dev/full; exit 1")
    assert "the disk filled up" in project.run(*BUILD, launcher, status=1).stderr


def test_a_failure_shows_the_first_error_and_leaves_no_wheel(project):
    project.run(*BUILD)
    edited = '#warning "noise"\nint broken = no_such_name;\n'
    (project.tree / SUM).write_text(edited)
    said = project.run(*BUILD, status=1).stderr
    assert "'no_such_name' was not declared" in said
    assert "noise" not in said
    assert not project.wheels("linux-cpu")
    assert "noise" in (project.path / "dist/linux-cpu/logs/compile.log").read_text()
    assert (project.tree / SUM).read_text() == edited
