import shutil
from pathlib import Path

import pytest

import torchkiln
from torchkiln.core import files

PACKAGE = Path(torchkiln.__file__).parent


@pytest.mark.parametrize(
    "name", ["wheel/linux.py", "model/manylinux.py", "devices/runtimes.py", "inspect/elf.py", "data/repair.toml"]
)
def test_a_change_to_anything_that_shapes_a_wheel_changes_the_fingerprint(tmp_path, name):
    copy = shutil.copytree(PACKAGE, tmp_path / "torchkiln", ignore=shutil.ignore_patterns("__pycache__"))
    digest = files.own_digest.__wrapped__
    assert digest(copy) == digest()
    (copy / name).write_bytes((copy / name).read_bytes() + b"\n")
    assert digest(copy) != digest()
