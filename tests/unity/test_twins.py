"""Headers with the same bytes must be read in the same way, however fast they were written."""

import os
import time

import pytest
from support.running import run_program
from support.small_wheels import write

from torchkiln.core import twins

pytestmark = pytest.mark.linux
TWIN = "#pragma once\nnamespace twin {}\n"


def times_read(folder, *headers):
    text = run_program(["g++", "-E", "-xc++", *(f"-include{name}" for name in headers), os.devnull], cwd=folder).stdout
    return text.count("namespace twin")


def test_twins_of_one_second_are_all_read_once_they_are_set_apart(tmp_path):
    names = ["ops/a.h", "ops/b.h", "copy/a.h"]
    write(tmp_path, dict.fromkeys(names, TWIN))
    second = int(time.time())
    for name in names:
        os.utime(tmp_path / name, (second, second))
    assert times_read(tmp_path, "ops/a.h", "ops/b.h") == 1

    twins.set_apart(twins.side_by_side(tmp_path))

    assert times_read(tmp_path, "ops/a.h", "ops/b.h") == 2
    assert times_read(tmp_path, "ops/a.h", "copy/a.h") == 1
    assert all(second <= (tmp_path / name).stat().st_mtime <= time.time() for name in names)


def test_the_twins_of_a_source_tree_are_all_read(project, tmp_path):
    root = tmp_path / "work"
    project.torchkiln("build", "linux-cpu", "--build-dir", root, "--stop-after=source")
    names = ["c10/stub.h", "torch/stub.h"]
    write(project.tree, dict.fromkeys(names, TWIN))
    project.torchkiln("build", "linux-cpu", "--build-dir", root, "--stop-after=source")
    assert times_read(root / "src", *names) == 2
