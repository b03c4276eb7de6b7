"""Build an extension against a torch wheel, check the two together, and deliver it."""

import shutil
from collections.abc import Mapping
from itertools import product
from pathlib import Path

import msgspec
from msgspec.structs import replace

from torchkiln.audit.examine import examine
from torchkiln.audit.findings import Policy
from torchkiln.build import workspace as workspaces
from torchkiln.build.extension import planned, setting
from torchkiln.build.extension import source as extension_source
from torchkiln.build.extension.job import Job, make_wheel
from torchkiln.cache import rules
from torchkiln.commands.context import check_folder, in_context
from torchkiln.commands.probe import probe
from torchkiln.core import ambient, console, files, secrets, stopping
from torchkiln.core.owned import Record
from torchkiln.delivery import auditing, handover
from torchkiln.delivery.auditing import named_target, policy_for
from torchkiln.devices import vendors
from torchkiln.errors import KilnError, UsageError
from torchkiln.inspect import artifact
from torchkiln.model import gpus, record
from torchkiln.model.context import Context
from torchkiln.model.targets import Flag, Target, no_backend
from torchkiln.plan import Plan, Run
from torchkiln.report import document, probes
from torchkiln.wheel import archive, conda_package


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
    target: str | None = None,
    cuda_home: Path | None = None,
    jobs: int | None = None,
    out: Path | None = None,
    offline: bool = False,
) -> ExtensionResult:
    """Build ``torchvision``, ``torchaudio`` or the project in the folder `name` against the wheel `torch`.

    The result has that wheel's compiler, toolkit, architectures and local version, and requires exactly it.
    It goes into `out`, by default the folder of a torch that was built here and otherwise ``dist/extensions``.
    """
    secrets.learn_settings(options or {})
    torch = ambient.path(torch)
    if archive.parse_name(torch)[0] != "torch":
        raise UsageError(f"{torch.name} is not a torch wheel", "Give --torch the wheel to build against.")
    built = record.beside(torch)
    out = check_folder(out or (torch.parent if built else Path("dist", "extensions")))
    nvcc = _of_site(built, "cuda")
    home = ambient.path(cuda_home).absolute() if cuda_home else Path(nvcc).parents[1] if nvcc else None
    like_torch = _target_of(ctx, torch, built, named_target(ctx.config, target))
    with rules.obeying(offline=offline):
        found = extension_source.obtain(name, source, like_torch.release)
        return _make(ctx, found, torch, like_torch, options, home, jobs, out)


def build_all(ctx: Context, plan: Plan, run: Run, built: record.BuildRecord, out: Path) -> tuple[Path, ...]:
    """The extensions of ``build --with``, for each wheel that the build has delivered to `out`."""
    made = []
    for source, wheel in product(planned.sources(plan), built.wheels):
        target = replace(plan.target, python=(wheel.python,))
        made.append(_make(ctx, source, out / wheel.file, target, None, plan.toolchain.cuda_home, run.jobs, out).wheel)
    return tuple(made)


def _of_site(built: record.BuildRecord | None, component: str) -> str | None:
    """The program of the site's own that torch was built with, if it was."""
    return next((one.path for one in (built.site if built else ()) if one.name == component), None)


def _target_of(ctx: Context, torch: Path, built: record.BuildRecord | None, named: Target | None) -> Target:
    """The target as the wheel's record has it or, for someone else's wheel, as its binaries show it."""
    subject = examine(artifact.read(torch), Policy())
    facts, host = subject.facts, ctx.config.host()
    if host is None or (facts.system, facts.machine) != (host.system, host.machine):
        raise UsageError(
            f"{torch.name} is for {facts.system} on {facts.machine}, and an extension's build imports torch",
            "Run this command on that kind of machine.",
        )
    if facts.features["USE_ROCM"]:
        raise no_backend(torch.name, "ROCm")
    if subject.artifact.library("torch_xpu"):
        raise no_backend(torch.name, "XPU")
    backend = "cuda" if facts.features["USE_CUDA"] else "mps" if facts.features["USE_MPS"] else "cpu"
    own = named or (ctx.config.targets.get(built.target) if built else None)
    base = own or next(one for one in ctx.config.targets.values() if one.platform.name == host.name)
    shown = [f"{arch}+PTX" if "PTX" in code else arch for arch, code in vendors.architectures(subject).items()]
    return replace(
        base,
        backend=backend,
        release=archive.parse_name(torch)[1].base_version,
        python=(conda_package.python_of(subject),),
        cuda=facts.cuda if backend == "cuda" else None,
        arch=built.arch if built else tuple(map(str, gpus.parse_archs(shown))),
        toolchain=replace(base.toolchain, compiler=_of_site(built, "compiler") or base.toolchain.compiler),
        deployment_target=built.deployment_target if built else base.deployment_target,
    )


def _make(
    ctx: Context,
    source: extension_source.Source,
    torch: Path,
    target: Target,
    given: Mapping[str, Flag] | None,
    cuda_home: Path | None,
    jobs: int | None,
    out: Path,
) -> ExtensionResult:
    built = record.beside(torch)
    variables, options = setting.settle_options(source.row, target, given or {})
    chain = setting.install_toolchain(
        setting.toolchain_for(target, options, cuda_home), target, built.toolchain if built else {}
    )
    job = Job(
        source=source,
        torch=torch,
        target=target,
        variables=variables,
        options=options,
        toolchain=chain,
        cache=ctx.cache,
        jobs=jobs,
    )
    root = workspaces.default_root("extension", target.backend, files.digest(source.path, torch.name)[:8])
    workspaces.check_path(root, "TORCHKILN_BUILDS")
    with workspaces.opened(root) as workspace:
        try:
            made = make_wheel(job, workspace)
        finally:
            handover.copy_logs(workspace, out)
        wheel = workspace.wheels / made.file

        def on_verdict(passed: bool) -> None:
            if passed:
                _require_import(ctx, torch, wheel)
                _deliver(wheel, made, torch, out)

        policy, report = policy_for(ctx.config, built, None), f"audit-{archive.parse_name(wheel)[0]}"
        auditing.require_pass([wheel], policy, out, report, before_reporting=on_verdict, beside=[torch])
    console.step(f"Built {out / made.file}")
    return ExtensionResult(wheel=out / made.file, options=variables, build_dir=root)


def _require_import(ctx: Context, torch: Path, wheel: Path) -> None:
    result = probe(ctx, torch, extensions=[wheel], only=["pip-check", "import"])
    if not result.passed:
        raise KilnError(
            f"{wheel.name} does not work with {torch.name}:\n{document.as_text(probes.blocks(result.reports))}",
            f"Correct that, and run the same command. The wheel stays in {wheel.parent}.",
        )


def _deliver(wheel: Path, made: record.WheelRecord, torch: Path, out: Path) -> None:
    """Beside its torch, the wheel enters ``build.json`` in place of an earlier one of that extension."""
    key = (made.file.partition("-")[0], made.python)
    owned = Record(out)
    with handover.locked(out), stopping.deferred():
        with owned.replacing(out / made.file) as scratch:
            shutil.copyfile(wheel, scratch)
        if (built := record.beside(out / torch.name)) is None:
            return
        kept = tuple(one for one in built.extensions if (one.file.partition("-")[0], one.python) != key)
        for name in {one.file for one in built.extensions} - {one.file for one in (*kept, made)}:
            owned.remove(out / Path(name).name)
        record.write(out, replace(built, extensions=(*kept, made)))
