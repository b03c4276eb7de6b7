"""Use a build as its consumers would: each probe in its own process, in an empty folder, with a time limit."""

import json
import shutil
import subprocess
import tempfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec

from torchkiln.audit.model import Policy
from torchkiln.core import console, files
from torchkiln.fetch import venvs
from torchkiln.verify import children, toolkit
from torchkiln.verify.installation import Installation

REQUIREMENTS = ("numpy", "setuptools", "ninja", "cmake<4")
PIP_CHECK = "pip-check"
FIND_PACKAGE = "find-package"
# Each but the first is a function in inside/probe_<module>.py.
PROBES = {
    PIP_CHECK: "",
    "import": "loading.without_driver",
    "decoys": "loading.with_decoys",
    "before-numpy": "loading.before_numpy",
    "after-numpy": "loading.after_numpy",
    "features": "runtime.features",
    "libraries": "runtime.libraries",
    "numpy": "runtime.numpy_round_trip",
    "training": "runtime.training",
    "compile": "runtime.compiled",
    "extension": "cxx.extension",
    FIND_PACKAGE: "cxx.find_package",
    "cuda-kernel": "devices.kernel",
    "cudnn": "devices.cudnn",
    "nvrtc": "devices.nvrtc",
    "cuda-profile": "devices.profile",
    "mps": "devices.mps",
}
DEVICE_PROBES = {"cuda": "cuda-kernel", "mps": "mps"}


class Verdict(msgspec.Struct, frozen=True):
    name: str
    status: str
    """``passed``, ``failed`` or ``not run``."""
    detail: str
    seconds: float = 0
    log: str = ""


class Report(msgspec.Struct, frozen=True):
    subject: str
    probes: list[Verdict]

    @property
    def passed(self) -> bool:
        """A run in which nothing could be tried has shown nothing."""
        statuses = {verdict.status for verdict in self.probes}
        return "passed" in statuses and "failed" not in statuses


def run(installed: Installation, policy: Policy, device: str, names: Sequence[str], timeout: float) -> Report:
    settings: dict[str, Any] = {
        "builds": str(files.builds_dir()),
        "cuda": installed.identity.cuda,
        "cupti": policy.cupti,
        "device": device,
        "emulated": installed.emulated,
        "features": policy.features,
    }
    # A required device is always tried.
    chosen = [name for name in PROBES if not names or name in names or name == DEVICE_PROBES.get(device)]
    verdicts = []
    for name in chosen:
        started = time.monotonic()
        if name == FIND_PACKAGE:
            settings["toolkit"] = toolkit.cmake_defines(installed)
        verdict = _pip_check(installed) if name == PIP_CHECK else _in_child(name, installed, settings, timeout)
        verdicts.append(msgspec.structs.replace(verdict, seconds=round(time.monotonic() - started, 1)))
        console.info(f"probe {name}: {verdict.status}")
    return Report(installed.name, verdicts)


def _pip_check(installed: Installation) -> Verdict:
    if installed.emulated:
        return Verdict(PIP_CHECK, "not run", "installers cannot examine an emulated environment")
    if "torch" not in installed.identity.distributions:
        return Verdict(PIP_CHECK, "not run", "this torch has no package metadata")
    # In a user's environment, other packages' quarrels are not this build's fault.
    faults = [line for line in venvs.check(installed.python) if installed.artifact or "package `torch`" in line]
    return Verdict(PIP_CHECK, "failed" if faults else "passed", "; ".join(faults) or "requirements are met")


def _in_child(name: str, installed: Installation, settings: Mapping[str, Any], timeout: float) -> Verdict:
    folder = Path(tempfile.mkdtemp(prefix="torchkiln-"))
    env = {
        **installed.env,
        "TORCHKILN_PYTHON": str(installed.python),
        # A cache would let another build's work pass for this one's.
        "TORCHINDUCTOR_CACHE_DIR": str(folder / "inductor"),
        "PYTORCH_KERNEL_CACHE_PATH": str(folder),
    }
    command = [str(installed.python), str(children.script("probe")), PROBES[name], json.dumps(settings)]
    try:
        with (folder / "log").open("wb") as log:
            child = subprocess.Popen(
                command,
                cwd=folder,
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        try:
            ending = children.ending(child.wait(timeout))
        except subprocess.TimeoutExpired:
            ending = f"did not finish in {timeout:g} s"
        finally:
            children.kill(child)
            child.wait()
        # A crash at exit fails a probe that had already passed.
        finished = child.returncode == 0 and (folder / "verdict.json").is_file()
        status, detail = (
            json.loads((folder / "verdict.json").read_bytes()) if finished else ("failed", f"the process {ending}")
        )
        output = children.last_words(folder / "log") if status == "failed" else ""
        return Verdict(name, status, detail.strip().partition("\n")[0], log=output)
    finally:
        shutil.rmtree(folder, ignore_errors=True)
