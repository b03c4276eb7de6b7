"""Real pytest workers over test files with every kind of ending. A few lines of Python stand in for torch."""

import json
import os
import shlex
import sys
from xml.etree import ElementTree

import pytest
from support.files import write

# The runner installs the packages that every suite needs.
pytestmark = pytest.mark.network

TORCH = """
import os
class One(int):
    def __add__(self, other): return One(int(self) + other)
    def item(self): return int(self)
def has_gpu(): return os.path.exists(os.environ["GPU_FILE"])
def ones(size, device):
    if not has_gpu(): raise RuntimeError("No CUDA GPUs are available")
    return One(1)
"""
ENDINGS = """
import os, time, unittest
def falls_over(): os.abort()
def waits_for_ever(): time.sleep(600)
class TestEndings(unittest.TestCase):
    def test_a_passes(self): os.write(2, b"Fatal Python error: only a child's, and as expected\\nTimeout (0:00:01)!\\n")
    def test_b_crashes(self): falls_over()
    def test_c_hangs(self): waits_for_ever()
    def test_d_fails(self): self.fail("<b>wrong</b>")
    def test_e_flaky(self):
        if not os.path.exists("tried"):
            open("tried", "w").close()
            self.fail("first time")
    @unittest.skip("not today")
    def test_f_skips(self): pass
    @unittest.expectedFailure
    def test_g_xfails(self): self.fail()
"""
DEVICES = """
import os, unittest, torch
class TestCPU(unittest.TestCase):
    device_type = "cpu"
    def test_one(self):
        if os.environ.get("LOSE_GPU") and torch.has_gpu(): os.remove(os.environ["GPU_FILE"])
    def test_two(self): pass
    def test_three(self): pass
if torch.has_gpu():
    class TestCUDA(TestCPU):
        device_type = "cuda"
"""
DEADLINE = """
from hypothesis import settings
vars(settings.default)["deadline"] = None
def test_is_off(): assert settings().deadline is None
"""
PROFILE = """
import os
def test_profile(): assert os.environ["PYTORCH_HYPOTHESIS_PROFILE"] == "pytorch_ci"
"""
SUITES = '[suites.endings]\nfiles = ["test_endings"]\n[suites.devices]\nfiles = ["test_devices.py"]\n'


@pytest.fixture
def run(kiln, tmp_path, monkeypatch):
    write(tmp_path / "site/torch", {"__init__.py": TORCH, "version.py": "__version__ = '9.1.0'"})
    write(tmp_path / "tree", {"version.txt": "9.1.0", "test/test_endings.py": ENDINGS, "test/test_devices.py": DEVICES})
    write(tmp_path, {"torchkiln.toml": SUITES, "gpu": ""})
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"))
    monkeypatch.setenv("GPU_FILE", str(tmp_path / "gpu"))

    def run(suite, *words, status=0):
        common = ("test", "--python", sys.executable, "--source=tree", "--format=json", "--suite", suite)
        return json.loads(kiln(*common, *words, status=status).out)["runs"][0]

    return run


def outcomes(result):
    return {case["name"].rpartition("::")[2]: case["outcome"] for case in result["tests"]}


def test_every_test_ends_with_an_outcome(run, kiln, tmp_path):
    result = run("endings", "--timeout=2s", status=1)
    assert list(outcomes(result).values()) == ["passed", "crashed", "timeout", "failed", "flaky", "skipped", "xfailed"]
    reports = tmp_path / "dist/other/test-endings"
    suite = ElementTree.parse(reports / "junit.xml").find("testsuite")
    assert [suite.get(key) for key in ("tests", "failures", "errors")] == ["7", "1", "2"]
    assert "&lt;b&gt;wrong" in (reports / "report.html").read_text(encoding="utf-8")
    for page in ("report.md", "report.html"):
        text = (reports / page).read_text(encoding="utf-8")
        assert ["falls_over" in text, "waits_for_ever" in text, "pluggy" in text.split("d_fails")[0]] == [
            True,
            True,
            False,
        ]
    again = shlex.split(result["tests"][3]["reproduce"], posix=sys.platform != "win32")
    assert "1 failed" in kiln(*again[1:], status=1).out
    history = json.loads((tmp_path / "dist/other/test-history.json").read_text())
    assert list(history["flaky"]) == ["test_endings.py::TestEndings::test_e_flaky"]


def test_skips_are_scoped_and_stale_ones_are_reported(run, tmp_path):
    rows = ['pattern = "*_[bc]_*"', 'pattern = "*crashes"', 'pattern = "*hangs"\nrun = false', 'pattern = "*passes"']
    rows += ['pattern = "*fails"\nrelease = ">=9"', 'pattern = "*flaky"\npython = "2.7"']
    write(tmp_path, {"torchkiln.toml": SUITES + "".join(f'[[skips]]\nreason = "known"\n{row}\n' for row in rows)})
    result = run("endings")
    assert list(outcomes(result).values())[:5] == ["passed", "skipped", "skipped", "skipped", "flaky"]
    assert ["matches nothing" in text for text in result["warnings"]] == [True, False]
    assert "test_a_passes now passes" in result["warnings"][1]


def test_a_lost_gpu_fails_the_run_or_shows_against_the_baseline(run, tmp_path):
    counts = run("devices", "--require-device=cuda")["counts"]
    assert [(count["device"], count["outcomes"]) for count in counts] == [
        ("cpu", {"passed": 3}),
        ("cuda", {"passed": 3}),
    ]
    run("devices")
    (tmp_path / "gpu").unlink()
    assert "cuda is required and unusable" in run("devices", "--require-device=cuda", status=1)["errors"][0]
    assert "test_devices.py::TestCUDA::test_one" in run("devices", "--strict", status=1)["removed"]


