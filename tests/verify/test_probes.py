import json
import sys
from pathlib import Path

import pytest
from support import artifacts
from support.running import run_program
from support.small_wheels import write

from torchkiln import api
from torchkiln.audit.findings import Policy
from torchkiln.cache import conda, venvs
from torchkiln.core.shell import Shell
from torchkiln.toolchain import hosts
from torchkiln.verify import children, installation, probes


def probe(kiln, python, *words, status=0):
    report = json.loads(kiln("probe", "--python", python, "--format=json", *words, status=status).out)
    return {verdict["name"]: (verdict["status"], verdict["detail"]) for verdict in report["subjects"][0]["probes"]}


@pytest.fixture
def stand_in(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"))
    return lambda code: write(tmp_path / "site/torch", {"__init__.py": f"__version__ = '9'\n{code}"})


@pytest.mark.linux
@pytest.mark.slow
def test_a_real_torch_passes_and_gpu_probes_never_pass_without_one(kiln, tmp_path):
    ctx = api.load()
    python = conda.ensure(ctx, "torch", ["pytorch 2.* cpu_generic*", "python=3.12", "numpy"]).path / "bin/python"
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


@pytest.mark.parametrize(
    ("code", "limit", "said"),
    [
        ("import os; os._exit(7)", "5m", "exited with status 7"),
        ("import time; time.sleep(600)", "1s", "did not finish in 1 s"),
    ],
)
def test_a_crash_or_a_hang_fails_its_probe(kiln, stand_in, code, limit, said):
    stand_in(code)
    verdict = probe(kiln, sys.executable, "--only=training", f"--timeout={limit}", status=1)["training"]
    assert verdict == ("failed", f"the process {said}")


@pytest.mark.skipif(sys.platform != "linux", reason="only there does the import run in a further process")
def test_an_import_that_hangs_or_dies_shows_where(kiln, stand_in):
    words = ("probe", "--python", sys.executable, "--only=import")
    stand_in("import time\ndef waits_for_ever(): time.sleep(600)\nwaits_for_ever()")
    assert "waits_for_ever" in kiln(*words, "--timeout=2s", status=1).out
    stand_in("import signal; signal.raise_signal(signal.SIGILL)")
    assert "import torch was killed by SIGILL" in kiln(*words, status=1).out


def test_probes_that_fail_alike_share_a_traceback(kiln, stand_in):
    stand_in("raise ImportError('undefined symbol: x')")
    printed = kiln("probe", "--python", sys.executable, "--only=numpy,training", status=1).out
    assert "failed: numpy, training" in printed
    assert printed.count("Traceback") == 1


def test_probes_get_the_environment_that_has_the_host_s_compiler(kiln, stand_in, monkeypatch):
    monkeypatch.setattr(hosts, "with_compiler", lambda _, __, env: env | {"VCToolsVersion": "14.44"})
    stand_in("import os; __version__ = os.environ['VCToolsVersion']")
    assert probe(kiln, sys.executable, "--only=import")["import"] == ("passed", "torch 14.44")


def test_a_relative_interpreter_is_found_from_the_contexts_folder(stand_in, tmp_path):
    stand_in("")
    python = venvs.create(api.load(), tmp_path / "env", Path(sys.executable)).relative_to(tmp_path)
    assert api.probe(api.load(tmp_path), python=str(python), only=["import"]).passed


def test_in_a_shared_process_a_crash_is_charged_to_the_probe_that_was_running(stand_in, tmp_path):
    stand_in("import os\ndef __getattr__(name): os._exit(7) if name == 'backends' else os.no_such_thing")
    with installation.of_interpreter(api.load(), sys.executable) as installed:
        report = probes.run_quickly(
            Shell.here(), installed, Policy(), ["import", "fbgemm", "itt"], 300, tmp_path / "build"
        )
    assert [(one.name, one.status) for one in report.probes] == [("import", "passed"), ("fbgemm", "failed")]
    assert report.probes[1].detail == "the process exited with status 7"


def test_nothing_run_is_no_pass(kiln, stand_in):
    stand_in("")
    assert probe(kiln, sys.executable, "--only=decoys", status=1)["decoys"][0] == "not run"


@pytest.mark.linux
def test_an_import_that_needs_the_driver_fails_even_where_there_is_one(kiln, stand_in, tmp_path, monkeypatch):
    monkeypatch.setenv("LD_LIBRARY_PATH", str(artifacts.library(tmp_path / "driver/libcuda.so.1").parent))
    stand_in("import ctypes; ctypes.CDLL('libcuda.so.1')")
    assert probe(kiln, sys.executable, "--only=import", status=1)["import"][0] == "failed"


@pytest.mark.linux
@pytest.mark.parametrize(("tags", "status"), [("disable", "passed"), ("enable", "failed")])
def test_a_library_that_really_loads_must_not_take_the_installed_one_s_place(kiln, stand_in, tmp_path, tags, status):
    runtime = artifacts.library(tmp_path / "site/nvidia/libcudart.so.12")
    search = f"-Wl,--{tags}-new-dtags,-rpath,$ORIGIN/../nvidia"
    library = artifacts.library(tmp_path / "site/torch/libtorch.so", "int nothing;", runtime, search)
    write(library.parent, {"version.py": "__version__ = '9'\ncuda = '12.6'\n"})
    stand_in(f"import ctypes; ctypes.CDLL('{library}')")
    verdict = probe(kiln, sys.executable, "--only=decoys", status=int(status == "failed"))["decoys"]
    assert (verdict[0], "libcudart.so.12" in verdict[1]) == (status, status == "failed")
