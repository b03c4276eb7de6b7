"""Build an extension against a torch, check the two together, and deliver it."""

import dataclasses
import shutil
import time
from collections.abc import Mapping
from itertools import product
from pathlib import Path

import msgspec
from msgspec.structs import replace

from torchkiln.audit.findings import Policy
from torchkiln.build import workspace as workspaces
from torchkiln.build.extension import planned, setting
from torchkiln.build.extension import source as extension_source
from torchkiln.build.extension.against import Torch
from torchkiln.build.extension.job import Job, make_wheel
from torchkiln.cache import venvs
from torchkiln.commands import extension_lock
from torchkiln.commands.context import in_context
from torchkiln.commands.extension_plan import ExtensionPlan, plan_extension
from torchkiln.commands.probe import TIMEOUT, probe
from torchkiln.core import console, files, stopping, temporary
from torchkiln.core.owned import Record
from torchkiln.core.units import Shard
from torchkiln.delivery import auditing, handover
from torchkiln.delivery.auditing import policy_for
from torchkiln.errors import KilnError, UsageError
from torchkiln.model import gpus, record
from torchkiln.model.context import Context
from torchkiln.model.targets import Flag
from torchkiln.plan import Plan, Run
from torchkiln.report import document
from torchkiln.report import probes as probe_report
from torchkiln.verify import installation, probes
from torchkiln.wheel import archive


class ExtensionResult(msgspec.Struct, frozen=True, kw_only=True):
    wheel: Path
    """It has passed the audit beside its torch, and imports with it."""
    options: dict[str, str]
    """The variables that its build was given."""
    build_dir: Path


@in_context
def extension(
    ctx: Context,
    name: str,
    torch: Path,
    *,
    source: str = extension_source.DEFAULT,
    options: Mapping[str, Flag] | None = None,
    arch: str | None = None,
    target: str | None = None,
    cuda_home: Path | None = None,
    jobs: int | None = None,
    out: Path | None = None,
    offline: bool = False,
    locked: bool = False,
    time_budget: float | None = None,
) -> ExtensionResult:
    """Build an extension against `torch`, which is a wheel, an environment or the Python of one.

    `name` is a known name, ``NAME==VERSION``, a folder, an sdist or ``git+URL``.
    The result has that torch's compiler, toolkit and local version, and requires exactly it. Its architectures are
    `arch`, or else torch's.
    It goes into `out`, by default the folder of a torch that was built here and otherwise ``dist/extensions``.
    """
    plan = plan_extension(
        ctx,
        name,
        torch,
        source=source,
        options=options,
        arch=arch,
        target=target,
        cuda_home=cuda_home,
        jobs=jobs,
        out=out,
    )
    made = carry_out(ctx, plan, offline=offline, locked=locked, time_budget=time_budget)
    assert made is not None
    return made


@in_context
def carry_out(
    ctx: Context,
    plan: ExtensionPlan,
    *,
    offline: bool = False,
    locked: bool = False,
    time_budget: float | None = None,
    shard: Shard | None = None,
) -> ExtensionResult | None:
    """A shard compiles its slice into the compiler cache, and makes no wheel."""
    deadline = time.monotonic() + time_budget if time_budget else None
    if (shard or deadline) and plan.target.platform.system == "windows":
        problem = "on Windows an extension is compiled without the cache, so its build cannot be taken in parts"
        raise UsageError(problem, "Leave --shard and --time-budget out.")
    ctx = ctx.obeying(offline=offline, lock=extension_lock.read(ctx, plan) if locked else None)
    source = extension_source.obtain(ctx, plan.source)
    if locked:
        extension_lock.obtain(ctx, plan, source)
    return _make(ctx, plan, source, deadline, shard)


def build_all(
    ctx: Context, plan: Plan, run: Run, built: record.BuildRecord, out: Path, deadline: float | None
) -> tuple[Path, ...]:
    """The extensions of ``build --with``, for each wheel that the build has delivered to `out`."""
    made = []
    wanted = zip(planned.asked(plan), planned.sources(ctx, plan), strict=True)
    for (asked, source), wheel in product(wanted, built.wheels):
        one = ExtensionPlan(
            source=extension_source.Wanted(name=source.name),
            torch=Torch(path=out / wheel.file, version=archive.parse_name(out / wheel.file)[1]),
            target=replace(plan.target, python=(wheel.python,)),
            given=asked.variables,
            cuda_home=plan.toolchain.cuda_home,
            jobs=run.jobs,
            out=out,
        )
        made.append(_make(ctx, one, source, deadline, None))
    return tuple(one.wheel for one in made if one)