def test_a_gpu_that_vanishes_midway_fails_the_run(run, monkeypatch):
    monkeypatch.setenv("LOSE_GPU", "1")
    result = run("devices", "--require-device=cuda", status=1)
    assert "cuda vanished during the run" in result["errors"][0]
    assert {case["outcome"] for case in result["tests"] if case["device"] == "cuda"} == {"missing"}


def test_shards_keep_one_split_and_a_merge_proves_that_it_has_them_all(run, kiln, tmp_path):
    def merged(*numbers, status=0):
        return kiln("test", "--merge", *(f"shard-{number}/results.json" for number in numbers), status=status).out

    history = tmp_path / "kept/history.json"
    first = run("devices", "--shard=1/2", "--out=shard-1", f"--history={history}")["tests"]
    assert "shard 2/2 is absent" in merged(1, status=1)
    assert not (tmp_path / "dist/other/test-history.json").exists()
    durations = json.dumps({"schema": 1, "durations": {first[0]["name"]: 500, first[1]["name"]: 400, "other": 1}})
    write(tmp_path, {"kept/history.json": durations, "elsewhere/history.json": durations})
    run("devices", "--shard=2/2", "--out=shard-2", f"--history={history}")
    assert "6 passed" in merged(1, 2)
    run("devices", "--shard=2/2", "--out=shard-3", "--history=elsewhere/history.json")
    assert "divided the tests differently" in merged(1, 3, status=1)
    write(tmp_path, {"tree/test/helper.py": ""})
    run("devices", "--shard=2/2", "--out=shard-2", f"--history={history}")
    assert "different tests or settings" in merged(1, 2, status=1)


def test_a_spent_budget_continues(run):
    run("devices", "--time-budget=0.001s", status=75)
    begun = run("devices", "--time-budget=0.001s", status=75)
    assert {case["outcome"] for case in begun["tests"]} == {"passed", "pending"}
    done = run("devices")
    assert (done["run_id"], done["status"], done["collected"]) == (begun["run_id"], "passed", 6)


def test_a_run_is_not_continued_once_any_of_its_inputs_has_changed(run, kiln, tmp_path, monkeypatch):
    record = "Name: plug-in\nVersion: 1\n", "plug_in.py,,\n"
    write(
        tmp_path / "site",
        dict(zip(("plug_in-1.dist-info/METADATA", "plug_in-1.dist-info/RECORD"), record, strict=True)),
    )
    write(tmp_path, {"torchkiln.toml": SUITES + 'requirements = ["Plug_In"]\n', "site/plug_in.py": "A = 1"})
    words = ["test", "--python", sys.executable, "--source=tree", "--suite=devices", "--time-budget=0.001s"]
    changes = {
        "the tests": lambda: write(tmp_path, {"tree/test/expect/one.expect": "2"}),
        "torch": lambda: write(tmp_path, {"site/torch/__init__.py": TORCH.replace("One(1)", "One(2)")}),
        "the installed packages": lambda: write(tmp_path, {"site/plug_in.py": "A = 2"}),
        "the environment variables": lambda: monkeypatch.setenv("ATEN_CPU_CAPABILITY", "default"),
        "the time limit": lambda: words.append("--timeout=7m"),
    }
    kiln(*words, status=75)
    for name, change in changes.items():
        change()
        assert f"not continued, because of a change in {name}\n" in kiln(*words, status=75).err


@pytest.mark.skipif(os.name == "nt", reason="it sends a POSIX signal")
def test_a_run_that_is_cut_short_leaves_no_earlier_pass(run, kiln, tmp_path):
    write(tmp_path, {"out/results.json": '{"schema": 2}'})
    results = tmp_path / "out/results.json"
    words = ("test", "--python", sys.executable, "--source=tree", "--suite=devices", "--out=out")
    assert "Upgrade torchkiln" in kiln(*words, status=2).err
    results.write_text('{"schema": 1, "runs": []}')
    kiln(*words, "--suite=misspelt", status=2)
    assert results.exists()
    interrupts = f"import os, signal, time\nos.kill({os.getpid()}, signal.SIGINT)\ntime.sleep(600)\n"
    write(tmp_path, {"tree/test/test_devices.py": interrupts})
    kiln(*words, status=130)
    assert not results.exists()


def test_another_releases_tests_and_a_damaged_history_are_refused(run, kiln, tmp_path):
    words = ("test", "--python", sys.executable, "--source=tree", "--suite=devices")
    write(tmp_path, {"tree/version.txt": "9.2.0", "history.json": "{"})
    assert "the source is PyTorch 9.2.0" in kiln(*words, status=2).err
    assert "not a test history" in kiln(*words, "--history=history.json", status=2).err
    assert (tmp_path / "history.json").read_text() == "{"


def test_the_tests_get_a_hypothesis_whose_deadline_upstream_can_turn_off(run, tmp_path):
    write(tmp_path, {"tree/test/test_deadline.py": DEADLINE, "torchkiln.toml": '[suites.x]\nfiles = ["test_deadline"]'})
    assert outcomes(run("x")) == {"test_is_off": "passed"}


def test_random_inputs_are_fixed_unless_the_user_chooses_a_profile(run, tmp_path, monkeypatch):
    write(tmp_path, {"tree/test/test_inputs.py": PROFILE, "torchkiln.toml": '[suites.x]\nfiles = ["test_inputs"]'})
    monkeypatch.delenv("PYTORCH_HYPOTHESIS_PROFILE", raising=False)
    assert outcomes(run("x")) == {"test_profile": "passed"}
    monkeypatch.setenv("PYTORCH_HYPOTHESIS_PROFILE", "debug")
    assert outcomes(run("x", status=1)) == {"test_profile": "failed"}
