"""A build that downloads nothing, on Debian's packages."""

import json
import os
import sys
import sysconfig
from pathlib import Path

import pytest
from support import indexes, miniature, tools
from support.files import write_script
from support.running import run_program

from torchkiln import api
from torchkiln.api import UsageError

pytestmark = pytest.mark.linux
PROGRAMS = {"cmake": "cmake", "ninja": "ninja-build", "ccache": "ccache", "patchelf": "patchelf"}
PYTHON = f"/usr/bin/python3.{sys.version_info.minor}"
WARNS = "\nint unused_everywhere() { int never_read; return 0; }\n"


@pytest.fixture
def debian(tmp_path):
    """The variables of a machine with an empty cache, whose only server has nothing and is never asked."""
    for program, package in PROGRAMS.items():
        tools.system_file(f"/usr/bin/{program}", package)
    tools.system_file(PYTHON, f"{Path(PYTHON).name}-dev")
    tools.system_file("/usr/include/uv.h", "libuv1-dev")
    tools.system_file("/usr/include/x86_64-linux-gnu/openblas_config.h", "libopenblas-dev")
    for module in ("numpy", "setuptools", "wheel", "yaml", "six.py"):
        tools.system_file(f"/usr/lib/python3/dist-packages/{module}", f"python3-{Path(module).stem}")
    with indexes.site() as served:
        yield {
            "PATH": "/usr/bin:/bin",
            "PYTHONPATH": f"{miniature.REPOSITORY / 'src'}:{sysconfig.get_path('purelib')}",
            "TORCHKILN_CACHE": str(tmp_path / "cache"),
            "TORCHKILN_CONDA_CHANNEL": f"{served.address}/channel",
            "UV_DEFAULT_INDEX": f"{served.address}/simple",
            "UV_CACHE_DIR": str(tmp_path / "uv"),
        }
        assert not served.requests


def with_werror(project):
    """A tree whose FBGEMM makes an error of a warning, as the real one does under GCC 12."""
    tree = miniature.give_shape(project.path.with_name("tree"), "2.7")
    for name, added in (
        ("CMakeLists.txt", "target_compile_options(fbgemm PRIVATE -Wall -Werror)\n"),
        ("UtilsAvx2.cc", WARNS),
    ):
        path = tree / "third_party/fbgemm" / name
        path.write_text(path.read_text() + added)
    return f"--source={tree}"


def test_the_miniature_is_built_and_probed_with_nothing_but_debians_packages(project, tmp_path, debian):
    (project.path / "torchkiln.toml").write_text('[targets.linux-cpu.toolchain]\ntools = "system"\n')
    build = (PYTHON, "-m", "torchkiln", "build", "linux-cpu", "--toolchain=system", with_werror(project))
    project.run(*build, env=debian)
    built = project.record("linux-cpu")
    used = {one.name: one.path for one in built.site}
    assert {name: used[name] for name in PROGRAMS} == {name: f"/usr/bin/{name}" for name in PROGRAMS}
    assert used["libuv"].startswith("/usr/lib/")
    assert (built.packages, built.probes[0].status) == ({}, "passed")
    assert built.cache["misses"] > 10
    numpy = run_program([PYTHON, "-I", "-c", "import numpy; print(numpy.__version__)"]).stdout.strip()
    assert built.toolchain[f"{Path(PYTHON).name}-numpy"] == numpy
    assert not [path for path in (tmp_path / "cache").rglob("*") if path.suffix in (".whl", ".conda", ".bz2")]
    assert "[-Wunused-variable]" in (project.path / "dist/linux-cpu/logs/compile.log").read_text()


def test_offline_with_an_empty_cache_all_that_the_machine_lacks_is_named_at_once(project, tmp_path, debian):
    tree = miniature.give_shape(tmp_path / "tree", "2.7")
    (tree / "pyproject.toml").write_text('[build-system]\nrequires = ["setuptools>=9999", "no-such-generator"]\n')
    write_script(tmp_path / "bin/ninja", "#!/bin/sh\necho 1.8.2\n")
    env = {**debian, "PATH": f"{tmp_path}/bin:/usr/bin:/bin"}
    build = (PYTHON, "-m", "torchkiln", "build", "linux-cpu", "--toolchain=system", "--offline", f"--source={tree}")
    said = project.run(*build, env=env, status=1).stderr
    assert "so this machine's tools are used" in said
    assert "ninja is 1.8.2, and the build needs ninja 1.11 or later" in said
    assert "setuptools>=9999 (it has " in said
    assert "ninja-build" in said and "python3-no-such-generator" in said


@pytest.mark.parametrize(
    ("table", "prefix", "status"), [('tools = "system"', "", "missing"), ("", "machine's ", "warning")]
)
def test_doctor_names_the_missing_tools_with_debians_packages(kiln, tmp_path, monkeypatch, table, prefix, status):
    (tmp_path / "torchkiln.toml").write_text(f"[targets.linux-cpu.toolchain]\n{table}")
    monkeypatch.setenv("PATH", str(tmp_path))
    report = json.loads(kiln("doctor", "linux-cpu", "--toolchain=system", "--format=json", status=1).out)
    needs = {need["name"]: need for need in report["targets"][0]["needs"]}
    for program, package in PROGRAMS.items():
        need = needs[prefix + program]
        assert (need["status"], need["remedy"].endswith(f"Debian's package is {package}.")) == (status, True)
    assert ("tools" in needs) == (status == "warning")


def planned(tmp_path, table, target="linux-cpu", **overrides):
    (tmp_path / "torchkiln.toml").write_text(f"[targets.{target}.toolchain]\n{table}")
    ctx = api.load(tmp_path, {"PATH": os.environ["PATH"], "TORCHKILN_CACHE": str(tmp_path / "cache")})
    return api.plan(ctx, target, api.Overrides(**overrides)).toolchain


def test_the_tools_stay_pinned_unless_the_table_says_otherwise(tmp_path):
    assert {"tools", "libuv", "protoc"} <= planned(tmp_path, "", toolchain="system", source="mirror").packages.keys()
    assert planned(tmp_path, 'tools = "system"', toolchain="system", source="mirror").packages == {}
    assert "tools" in planned(tmp_path, 'tools = "system"', toolchain="conda").packages
    with pytest.raises(UsageError, match="not a Linux target"):
        planned(tmp_path, 'tools = "system"', "osx-mps")


@pytest.mark.parametrize("profile", ["release", "quick"])
def test_warnings_stay_errors_for_the_pinned_compiler_and_for_those_who_ask(tmp_path, profile):
    def is_lenient(**overrides):
        components = planned(tmp_path, "", profile=profile, **overrides).components
        rules = [one.defines.get("CMAKE_CXX_COMPILE_OBJECT") for one in components]
        return "-Wno-error" in ["", *filter(None, rules)][-1]

    assert is_lenient(toolchain="system", options={"CMAKE_CXX_FLAGS": "-Werror=format-security"})
    assert not is_lenient()
    assert not is_lenient(toolchain="system", options={"WERROR": "ON"})
    assert not is_lenient(toolchain="system", options={"CMAKE_CXX_FLAGS": "-O2 -Werror"})
