"""What a build needs and whether this machine has it. Nothing is downloaded or written."""

import os
import shutil
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from torchkiln.build import backends, compiling, farm, guard, workspace
from torchkiln.cache import conda, manifest, official_wheels, venvs
from torchkiln.commands.build import build_dir_of, check_machine, out_of
from torchkiln.commands.context import in_context
from torchkiln.core import resources
from torchkiln.core.shell import Shell
from torchkiln.core.units import format_size
from torchkiln.errors import KilnError
from torchkiln.inputs import machine, needs, obtain
from torchkiln.model import stores
from torchkiln.model.context import Context
from torchkiln.plan import Plan, Run
from torchkiln.plan.device import Need
from torchkiln.toolchain import environment, hosts, install


def _damage(ctx: Context, plan: Plan, run: Run) -> Iterator[tuple[str, str]]:
    """The fault and its remedy, for each damaged folder that the plan's build may use."""
    for folder, fault in _examined(ctx, plan, run):
        if fault:
            yield fault, f"The next build repairs {folder}; deleting that folder works too."


def _examined(ctx: Context, plan: Plan, run: Run) -> Iterator[tuple[Path, str | None]]:
    for packages in needs.conda_to_build(ctx, plan):
        yield conda.prefix_path(ctx, *packages), conda.damage(ctx, *packages)
    unpacked = "tar-*" if plan.source.kind == "path" else f"mirror-{plan.target.release}-*"
    yield from map(_sealed, filter(Path.is_dir, sorted(ctx.cache_dir.glob(f"sources/{unpacked}"))))
    root = build_dir_of(ctx, plan, run)
    # The end of the default name depends on a source that may not have been looked at yet.
    roots = [root] if run.build_dir else sorted(root.parent.glob(f"{root.name.rpartition('-')[0]}-*"))
    for build in map(workspace.Workspace, filter(Path.is_dir, roots)):
        yield _sealed(build.venv)
        yield build.root, guard.damage(build)


def _sealed(folder: Path) -> tuple[Path, str | None]:
    fault = manifest.fault(folder, None) if folder.is_dir() else None
    return folder, None if fault in (None, manifest.UNRECORDED) else f"in {folder}, {fault}"


def _tried(name: str, find: Callable[[], object]) -> Need:
    try:
        return Need(name, "ok", str(find()))
    except KilnError as problem:
        return Need(name, "missing", problem.message, problem.remedy or "")


@in_context
def doctor(ctx: Context, plan: Plan, run: Run = Run()) -> list[Need]:
    """What the plan needs, and whether this machine has it. A build can start unless a need is ``missing``."""
    host = _tried("host", partial(_host, ctx, plan, run))
    if host.status == "missing":
        return [host]
    if unwritable := list(_unwritable(ctx, plan, run)):
        return [host, *unwritable]
    of_environment = plan.toolchain.site.warnings
    return [
        host,
        *(_python(ctx, version, plan) for version in plan.target.python),
        _source(ctx, plan),
        *_base(ctx, plan),
        *_toolchain(ctx, plan),
        *_without_downloads(ctx, plan),
        *_other_machines(ctx),
        *(Need("damage", "warning", fault, remedy) for fault, remedy in _damage(ctx, plan, run)),
        *plan.device.needs(ctx, plan.target, cross=plan.toolchain.cross),
        *_machine(ctx, plan, run),
        *(Need("environment" if text in of_environment else "options", "warning", text) for text in plan.warnings),
    ]


def _host(ctx: Context, plan: Plan, run: Run) -> str:
    check_machine(ctx, plan, run)
    return f"{'cross-compiling for ' if plan.toolchain.cross else ''}{plan.target.platform.name}"


def _unwritable(ctx: Context, plan: Plan, run: Run) -> Iterator[Need]:
    cache = ctx.cache_dir
    in_cache = [cache / part for part in ("use", "locks", "downloads", "toolchains", "sources", "venvs")]
    places = (
        ("cache", [cache, *in_cache], "TORCHKILN_CACHE"),
        ("build folder", [build_dir_of(ctx, plan, run)], "--build-dir or TORCHKILN_BUILDS"),
        ("output folder", [out_of(ctx, plan, run)], "--out"),
    )
    for name, folders, option in places:
        if blocker := next(filter(None, map(_blocker, folders)), None):
            fault = "cannot be written" if blocker.is_dir() else "is not a folder"
            yield Need(name, "missing", f"{blocker} {fault}", f"Correct that, or choose another with {option}.")


def _blocker(folder: Path) -> Path | None:
    """What keeps `folder` from being made or written."""
    nearest = next(path for path in (folder, *folder.parents) if os.path.lexists(path))
    return None if nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK) else nearest


def _python(shell: Shell, version: str, plan: Plan) -> Need:
    name, python = f"Python {version}", venvs.installed_python(shell, version)
    if python is None and plan.toolchain.site.tools:
        return Need(name, "missing", "not installed", f"Debian's package is python{version}-dev.")
    if python is None:
        return Need(name, "will be fetched", "by uv")
    return _tried(name, partial(_with_headers, shell, python))


