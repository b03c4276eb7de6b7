import os
import re
from contextlib import suppress

import pytest
from support import nvidia_smi

from torchkiln import api

posix = pytest.mark.skipif(os.name == "nt", reason="the stand-in for nvidia-smi is a script")
PRINTED = {
    "NVIDIA H100 80GB HBM3": "9.0",
    "NVIDIA A100-SXM4-80GB": "8.0",
    "NVIDIA A100 80GB PCIe MIG 1g.10gb": "8.0",
    "Tesla V100-PCIE-32GB": "7.0",
    "Tesla K40m": "3.5",
    "NVIDIA GeForce RTX 4070 Ti SUPER": "8.9",
    "NVIDIA GeForce RTX 4090 D": "8.9",
    "NVIDIA GeForce RTX 3050 Ti Laptop GPU": "8.6",
    "GeForce GTX 1660 Ti with Max-Q Design": "7.5",
    "NVIDIA GeForce GTX 1060 6GB": "6.1",
    "NVIDIA TITAN X (Pascal)": "6.1",
    "NVIDIA GeForce GTX TITAN X": "5.2",
    "Quadro RTX 6000": "7.5",
    "NVIDIA RTX 6000 Ada Generation": "8.9",
    "NVIDIA RTX 4000 SFF Ada Generation": "8.9",
    "NVIDIA RTX PRO 6000 Blackwell Server Edition": "12.0",
    "NVIDIA RTX PRO 6000 Blackwell Max-Q Workstation Edition": "12.0",
    "NVIDIA GH200 144G HBM3e": "9.0",
    "NVIDIA H20-3e": "9.0",
    "NVIDIA B300 SXM6 AC": "10.3",
    "NVIDIA A10-24Q": "8.6",
    "Orin (nvgpu)": "8.7",
    "Kepler+Tesla": "3.7",
    "Ampere+Tegra": "8.7",
    "NVIDIA Thor": "11.0",
    "NVIDIA GB10": "12.1",
    "GPU 0: NVIDIA L40S (UUID: GPU-5d1c6e3a-0b7e-41c2-9c55-3f1e8a7d2b90)": "8.9",
}


def planned_archs(words):
    """Whichever toolkit and release can build for them."""
    for release, cuda in (("2.16", None), ("2.7", "11.8")):
        with suppress(api.UsageError):
            overrides = api.Overrides(arch=words, release=release, cuda=cuda, cuda_home=cuda and "/absent")
            return api.plan(api.load(), "linux-aarch64-cuda", overrides).target.arch
    return None


@pytest.mark.parametrize("name", PRINTED)
def test_names_are_read_as_nvidia_smi_prints_them(name):
    assert planned_archs(name) == (PRINTED[name],)
    assert planned_archs(f"{name}+PTX") == (f"{PRINTED[name]}+PTX",)


@pytest.mark.parametrize(
    ("name", "only_arm"),
    [("h100", False), ("gh200", True), ("DGX Spark", True), ("12.1", True), ("orin", True), ("Hopper", False)],
)
def test_arm_only_machines(planned, name, only_arm):
    assert ("linux-aarch64-cuda" in planned(f"linux-cuda --arch '{name}'")["said"]) == only_arm


@pytest.mark.parametrize("name", ["gfx90a", "MI300X", "AMD Radeon RX 7900 XTX"])
def test_an_amd_gpu_is_refused_plainly(kiln, name):
    assert "ROCm" in kiln("build", "linux-cuda", "--arch", name, "--dry-run", status=2).err


@posix
def test_this_machine(planned, tmp_path, monkeypatch):
    nvidia_smi.install(tmp_path, monkeypatch, [("Some Later GPU", "12.0"), nvidia_smi.H100, nvidia_smi.H100])
    assert planned("linux-cuda --arch 8.0,Native+PTX")["arch"] == ["8.0", "9.0", "12.0+PTX"]


@posix
def test_an_old_driver_gives_only_the_name(tmp_path, monkeypatch):
    nvidia_smi.install(tmp_path, monkeypatch, [("Tesla K80", "3.7")], "470.256.02")
    assert planned_archs("native") == ("3.7",)


@posix
def test_no_gpu(planned, kiln, tmp_path, monkeypatch):
    native = ("build", "linux-cuda", "--arch=native", "--dry-run")
    monkeypatch.setenv("PATH", str(tmp_path))
    assert "not on PATH" in kiln(*native, status=2).err
    assert planned("linux-cuda --arch 8.6")["arch"] == ["8.6"]
    nvidia_smi.install(tmp_path, monkeypatch, [])
    assert re.search(r"no NVIDIA GPU.*No devices were found", kiln(*native, status=2).err)
