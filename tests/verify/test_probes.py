import sys

import pytest
from support import artifacts, venvs
from support.files import write
from support.probing import probe

from torchkiln import api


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


def test_a_relative_interpreter_is_found_from_the_contexts_folder(stand_in, tmp_path):
    stand_in("")
    python = venvs.create(tmp_path / "env").relative_to(tmp_path)
    assert api.probe(api.load(tmp_path), python=str(python), only=["import"]).passed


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