def _with_headers(shell: Shell, python: Path) -> Path:
    backends.include_dir(shell, python)
    return python


def _base(ctx: Context, plan: Plan) -> Iterator[Need]:
    if plan.base:
        yield Need("base", "ok" if official_wheels.is_here(ctx, plan.base) else "will be fetched", plan.base.name)


def _source(shell: Shell, plan: Plan) -> Need:
    described = plan.source
    patches = f"PyTorch {described.release} with {len(described.patches)} patches"
    needs_git = described.patches or described.kind not in ("path", "mirror")
    if needs_git and not shell.which("git"):
        return Need("source", "missing", "git is not installed", "Install git.")
    if described.kind == "path":
        return Need("source", "ok", f"{patches}, from {plan.overrides.source}")
    where = "the submodule, or else the mirror" if described.kind == "auto" else f"the {described.kind}"
    return Need("source", "ok" if described.present else "will be fetched", f"{patches}, from {where}")


def _of_the_machine(shell: Shell, plan: Plan) -> machine.Searches:
    if not plan.toolchain.site.tools:
        return machine.components(shell, plan)
    return {
        **machine.components(shell, plan),
        **machine.python_packages(shell, plan, machine.expected_requirements(plan)),
    }


def _without_downloads(ctx: Context, plan: Plan) -> Iterator[Need]:
    """What a build with ``--offline`` and an empty cache would lack. Any other takes the pinned tools."""
    if not obtain.may_take_machines_tools(plan):
        return
    for name, search in _of_the_machine(ctx, obtain.with_machines_tools(ctx, plan)).items():
        if name not in plan.toolchain.site.components:
            need = _tried(f"machine's {name}", search)
            if need.status == "missing":
                need = Need(
                    need.name, "warning", f"only a build with no downloads needs it: {need.detail}", need.remedy
                )
            yield need


def _toolchain(ctx: Context, plan: Plan) -> Iterator[Need]:
    target, spec, tools, kit = plan.target, plan.toolchain, plan.device.tools, None
    env = environment.inherited(ctx.env)
    for name, folder in install.places(ctx, spec, target).items():
        yield Need(name, "ok" if folder.is_dir() else "will be fetched", ", ".join(spec.summary()[name]))
    for name, search in _of_the_machine(ctx, plan).items():
        yield _tried(name, search)
    if spec.cuda_home:
        kit = tools.read(ctx, spec.cuda_home, target.platform)
        yield Need("toolkit", "ok", f"{kit.title} {kit.version} in {kit.home}")
        if target.cupti != "off":
            yield _tried("CUPTI", partial(tools.profiler, kit, target, plan.options))
    if target.platform.system != "linux":
        yield _tried("SDK", lambda: " ".join(*hosts.prepare(ctx, tools, target, kit, env).versions.items()))


def _other_machines(ctx: Context) -> Iterator[Need]:
    from torchkiln.cache import relay  # requests is slow to import.

    for store in stores.parse(ctx.cache.remote or ""):
        try:
            relay.check(store, ctx.env)
        except KilnError as problem:
            yield Need("remote cache", "missing", problem.message, problem.remedy or "")
    if ctx.cache.scheduler:
        yield _tried("sccache", partial(farm.sccache, ctx))
        try:
            status = farm.status(ctx.cache.scheduler)
            detail = f"{status.num_servers} workers with {status.num_cpus} cores"
            yield Need("farm", "ok" if status.num_servers else "warning", detail)
        except KilnError as problem:
            yield Need("farm", "warning", problem.message, problem.remedy or "")
    if ctx.cache.distcc_hosts:
        found = ctx.which("distcc")
        yield Need("distcc", "ok", found) if found else Need("distcc", "missing", "not on PATH", "Install distcc.")


def _machine(ctx: Context, plan: Plan, run: Run) -> Iterator[Need]:
    memory, each = resources.memory_bytes(), plan.device.memory_per_job(plan.profile, plan.options)
    jobs = compiling.job_count(plan, run, ctx.cache)
    detail = f"{format_size(memory)} and {resources.cores()} cores allow {jobs} jobs"
    if memory < each:
        yield Need("memory", "warning", detail, f"One job may take {format_size(each)}; add memory or swap.")
    else:
        yield Need("memory", "ok", detail)
    folder = build_dir_of(ctx, plan, run) if run.build_dir else build_dir_of(ctx, plan, run).parent
    free = shutil.disk_usage(next(path for path in (folder, *folder.parents) if path.exists())).free
    wanted, detail = plan.device.disk_bytes, f"{format_size(free)} free for {folder}"
    if free < wanted:
        yield Need("disk", "warning", detail, f"A first build may take {format_size(wanted)}; see TORCHKILN_CACHE.")
    else:
        yield Need("disk", "ok", detail)
