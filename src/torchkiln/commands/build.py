"""Carry a plan out: fetch, build, audit, probe and deliver."""

import os
import time
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import msgspec
from msgspec.structs import replace

from torchkiln import source
from torchkiln.build import guard
from torchkiln.build import workspace as workspaces
from torchkiln.build.pipeline import Build
from torchkiln.cache import venvs
from torchkiln.commands import extension
from torchkiln.commands.context import check_folder, in_context
from torchkiln.core import console
from torchkiln.core.shell import Shell
from torchkiln.delivery import handover
from torchkiln.inputs import obtain
from torchkiln.model import record
from torchkiln.model.context import Context
from torchkiln.model.record import BuildRecord, SourceRecord
from torchkiln.plan import Plan, Run, official
from torchkiln.toolchain import hosts


class BuildResult(msgspec.Struct, frozen=True, kw_only=True):
    build_dir: Path
    out: Path
    version: str
    """As the fetched source settled it."""
    source: SourceRecord
    """The patched tree that was built, or that an early stop has left."""
    wheels: tuple[Path, ...] = ()
    """They have passed the audit and the quick probes. A shard or an early stop makes none."""
    record: BuildRecord | None = None
    """What ``build.json`` holds, if wheels were made."""
    extensions: tuple[Path, ...] = ()
    """The wheels of ``--with``."""


def out_of(shell: Shell, plan: Plan, run: Run) -> Path:
    return shell.path(run.out or Path("dist", plan.target.name)).absolute()


def build_dir_of(ctx: Context, plan: Plan, run: Run) -> Path:
    """Until the source is fetched, the default's last eight characters are not known."""
    if run.build_dir:
        return ctx.path(run.build_dir).resolve()
    key = plan.source.origin.key if plan.source.origin else "0" * 8
    return workspaces.default_root(ctx, plan.target.name, plan.profile, key)


def check_machine(ctx: Context, plan: Plan, run: Run) -> None:
    """What keeps this machine from a plan that is sound. ``doctor`` and ``build`` both ask here."""
    compiles = run.stop_after != "source"
    if compiles:
        hosts.check(plan.target, ctx.config.host())
        workspaces.check_for_compilers(ctx.cache_dir, "TORCHKILN_CACHE", toolchains=True)
    if plan.toolchain.cuda_home:
        if compiles:
            workspaces.check_for_compilers(plan.toolchain.cuda_home, "--cuda-home")
        plan.device.tools.read(ctx, plan.toolchain.cuda_home, plan.target.platform)
    option = "--build-dir" if run.build_dir else "--build-dir or TORCHKILN_BUILDS"
    workspaces.check_path(build_dir_of(ctx, plan, run), option, windows=os.name == "nt" and compiles)
    if compiles:
        workspaces.check_for_compilers(build_dir_of(ctx, plan, run), option)


@in_context
def build(ctx: Context, plan: Plan, run: Run = Run()) -> BuildResult:
    """Build the plan's wheels, audit and probe them, and put them with ``build.json`` into the output folder.

    The same call continues a build that was stopped, and does next to nothing if nothing has changed.
    """
    deadline = time.monotonic() + run.time_budget if run.time_budget else None
    out = check_folder(ctx, out_of(ctx, plan, run))
    check_machine(ctx, plan, run)
    if run.makes_wheels:
        handover.announce(ctx, out)
    for warning in plan.warnings:
        console.warn(warning)
    ctx, settled = obtain.for_build(ctx, plan, run)
    for warning in (warning for warning in settled.warnings if warning not in plan.warnings):
        console.warn(warning)
    if lacking := [one.feature for one in official.differences(settled)]:
        console.info(f"Unlike the official wheel, this one will lack: {', '.join(lacking)}. --dry-run says more")
    return _carry_out(ctx, settled, run, out, deadline)


def _carry_out(ctx: Context, plan: Plan, run: Run, out: Path, deadline: float | None) -> BuildResult:
    pythons = {version: venvs.find_python(ctx, version) for version in plan.target.python}
    assert plan.source.origin is not None
    with workspaces.opened(ctx, build_dir_of(ctx, plan, run)) as workspace, ExitStack() as ending:
        ctx = ctx.noting_in(workspace.running)
        with workspace.timed("source"):
            tree = source.prepare(ctx, plan.source.origin, plan.target, workspace.source)
        ending.callback(source.end_run, ctx, tree.path)
        result = BuildResult(build_dir=workspace.root, out=out, version=plan.version, source=tree.record)
        with workspace.timed("toolchain"):
            obtain.before_compiling(ctx, plan, run, tree)
        if run.stop_after == "source":
            console.step(f"The patched source is in {tree.path}")
            return result
        try:
            clear_out = partial(handover.remove_previous_wheels, ctx, out)
            with guard.guarded(ctx, workspace):
                built = Build(ctx, plan, run, workspace, tree, deadline, clear_out).make_wheels(pythons)
            if built is None:
                return result
            wheels = handover.deliver(ctx, workspace, built, plan.target.platform, out)
            extensions = extension.build_all(ctx, plan, run, built, out, deadline)
            built = record.read(out / record.FILE_NAME)
            return replace(result, source=built.source, wheels=tuple(wheels), record=built, extensions=extensions)
        finally:
            handover.copy_logs(workspace, out)
