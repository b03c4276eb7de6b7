"""Which components a site supplies, and how they are found."""

import os

import pytest
from support.files import write

from torchkiln import api
from torchkiln.api import UsageError

PATH = {"PATH": os.environ["PATH"]}


@pytest.fixture
def with_table(tmp_path):
    def plan(table="", target="linux-cpu", env=None, **overrides):
        (tmp_path / "torchkiln.toml").write_text(f"[targets.{target}.toolchain]\n{table}")
        return api.plan(api.load(tmp_path, PATH | (env or {})), target, api.Overrides(source="submodule", **overrides))

    return plan


@pytest.mark.parametrize(
    ("component", "pinned"),
    [("compiler", {"compiler", "linker", "mkl", "oldest_runtime"}), ("blas", {"mkl"}), ("nccl", {"nccl"})],
)
def test_one_component_replaces_only_its_own_pins(with_table, component, pinned):
    def pins(table):
        toolchain = with_table(table, "linux-cuda").toolchain
        return {*toolchain.packages, *toolchain.wheels}

    assert pins("") - pins(f'{component} = "/opt/site"') == pinned


def test_system_takes_every_component_that_the_build_has(with_table):
    env = {"CUDA_HOME": "/opt/cuda", "NCCL_ROOT": "/opt/nccl", "CXX": "g++-12", "CC": "gcc-12"}
    plan = with_table("", "linux-cuda", env, toolchain="system", options={"USE_MPI": True})
    assert plan.toolchain.summary() | dict.fromkeys(("tools", "libuv")) == {
        **dict.fromkeys(("tools", "libuv")),
        **{name: ["system"] for name in ("blas", "cudnn", "mpi")},
        "compiler": ["g++-12"],
        "cuda": ["/opt/cuda"],
        "nccl": ["/opt/nccl"],
    }
    assert not [warning for warning in plan.warnings if "ignoring" in warning]
    assert not [line for line in plan.requirements if "nccl" in line or "cudnn" in line]


def test_upstreams_options_name_components_too(planned):
    options = "--set CUDNN_ROOT=/opt/cudnn --set NCCL_ROOT=/opt/nccl --set CMAKE_C_COMPILER=/opt/bin/gcc-13"
    made = planned(f"linux-cuda {options}")
    named = [made["toolchain"][name] for name in ("compiler", "cudnn", "nccl")]
    assert named == [["/opt/bin/g++-13"], ["/opt/cudnn"], ["/opt/nccl"]]
    assert made["defines"]["CUDNN_ROOT"] == "/opt/cudnn"


def test_named_variables_are_passed_and_the_others_are_warned_about(planned, tmp_path, monkeypatch):
    dropped = ("CPATH", "CUDA_HOME", "LIBRARY_PATH", "MPI_HOME", "PKG_CONFIG_PATH")
    env = dict.fromkeys(dropped, "/opt") | {"LD_LIBRARY_PATH": "/opt/lib", "LDFLAGS": "-Wl,-z,now", "CPPFLAGS": "-DA"}
    monkeypatch.setattr(os, "environ", PATH | env)
    table = 'variables = ["LD_LIBRARY_PATH", "LDFLAGS", "CPPFLAGS", "LICENCE"]'
    write(tmp_path, {"torchkiln.toml": f"[targets.linux-cpu.toolchain]\n{table}"})
    made = planned("linux-cpu")
    assert made["environment"]["LD_LIBRARY_PATH"] == "/opt/lib"
    assert not made["environment"].keys() & dropped
    assert made["defines"]["CMAKE_SHARED_LINKER_FLAGS"].endswith(" -Wl,-z,now")
    assert made["defines"]["CMAKE_CXX_FLAGS"] == "-DA"
    ignored, unset = made["said"].splitlines()
    assert ignored.startswith(f"warning: ignoring {', '.join(dropped)} in the environment")
    assert "toolchain.variables" in ignored
    assert "names LICENCE, which is not set" in unset


def test_a_version_in_the_environment_is_pointed_to_the_label(with_table):
    (warning,) = with_table(env={"PYTORCH_BUILD_VERSION": "2.6.0+acme"}).warnings
    assert "--local-version" in warning


def test_other_systems_refuse_a_sites_toolchain(with_table):
    with pytest.raises(UsageError, match="not a Linux target"):
        with_table("", "win-cuda", toolchain="system")