def _make(
    ctx: Context, plan: ExtensionPlan, source: extension_source.Source, deadline: float | None, shard: Shard | None
) -> ExtensionResult | None:
    plan = plan.narrowed(source)
    torch, target, out, built = plan.torch, plan.target, plan.out, plan.torch.built
    variables, options = setting.settle_options(source.row, target, plan.given)
    spec = setting.toolchain_for(ctx, target, options, plan.cuda_home)
    job = Job(
        source=source,
        torch=torch,
        device=plan.device,
        target=target,
        variables=variables,
        options=options,
        toolchain=setting.install_toolchain(ctx, plan.device.tools, spec, target, built.toolchain if built else {}),
        jobs=plan.job_count,
        deadline=deadline,
        shard=shard,
    )
    root = workspaces.default_root(ctx, "extension", target.backend, files.digest(source.path, str(torch))[:8])
    workspaces.check_path(root, "TORCHKILN_BUILDS")
    with workspaces.opened(ctx, root) as workspace:
        ctx = ctx.noting_in(workspace.running)
        try:
            made = make_wheel(ctx, job, workspace)
        finally:
            handover.copy_logs(workspace, out)
        if made is None:
            console.step(f"This slice of {source.name} is in the compiler cache")
            return None
        wheel = workspace.wheels / made.file

        def on_verdict(passed: bool) -> None:
            if passed:
                _require_import(ctx, torch, wheel)
                _deliver(ctx, wheel, made, torch, out)

        policy, report = policy_for(ctx.config, built, None), f"audit-{archive.parse_name(wheel)[0]}"
        policy = replace(policy, arch=gpus.parse_archs(target.arch) or None)
        auditing.require_pass(ctx, [wheel], policy, out, report, before_reporting=on_verdict, beside=[torch.path])
    console.step(f"Built {out / made.file}")
    return ExtensionResult(wheel=out / made.file, options=variables, build_dir=root)


def _require_import(ctx: Context, torch: Torch, wheel: Path) -> None:
    if torch.python:
        report = _probe_beside(ctx, torch, torch.python, wheel)
    else:
        (report,) = probe(ctx, torch.path, extensions=[wheel], only=["pip-check", "import"]).reports
    if not report.passed:
        raise KilnError(
            f"{wheel.name} does not work with {torch}:\n{document.as_text(probe_report.blocks([report]))}",
            f"Correct that, and run the same command. The wheel stays in {wheel.parent}.",
        )


def _probe_beside(ctx: Context, torch: Torch, python: Path, wheel: Path) -> probes.Report:
    """The wheel gets an environment of its own, which borrows from the user's. Its neighbours are not judged."""
    with temporary.folder(ctx.cache_dir / "venvs", "test") as work:
        interpreter, borrowed = venvs.create(ctx, work / "env", python), work / "borrowed.txt"
        files.write_if_changed(borrowed, "\n".join(torch.distributions(ctx) - {archive.parse_name(wheel)[0]}))
        venvs.install(ctx, interpreter, [f"--excludes={borrowed.as_uri()}", wheel])
        site = torch.lend_to(ctx, interpreter)
        with installation.of_interpreter(ctx, str(interpreter)) as installed:
            alone = dataclasses.replace(
                installed,
                identity=replace(installed.identity, search=[str(site)]),
                env={**installed.env, "PYTHONDONTWRITEBYTECODE": "1"},
            )
            return probes.run(ctx, alone, Policy(), "none", ["import"], TIMEOUT)


def _deliver(ctx: Context, wheel: Path, made: record.WheelRecord, torch: Torch, out: Path) -> None:
    """Beside its torch, the wheel enters ``build.json`` in place of an earlier one of that extension."""
    key = (made.file.partition("-")[0], made.python)
    owned = Record(out)
    with handover.locked(ctx, out), stopping.deferred():
        with owned.replacing(out / made.file) as scratch:
            shutil.copyfile(wheel, scratch)
        if torch.python or (built := record.beside(out / torch.path.name)) is None:
            return
        kept = tuple(one for one in built.extensions if (one.file.partition("-")[0], one.python) != key)
        for name in {one.file for one in built.extensions} - {one.file for one in (*kept, made)}:
            owned.remove(out / Path(name).name)
        record.write(out, replace(built, extensions=(*kept, made)))
