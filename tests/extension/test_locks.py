"""An extension that is built by itself, under a lock."""

import json
import shutil

import pytest
from package import samples
from support import miniature, stand_ins
from support.files import write

pytestmark = pytest.mark.linux


@pytest.mark.parametrize("kind", ["environment", pytest.param("wheel", marks=pytest.mark.slow)])
def test_it_is_built_offline_from_what_was_locked_and_from_nothing_else(kiln, tmp_path, tmp_path_factory, kind):
    (wheel,) = miniature.built(tmp_path_factory).wheels("linux-cpu")
    torch = miniature.install(wheel, tmp_path / "venv") if kind == "environment" else shutil.copy(wheel, tmp_path)
    setup = stand_ins.SETUP.format(name="operators", version="1.0")
    write(tmp_path / "operators", {"setup.py": setup, "module.cpp": samples.MODULE, "operators/__init__.py": ""})
    words = ("extension", tmp_path / "operators", "--torch", torch)

    assert "with --lock in place of --locked" in kiln(*words, "--locked", status=2).err
    kiln(*words, "--lock")
    entry = json.loads((tmp_path / "torchkiln.lock").read_text())["targets"]["extension:operators"]
    packages = {package["name"] for one in entry["conda"] + entry["python"] for package in one["packages"]}
    assert {"gxx_impl_linux-64", "patchelf", "setuptools"} <= packages
    assert not list(tmp_path.glob("dist/extensions/*.whl"))

    kiln(*words, "--locked", "--offline")
    assert list(tmp_path.glob("dist/extensions/operators-1.0+cpu-*.whl"))

    write(tmp_path / "operators", {"operators/__init__.py": "changed = True\n"})
    assert "another source for operators" in kiln(*words, "--locked", status=2).err
