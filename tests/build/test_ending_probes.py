"""A build ends by using its wheel, and delivers none that does not work."""

import json

import pytest
from packaging import tags
from support import machine
from support.files import write

pytestmark = [pytest.mark.linux, pytest.mark.network]
BUILD = ("build", "linux-cpu")
QUICK = "import features libraries numpy training fbgemm nnpack itt tcp-store rpc".split()


def test_only_a_wheel_that_works_is_delivered(project, kiln, monkeypatch):
    out = project.path / "dist/linux-cpu"
    assert "0 warnings; imported, 1 probe passed" in project.torchkiln(*BUILD).stderr
    recorded = json.loads((out / "build.json").read_text())["probes"]
    assert [probe["name"] for probe in recorded] == QUICK
    assert (recorded[0]["status"], recorded[0]["detail"]) == ("passed", "torch 2.7.0+cpu")
    assert {(probe["status"], probe["detail"]) for probe in recorded[1:]} == {("not run", "this torch has no torch.nn")}

    # The same bytes are not probed twice.
    assert "in a new environment" not in project.torchkiln(*BUILD, "--offline").stderr
    assert json.loads((out / "build.json").read_text())["probes"] == recorded

    # No audit can see this.
    source = project.tree / "c10/Text.cpp"
    sound = source.read_text()
    source.write_text(f"{sound}__attribute__((constructor)) static void miscompiled() {{ __builtin_trap(); }}\n")
    for _ in range(2):
        said = project.torchkiln(*BUILD, status=1).stderr
        assert "fails the probe import, so nothing was delivered" in said and "SIGILL" in said and "PASS" not in said
        assert not [*out.glob("*.whl"), *out.glob("audit.*")] and list(out.glob("previous/*/*.whl"))

    # A torch with layers gets the later probes, and NumPy. This one imports, and cannot say what it has.
    source.write_text(sound)
    write(project.tree, {"torch/nn/__init__.py": "import numpy\n"})
    with (project.tree / "torch/__init__.py").open("a") as package:
        package.write("from torch import nn\n")
    for words in ((), ("--offline",)):
        said = project.torchkiln(*BUILD, *words, status=1).stderr
        assert "1 passed, 1 failed" in said and "fails the probe features" in said

    # On a machine whose C library is too old for the wheel, the verdict says that it was not imported.
    monkeypatch.chdir(project.path)
    machine.taking_only(monkeypatch, [tag for tag in tags.platform_tags() if "2_5_" in tag])
    said = kiln(*BUILD, "--build-dir", next(project.path.with_name("builds").glob("linux-cpu-*"))).err
    for verdict in (said, (out / "audit.md").read_text()):
        assert "; not imported, as this machine cannot run a wheel for manylinux" in verdict
    assert {probe.status for probe in project.record("linux-cpu").probes} == {"not run"}
