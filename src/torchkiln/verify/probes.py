"""Use a build as its consumers would: each probe in its own process, in an empty folder, with a time limit."""

import json
import subprocess
import tempfile
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from torchkiln.audit.findings import Policy
from torchkiln.cache import venvs
from torchkiln.core import console, temporary
from torchkiln.core.process import Child
from torchkiln.core.shell import Shell
from torchkiln.devices import backends
from torchkiln.model.context import Context
from torchkiln.verify import children, extensions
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
    "cpu-kernels": "runtime.kernels",
    "numpy": "runtime.numpy_round_trip",
    "training": "runtime.training",
    "fbgemm": "libraries.fbgemm",
    "nnpack": "libraries.nnpack",
    "itt": "libraries.itt",
    "tcp-store": "libraries.tcp_store",
    "rpc": "libraries.rpc",
    "compile": "runtime.compiled",
    "extension": "cxx.extension",
    FIND_PACKAGE: "cxx.find_package",
    "cuda-kernel": "devices.kernel",
    "cuda-libraries": "devices.libraries",
    "cudnn": "devices.cudnn",
    "attention": "devices.attention",
    "nvrtc": "devices.nvrtc",
    "cuda-profile": "devices.profile",
    "mps": "devices.mps",
}
_IMPORT = "import"
QUICK = (_IMPORT, "features", "libraries", "numpy", "training", "fbgemm", "nnpack", "itt", "tcp-store", "rpc")
"""Those that end a build. They need no compiler and no GPU."""
# A probe ends itself at its time limit. One that cannot even do that is killed this much later.
_GRACE_SECONDS = 20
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


def _settings(installed: Installation, policy: Policy, device: str, timeout: float, builds: Path) -> dict[str, Any]:
    return {
        "builds": str(builds),
        "cuda": installed.identity.cuda,
        "cupti": policy.cupti,
        "device": device,
        "features": policy.features,
        "timeout": timeout,
    }


def _consumer_defines(ctx: Context, installed: Installation) -> dict[str, str]:
    """Empty if no toolkit is needed or to be had. One is installed only for a wheel, which needs a network anyway."""
    defines: dict[str, str] = {}
    if version := installed.identity.cuda:
        for device in backends.ALL.values():
            defines |= device.tools.consumer_defines(ctx, version, may_install=bool(installed.artifact))
    return defines


def run_quickly(
    shell: Shell, installed: Installation, policy: Policy, names: Sequence[str], timeout: float, build: Path
) -> Report:
    """Stop at the first failure. The probes share a process, as most of the time of each would go to the import."""
    settings = _settings(installed, policy, "none", timeout, build)
    return Report(installed.name, _in_child(shell, {name: PROBES[name] for name in names}, installed, settings))


def run(
    ctx: Context, installed: Installation, policy: Policy, device: str, names: Sequence[str], timeout: float
) -> Report:
    settings = _settings(installed, policy, device, timeout, ctx.builds_dir)
    # A required device is always tried.
    chosen = [name for name in PROBES if not names or name in names or name == DEVICE_PROBES.get(device)]
    verdicts: list[Verdict] = []

    def attempt(name: str, function: str, /, **more: object) -> None:
        started = time.monotonic()
        verdict = (
            _in_child(ctx, {name: function}, installed, settings | more)[0] if function else _pip_check(ctx, installed)
        )
        verdicts.append(msgspec.structs.replace(verdict, seconds=round(time.monotonic() - started, 1)))
        console.info(f"probe {name}: {verdict.status}")

    for name in chosen:
        # Under emulation, importing torch only to learn this would take minutes.
        if installed.emulated and name != DEVICE_PROBES.get(device) and (lacking := _hardware_or_tool(name)):
            verdicts.append(Verdict(name, "not run", f"there is no {lacking} under emulation"))
            continue
        attempt(name, PROBES[name], toolkit=_consumer_defines(ctx, installed) if name == FIND_PACKAGE else {})
        # Extensions are not to blame for a torch that does not import.
        if name == _IMPORT and verdicts[-1].status != "failed":
            for extension in extensions.installed(installed.identity.search):
                attempt(f"{_IMPORT} {extension.name}", "extensions.imports", **msgspec.structs.asdict(extension))
    return Report(installed.name, verdicts)


def _hardware_or_tool(name: str) -> str | None:
    """What the probe needs beside torch."""
    if name in ("compile", "extension", FIND_PACKAGE):
        return "compiler"
    return "GPU" if PROBES[name].startswith("devices.") else None


def _pip_check(shell: Shell, installed: Installation) -> Verdict:
    if installed.emulated:
        return Verdict(PIP_CHECK, "not run", "installers cannot examine an emulated environment")
    if "torch" not in installed.identity.distributions:
        return Verdict(PIP_CHECK, "not run", "this torch has no package metadata")
    # In a user's environment, other packages' quarrels are not this build's fault.
    faults = [line for line in venvs.check(shell, installed.python) if installed.artifact or "package `torch`" in line]
    return Verdict(PIP_CHECK, "failed" if faults else "passed", "; ".join(faults) or "requirements are met")


def _in_child(
    shell: Shell, functions: Mapping[str, str], installed: Installation, settings: Mapping[str, Any]
) -> list[Verdict]:
    with temporary.folder(Path(tempfile.gettempdir()), "torchkiln") as folder:
        env = {
            **installed.env,
            "TORCHKILN_PYTHON": str(installed.python),
            # A cache would let another build's work pass for this one's.
            "TORCHINDUCTOR_CACHE_DIR": str(folder / "inductor"),
            "PYTORCH_KERNEL_CACHE_PATH": str(folder),
        }
        script = children.script("probe")
        command = [str(installed.python), str(script), ",".join(functions.values()), json.dumps(settings)]
        code = None
        with (
            Child(shell, command, cwd=folder, env=env, log=folder / "log") as child,
            suppress(subprocess.TimeoutExpired),
        ):
            code = child.wait(settings["timeout"] * len(functions) + _GRACE_SECONDS)
        output, said = children.last_words(folder / "log"), folder / "verdict.json"
        answers = json.loads(said.read_bytes() or "[]") if said.is_file() else []
    has_finished = len(answers) == len(functions) or any(status == "failed" for status, _ in answers)
    ending = None
    if code is None or children.timed_out(output):
        ending = f"did not finish in {settings['timeout']:g} s"
    elif code or not has_finished:
        ending = children.ending(code)
    if ending:
        # A crash at exit fails the last probe, though it had passed.
        answers = [*(answers[:-1] if has_finished else answers), ("failed", f"the process {ending}")]
    return [
        Verdict(name, status, detail.strip().partition("\n")[0], log=output if status == "failed" else "")
        for name, (status, detail) in zip(functions, answers, strict=False)
    ]
