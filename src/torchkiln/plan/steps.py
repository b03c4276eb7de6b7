"""The steps of planning, in order."""

from typing import Any, get_args

from msgspec.structs import replace

from torchkiln.audit import policy
from torchkiln.cache import venvs
from torchkiln.core.shell import Shell
from torchkiln.errors import UsageError, unknown
from torchkiln.model import extensions, releases
from torchkiln.model.context import Context
from torchkiln.model.targets import CuptiMode, Platform, Target, default_blas
from torchkiln.plan import (
    base_facts,
    checks,
    cmake_options,
    defaults,
    diagnostics,
    naming,
    on_base,
    prerelease,
    processor,
    which_release,
)
from torchkiln.plan.choices import Overrides, Profile
from torchkiln.plan.device import Device
from torchkiln.plan.draft import Conflict, Draft, with_commands
from torchkiln.plan.model import Plan, SourceSpec
from torchkiln.source import series
from torchkiln.toolchain import site, spec


def make(
    ctx: Context,
    device: Device,
    target: Target,
    host: Platform | None,
    overrides: Overrides,
    fetched: SourceSpec | None = None,
) -> Plan:
    """`fetched` is the source as it turned out to be. Without it, the plan is for the source that is expected."""
    if overrides.cuda_home:
        overrides = replace(overrides, cuda_home=ctx.path(overrides.cuda_home).absolute())

    def attempt(changed: Overrides) -> Plan:
        same_source = (changed.source, changed.ref) == (overrides.source, overrides.ref)
        return _plan(ctx, device, target, host, changed, fetched if same_source else None)

    try:
        return attempt(overrides)
    except Conflict as conflict:
        raise with_commands(conflict, target.name, overrides, attempt) from conflict


def _plan(
    ctx: Context,
    device: Device,
    target: Target,
    host: Platform | None,
    overrides: Overrides,
    fetched: SourceSpec | None,
) -> Plan:
    if not overrides.cuda_home and (place := site.toolkit_place(ctx, target, overrides.toolchain)):
        overrides = replace(overrides, cuda_home=device.tools.site_toolkit(ctx, place))
    stated, target = target, overridden(ctx, device, target, overrides)
    tree, is_sure = which_release.settle(ctx, target, overrides, fetched)
    target = replace(target, release=tree.release)
    release = releases.release(tree.release)
    guess = f"the plan is made again once the source is fetched; {tree.release} only stands in for its release"
    if is_sure:
        series.refuse_if_stranded(ctx, target, "submodule" if tree.kind == "auto" else tree.kind)
    warnings = list(filter(None, [checks.unlisted_warning(release) if is_sure else guess]))
    suffix = prerelease.suffix(ctx, stated, overrides, tree, warnings)
    draft = Draft(
        overrides=overrides,
        release=release,
        is_sure=is_sure,
        tree=which_release.facts(ctx, target, overrides, tree, warnings),
        base=base_facts.named(ctx, overrides.base) or (tree.official_base if overrides.base else None),
        cross=host is not None and host.name in target.platform.cross_from,
        warnings=warnings,
    )
    target = replace(target, python=checks.pythons(target.python, venvs.RUNNING_VERSION, draft))
    target = device.settle(ctx, processor.settle(target), draft)
    checks.check_deployment(target)
    extensions.check(overrides.extensions, cross=draft.cross)
    for one in map(extensions.asked, overrides.extensions):
        device.extension_archs(one.name, one.row, target, is_asked=False)
    target, base = on_base.settle(device, defaults.follow(target, draft), draft)
    options = cmake_options.requested(device, target, draft)
    packages = tuple(device.packages(target, draft))
    toolchain = spec.choose(
        ctx,
        target,
        options,
        profile=overrides.profile,
        source=tree.kind,
        cross=draft.cross,
        cuda_home=overrides.cuda_home,
    )
    toolchain = processor.with_level(toolchain, target)
    processor.check(target, options, toolchain, draft)
    diagnostics.check(target, options, toolchain, draft)
    kinds = diagnostics.kinds(options, toolchain)
    libraries = device.libraries(target, options, draft, toolchain)
    return Plan(
        target=target,
        overrides=overrides,
        device=device,
        version=f"{tree.release}{suffix}+{naming.label(target, kinds, overrides.profile)}",
        source=tree,
        toolchain=toolchain,
        options=options,
        policy=policy.of_target(target),
        extra_requirements=packages,
        warnings=(*toolchain.site.warnings, *warnings),
        requirements=(*libraries, *packages),
        base=base,
        unavailable=cmake_options.unavailable(options, draft, toolchain),
    )


def overridden(shell: Shell, device: Device, target: Target, overrides: Overrides) -> Target:
    """The target with what the overrides state. The defaults that follow the release are left for later."""
    for kind, value, known in (("profile", overrides.profile, Profile), ("CUPTI mode", overrides.cupti, CuptiMode)):
        if value is not None and value not in get_args(known):
            raise unknown(kind, value, get_args(known))
    changes: dict[str, Any] = {"flags": target.flags | overrides.options}
    changes |= {key: (value,) for key in ("python", "arch") if (value := getattr(overrides, key)) is not None}
    for key in ("cpu", "cuda", "cupti", "local_version"):
        if getattr(overrides, key) is not None:
            changes[key] = getattr(overrides, key)
    changes["toolchain"] = target.toolchain.chosen(overrides.toolchain)
    if release := which_release.asked(overrides):
        changes["release"] = release
    home = overrides.cuda_home
    if home and not device.tools.language:
        raise UsageError(f"--cuda-home is given, but {target.name} is not a CUDA target", "Leave it out.")
    # A plan for another machine may name a toolkit that is not here.
    if home and home.exists():
        changes["cuda"] = device.tools.read(shell, home, target.platform).version
        if overrides.cuda not in (None, changes["cuda"]):
            message = f"{home} holds CUDA {changes['cuda']}, not {overrides.cuda}"
            raise Conflict(message, "Leave --cuda out.", [{"cuda": None}])
    changes["defaulted"] = defaults.still_defaulted(device, target, [*changes, *overrides.options])
    target = cmake_options.adopt_settings(device, replace(target, **changes), overrides.arch is not None)
    return replace(target, blas=default_blas(target)) if "blas" in target.defaulted else target
