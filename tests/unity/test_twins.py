"""Headers with the same bytes must be read in the same way, however fast they were written."""

import pytest
from support.files import write
from support.twin_headers import TWIN, times_read

pytestmark = pytest.mark.linux


def test_the_twins_of_a_source_tree_are_all_read(project, tmp_path):
    root = tmp_path / "work"
    project.torchkiln("build", "linux-cpu", "--build-dir", root, "--stop-after=source")
    names = ["c10/stub.h", "torch/stub.h"]
    write(project.tree, dict.fromkeys(names, TWIN))
    project.torchkiln("build", "linux-cpu", "--build-dir", root, "--stop-after=source")
    assert times_read(root / "src", *names) == 2
