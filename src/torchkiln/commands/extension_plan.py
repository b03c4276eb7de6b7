"""Settle an extension's build, and refuse one that cannot serve, before anything is fetched."""

from collections.abc import Mapping
from pathlib import Path

import msgspec
from msgspec.structs import replace
from packaging.version import Version

from torchkiln.audit.examine import examine
from torchkiln.audit.findings import Policy
from torchkiln.audit.subject import Subject
from torchkiln.build.extension import job, setting
from torchkiln.build.extension import source as extension_source
from torchkiln.build.extension.against import Torch
from torchkiln.commands import environments
from torchkiln.commands.context import check_folder, in_context
from torchkiln.core import secrets
from torchkiln.core.shell import Shell
from torchkiln.delivery.auditing import named_target
from torchkiln.devices import backends, vendors
from torchkiln.errors import UsageError
from torchkiln.inspect import artifact, trees
from torchkiln.model import gpus, record
from torchkiln.model.context import Context
from torchkiln.model.targets import Flag, Target, no_backend
from torchkiln.plan.device import Device
from torchkiln.wheel import archive, conda_package


class ExtensionPlan(msgspec.Struct, frozen=True, kw_only=True):
    source: extension_source.Wanted
    torch: Torch
    target: Target
    """As torch was built, with its one Python, and with the extension's architectures."""
    given: Mapping[str, Flag]
    """The variables that were set."""
    arch_is_asked: bool = False
    cuda_home: Path | None
    jobs: int | None
    out: Path

    @property
    def device(self) -> Device:
        return backends.of(self.target)

    @property
    def job_count(self) -> int:
        return self.jobs or job.job_count(self.source.row)

    def described(self) -> dict[str, object]:
        row, target = self.source.row, self.target
        return {
            "name": self.source.name,
            "version": self.source.version,
            "source": str(self.source),
            "torch": str(self.torch),
            "python": target.python[0],
            "cuda": target.cuda,
            "arch": target.arch,
            "options": setting.settle_options(row, target, self.given)[0],
            "jobs": self.job_count,
            "cpu_seconds": row.cpu_seconds * max(len(target.arch), 1) if row and row.cpu_seconds else None,
            "out": self.out,
        }

    def narrowed(self, source: extension_source.Source | extension_source.Wanted) -> "ExtensionPlan":
        """An archive or a repository shows only when it is fetched that it holds a known extension."""
        arch = self.device.extension_archs(source.name, source.row, self.target, is_asked=self.arch_is_asked)
        setting.settle_options(source.row, self.target, self.given)
        known = replace(self.source, name=source.name, row=source.row)
        return replace(self, source=known, target=replace(self.target, arch=arch))


@in_context
def plan_extension(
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
) -> ExtensionPlan:
    """What `extension` would do with these arguments. Nothing is downloaded or written."""
    against, subject = _read(ctx, torch)
    built = against.built
    nvcc = _of_site(built, "cuda")
    like_torch = _target_of(ctx, against, subject, named_target(ctx.config, target))
    if arch is not None:
        like_torch = replace(like_torch, arch=backends.of(like_torch).archs_beside(ctx, subject, like_torch, arch))
    wanted = extension_source.wanted(ctx, name, source, like_torch.release)
    given = {**wanted.variables, **(options or {})}
    secrets.learn_settings(given)
    plan = ExtensionPlan(
        source=wanted,
        torch=against,
        target=like_torch,
        given=given,
        arch_is_asked=arch is not None,
        cuda_home=ctx.path(cuda_home).absolute() if cuda_home else Path(nvcc).parents[1] if nvcc else None,
        jobs=jobs,
        out=check_folder(ctx, out or (against.path.parent if built else Path("dist", "extensions"))),
    )
    return plan.narrowed(wanted)


def _read(shell: Shell, given: Path) -> tuple[Torch, Subject]:
    if given.suffix.lower() == ".whl":
        wheel = shell.path(given)
        name, version, _ = archive.parse_name(wheel)
        if name != "torch":
            raise UsageError(f"{wheel.name} is not a torch wheel", "Give --torch the wheel to build against.")
        return Torch(path=wheel, version=version), examine(shell, artifact.read(shell, wheel), Policy())
    folder = environments.folder_of(shell, given).absolute()
    environment = trees.environment(folder)
    if not (environment and environment.python and trees.holds_torch(shell, folder)):
        remedy = "Give --torch a wheel of torch, an environment that has torch, or the Python of one."
        raise UsageError(f"{folder} is not an environment with torch", remedy)
    subject = examine(shell, artifact.read(shell, folder), Policy())
    return Torch(path=folder, version=Version(subject.facts.version or "0"), python=environment.python), subject


def _of_site(built: record.BuildRecord | None, component: str) -> str | None:
    """The program of the site's own that torch was built with, if it was."""
    return next((one.path for one in (built.site if built else ()) if one.name == component), None)


def _target_of(ctx: Context, torch: Torch, subject: Subject, named: Target | None) -> Target:
    """The target as the wheel's record has it or, for someone else's torch, as its binaries show it."""
    facts, host, built = subject.facts, ctx.config.host(), torch.built
    if host is None or (facts.system, facts.machine) != (host.system, host.machine):
        raise UsageError(
            f"{torch} is for {facts.system} on {facts.machine}, and an extension's build imports torch",
            "Run this command on that kind of machine.",
        )
    backend, vendor = backends.name_for(subject), vendors.behind(subject)
    if vendor and not backends.ALL[backend].tools.language:
        raise no_backend(str(torch), vendor.toolkit)
    own = named or (ctx.config.targets.get(built.target) if built else None)
    base = own or next(one for one in ctx.config.targets.values() if one.platform.name == host.name)
    shown = [f"{arch}+PTX" if "PTX" in code else arch for arch, code in vendors.architectures(subject).items()]
    return replace(
        base,
        backend=backend,
        release=torch.version.base_version,
        python=(min(subject.pythons) if torch.python else conda_package.python_of(subject),),
        cuda=facts.cuda if vendor else None,
        arch=built.arch if built else tuple(map(str, gpus.parse_archs(shown))),
        toolchain=replace(base.toolchain, compiler=_of_site(built, "compiler") or base.toolchain.compiler),
        deployment_target=built.deployment_target if built else base.deployment_target,
    )
