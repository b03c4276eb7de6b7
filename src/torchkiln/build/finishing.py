"""How a build ends, for torch and for an extension alike: its wheel is repaired, and noted for the next run."""

from collections.abc import Iterable
from pathlib import Path

from torchkiln.build.workspace import Finished, Workspace
from torchkiln.core import console, files
from torchkiln.model.context import Context
from torchkiln.model.record import WheelRecord
from torchkiln.model.targets import Target
from torchkiln.plan.device import Device
from torchkiln.toolchain.install import Toolchain
from torchkiln.wheel import zips
from torchkiln.wheel.archive import Wheel
from torchkiln.wheel.repair import repair_unpacked
from torchkiln.wheel.spec import RepairSpec


def unchanged(workspace: Workspace, python: str, inputs: str) -> Finished | None:
    """Return what an earlier run made from the same `inputs`, if its wheel is still whole."""
    done = workspace.state.finished.get(python)
    if done is None or done.inputs != inputs or not workspace.holds(done.wheel):
        return None
    console.step(f"Nothing has changed since {done.wheel.file} was built")
    return done


def repair_spec(
    ctx: Context, device: Device, target: Target, chain: Toolchain, workspace: Workspace, library_dirs: Iterable[Path]
) -> RepairSpec:
    """Return what the toolchain and the build folder tell a repair."""
    return RepairSpec(
        target=target,
        runtime=device.runtime,
        library_dirs=tuple(library_dirs),
        build_paths=(workspace.root, *chain.folders.values(), ctx.cache_dir),
        versions=chain.versions,
        cupti_library=chain.cupti,
        outside=chain.outside,
        epoch=zips.source_date(ctx),
    )


def repair(ctx: Context, workspace: Workspace, wheel: Wheel, spec: RepairSpec, python: str) -> WheelRecord:
    """Write the repaired wheel into the workspace. A failure leaves nothing there."""
    path = repair_unpacked(ctx, wheel, workspace.wheels, spec)
    return WheelRecord(
        file=path.name, python=python, sha256=files.sha256(path), bytes=path.stat().st_size, edits=tuple(wheel.edits)
    )


def note(workspace: Workspace, done: Finished) -> None:
    """`done` takes the place of the earlier wheel for its Python."""
    earlier = workspace.state.finished.get(done.wheel.python)
    if earlier and earlier.wheel.file != done.wheel.file:
        (workspace.wheels / earlier.wheel.file).unlink(missing_ok=True)
    workspace.state.finished[done.wheel.python] = done
    workspace.save()
