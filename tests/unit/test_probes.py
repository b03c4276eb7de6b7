"""The probes that end a build, which share a process, and what they are given."""

import sys

import pytest
from support import tools
from support.probing import probe
from support.running import run_program

from torchkiln import api
from torchkiln.audit.findings import Policy
from torchkiln.cache import pypi
from torchkiln.core.shell import Shell
from torchkiln.model import config
from torchkiln.model.versions import version_of
from torchkiln.toolchain import hosts
from torchkiln.verify import children, installation, probes


@pytest.mark.linux
@pytest.mark.slow
def test_a_real_torch_passes_and_gpu_probes_never_pass_without_one(kiln, tmp_path):
    ctx = api.load()
    python = tools.from_conda("torch", ["pytorch 2.* cpu_generic*", "python=3.12", "numpy"]) / "bin/python"
    verdicts = probe(kiln, python, "--only=import,after-numpy,libraries,cpu-kernels,numpy,training,cuda-kernel,mps")
    assert [status for status, _ in verdicts.values()] == ["passed"] * 6 + ["not run"] * 2
    with installation.of_interpreter(ctx, str(python)) as installed:
        quick = probes.run_quickly(ctx, installed, Policy(), probes.QUICK, 300, tmp_path)
    assert quick.passed and [verdict.status for verdict in quick.probes[-2:]] == ["passed", "passed"]
    verdicts = probe(kiln, python, "--only=features", "--target=linux-cuda", "--require-device=cuda", status=1)
    assert "USE_CUDA is off" in verdicts["features"][1]
    assert verdicts["cuda-kernel"][0] == "failed"
    # The operations of cuda-libraries and their right answers hold on any device.
    code = "import probe_devices; print(probe_devices.check_libraries('cpu'))"
    assert "cuSOLVER" in run_program([python, "-B", "-c", code], cwd=children.script("probe").parent).stdout


def test_probes_get_the_environment_that_has_the_host_s_compiler(kiln, stand_in, monkeypatch):
    monkeypatch.setattr(hosts, "with_compiler", lambda _, __, env: env | {"VCToolsVersion": "14.44"})
    stand_in("import os; __version__ = os.environ['VCToolsVersion']")
    assert probe(kiln, sys.executable, "--only=import")["import"] == ("passed", "torch 14.44")


@pytest.mark.parametrize(
    ("description", "status"),
    [
        ("CXX_FLAGS= -DLIBKINETO_NOCUPTI\n  - CPU libraries of torch-2.6.0+cpu.whl", "not run"),
        ("CXX_FLAGS= -DUSE_KINETO\n  - CPU libraries of torch-2.6.0+cu126.whl", "failed"),
        ("CXX_FLAGS= -DLIBKINETO_NOCUPTI", "failed"),
    ],
)
def test_only_a_base_without_cupti_excuses_an_installed_wheel_s_profiler(kiln, stand_in, description, status):
    stand_in(
        "from unittest.mock import MagicMock\n"
        "__version__ = '2.6.0'\n"
        "backends, cuda, profiler, __config__, Tensor = (MagicMock() for _ in range(5))\n"
        f"__config__.show.return_value = {description!r}\n"
        "profiler.supported_activities.return_value = set()\n"
    )
    verdicts = probe(kiln, sys.executable, "--only=import,cuda-profile", status=int(status == "failed"))
    reason = "base without CUPTI" if status == "not run" else "no CUDA activity"
    assert verdicts["cuda-profile"][0] == status
    assert reason in verdicts["cuda-profile"][1]


def test_in_a_shared_process_a_crash_is_charged_to_the_probe_that_was_running(stand_in, tmp_path):
    stand_in("import os\ndef __getattr__(name): os._exit(7) if name == 'backends' else os.no_such_thing")
    with installation.of_interpreter(api.load(), sys.executable) as installed:
        report = probes.run_quickly(
            Shell.here(), installed, Policy(), ["import", "fbgemm", "itt"], 300, tmp_path / "build"
        )
    assert [(one.name, one.status) for one in report.probes] == [("import", "passed"), ("fbgemm", "failed")]
    assert report.probes[1].detail == "the process exited with status 7"


@pytest.mark.network
@pytest.mark.parametrize("end", [min, max])
def test_what_probes_and_suites_install_has_wheels_for_the_oldest_and_the_newest_python(end):
    ctx = api.load()
    version = end((one for release in api.releases(ctx) for one in release.python), key=version_of)
    wanted = (*probes.REQUIREMENTS, *config.load().suites["smoke"].requirements)
    chosen = pypi.solve(ctx, pypi.Wanted(sys.executable, wanted, (f"--python-version={version}",)))
    assert {"numpy", "scipy", "pytest", "cmake"} < {package.name for package in chosen}
