"""The quick probes that end a build. A wheel that fails one is not delivered."""

from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace
from packaging.tags import platform_tags

from torchkiln.audit.findings import Policy
from torchkiln.build.workspace import Probed, Workspace
from torchkiln.cache import venvs
from torchkiln.core import console, files
from torchkiln.devices import runtimes
from torchkiln.errors import KilnError
from torchkiln.inputs import needs
from torchkiln.model import cpus
from torchkiln.model.context import Context
from torchkiln.model.record import BuildRecord, ProbeRecord, WheelRecord
from torchkiln.report import document
from torchkiln.report import probes as report
from torchkiln.verify import installation, probes
from torchkiln.wheel import archive as wheels

_TIMEOUT = 300.0


def run(ctx: Context, workspace: Workspace, built: BuildRecord, policy: Policy) -> tuple[ProbeRecord, ...]:
    """Probe each wheel, unless the same probes have passed on the same bytes."""
    policy = replace(policy, features={**policy.features, "USE_NUMPY": built.effective.get("USE_NUMPY") != "OFF"})
    found: list[ProbeRecord] = []
    for wheel in built.wheels:
        if obstacle := _obstacle(workspace.wheels / wheel.file, built):
            found += _not_run(wheel, probes.QUICK, obstacle)
            continue
        inputs = files.digest(wheel.sha256, policy.features, files.own_digest())
        earlier = workspace.state.probed.get(wheel.python)
        if earlier is None or earlier.inputs != inputs:
            with workspace.timed("probes"):
                workspace.state.probed[wheel.python] = Probed(inputs, _probe(ctx, workspace, wheel, policy))
        found += workspace.state.probed[wheel.python].probes
    return tuple(found)


def _obstacle(wheel: Path, built: BuildRecord) -> str | None:
    """Why this machine cannot run the wheel."""
    platforms = {tag.platform for tag in wheels.parse_name(wheel)[2]}
    if platforms.isdisjoint(platform_tags()):
        return f"this machine cannot run a wheel for {min(platforms)}"
    return cpus.why_not_here(cpus.find(built.cpu))


def _not_run(wheel: WheelRecord, names: Sequence[str], reason: str) -> list[ProbeRecord]:
    return [ProbeRecord(name=name, status="not run", detail=reason, wheel=wheel.file) for name in names]


def _probe(ctx: Context, workspace: Workspace, wheel: WheelRecord, policy: Policy) -> tuple[ProbeRecord, ...]:
    path = workspace.wheels / wheel.file
    with wheels.opened(path) as archive:
        names = archive.namelist()
    # Every probe but the first computes with tensors. PyTorch itself cannot be imported without this package.
    computes = f"{needs.LAYERS}/__init__.py" in names
    chosen = probes.QUICK if computes else probes.QUICK[:1]
    numpy = needs.numpy_of(ctx, workspace.source) if computes else []
    is_cached = _fetch(ctx, wheel.python, [*wheels.requirements(path), *numpy])
    ctx = ctx.obeying(offline=is_cached)
    with installation.of_wheel(ctx, path, None, numpy) as installed:
        result = probes.run_quickly(ctx, installed, policy, chosen, _TIMEOUT, workspace.root)
    if not result.passed:
        console.info(document.as_text(report.blocks([result])))
        last = result.probes[-1]
        raise KilnError(
            f"{wheel.file} fails the probe {last.name}, so nothing was delivered: {last.detail}",
            f"Correct the cause, and run the same command. `torchkiln probe {path}` runs every probe on that wheel.",
        )
    done = [ProbeRecord(name=v.name, status=v.status, detail=v.detail, wheel=wheel.file) for v in result.probes]
    return (*done, *_not_run(wheel, probes.QUICK[len(chosen) :], "this torch has no torch.nn"))


def _fetch(ctx: Context, python: str, requirements: Sequence[str]) -> bool:
    """Whether to install from the cache. Offline and under a lock, the build saw to that before it compiled."""
    if ctx.offline or ctx.lock or not requirements:
        return True
    # These are gigabytes. uv keeps them unpacked and links them, where from our cache each build would unpack them.
    if any(line.startswith(runtimes.PACKAGE_PREFIXES) for line in requirements):
        return False
    return venvs.wheels_for(ctx, venvs.find_python(ctx, python), requirements) is not None
