"""3.13 and 3.13t are two Pythons."""

import json

import pytest
from support import artifacts


@pytest.mark.linux
def test_a_free_threaded_wheel_has_extensions_and_a_conda_package(kiln, tmp_path):
    tree = artifacts.linux(tmp_path / "tree")
    (tree / "torch/_C.cpython-311-linux-gnu.so").rename(tree / "torch/_C.cpython-313t-x86_64-linux-gnu.so")
    torch = artifacts.wheel(tree, python="cp313-cp313t")
    planned = kiln("extension", "torchvision", "--torch", torch, "--dry-run", "--format=json").out
    assert json.loads(planned)["python"] == "3.13t"
    kiln("package", torch, "--as=conda", "--out=channel")
    listed = json.loads((tmp_path / "channel/linux-64/repodata.json").read_text())["packages.conda"].values()
    (ours,) = (one for one in listed if one["name"] == "pytorch")
    assert {"python 3.13.*", "python_abi 3.13.* *_cp313t"} <= set(ours["depends"])
