"""``toolchain.packages``: a library of conda-forge in place of a submodule."""

import json
import zipfile

import pytest
from support import miniature
from support.running import run_program

from torchkiln import api
from torchkiln.api import UsageError

FINDS_FMT = """
option(USE_SYSTEM_FMT "Use an installed fmt" OFF)
if(USE_SYSTEM_FMT)
  find_package(fmt REQUIRED)
  list(APPEND cpu_dependencies fmt::fmt)
endif()
"""
USES_FMT = """#include <ATen/Registry.h>
#include <fmt/format.h>

static at::Operator width("width", [](double n) -> double { return fmt::format("{:.3f}", n).size(); });
"""


@pytest.fixture
def build(project):
    tree = miniature.give_shape(project.path.with_name("tree"), "2.14")
    dependencies = tree / "cmake/Dependencies.cmake"
    dependencies.write_text(dependencies.read_text() + FINDS_FMT)
    (tree / "aten/src/ATen/native/Width.cpp").write_text(USES_FMT)
    return ("linux-cpu", f"--source={tree}", "--set=USE_SYSTEM_FMT=ON")


@pytest.mark.linux
def test_an_installed_copy_that_is_not_found_gets_the_three_ways_to_supply_it(project, build):
    said = project.torchkiln("build", *build, status=1).stderr
    assert all(
        way in said for way in ("USE_SYSTEM_FMT=ON", "toolchain.packages", "toolchain.roots", "--toolchain system")
    )


@pytest.mark.slow
@pytest.mark.linux
def test_an_added_package_is_locked_linked_bundled_and_recorded(project, tmp_path, build):
    table = '[targets.linux-cpu]\nblas = "openblas"\ntoolchain.packages = "fmt"\n'
    (project.path / "torchkiln.toml").write_text(table)
    project.torchkiln("lock", *build)
    locked = json.loads((project.path / "torchkiln.lock").read_text())["targets"]["linux-cpu"]["conda"]
    (fmt,) = (package for one in locked for package in one["packages"] if package["name"] == "fmt")
    project.torchkiln("build", *build, "--locked")
    built = project.record("linux-cpu")
    assert (built.toolchain["fmt"], built.packages[fmt["fn"]]) == (fmt["version"], fmt["sha256"])
    (wheel,) = project.wheels("linux-cpu")
    with zipfile.ZipFile(wheel) as archive:
        assert [name for name in archive.namelist() if name.startswith("torch/lib/libfmt")]
    python = miniature.install(wheel, tmp_path / "venv")
    assert run_program([python, "-I", "-c", "import torch; print(torch.call('width', 12))"]).stdout == "6.0\n"

    (project.path / "torchkiln.toml").write_text(table.replace('"fmt"', '["fmt", "eigen"]'))
    assert "torchkiln.lock is out of date" in project.torchkiln("build", *build, "--locked", status=2).stderr


@pytest.mark.parametrize("package", ["other::fmt", "https://example.org/fmt.conda", "!libgcc", "", "fmt[channel=x]"])
def test_only_a_package_of_the_one_channel_can_be_added(tmp_path, package):
    (tmp_path / "torchkiln.toml").write_text(f'[targets.linux-cpu.toolchain]\npackages = ["{package}"]')
    with pytest.raises(UsageError, match="is not a package of conda-forge"):
        api.load(tmp_path)
