"""The steps of planning, in order."""

from typing import Any, get_args

from msgspec.structs import asdict, replace

from torchkiln import source
from torchkiln.audit import policy
from torchkiln.catalog.toolchains import tables
from torchkiln.config import CuptiMode, Platform, Target
from torchkiln.core import _ambient
from torchkiln.errors import UsageError, unknown
from torchkiln.fetch import venvs
from torchkiln.plan import _checks, _options
from torchkiln.plan._model import Overrides, Plan, Profile, SourceSpec
from torchkiln.toolchain import _spec, cuda, environment

_TRITON = ("cuda", "linux-x86_64")


def make(target: Target, host: Platform | None, overrides: Overrides, fetched: SourceSpec | None = None) -> Plan:
    """`fetched` is the source as it turned out to be. Without it, the plan is for the source that is expected."""
    warnings = list(filter(None, [environment.stray_warning(_ambient.env())]))
    if overrides.cuda_home:
        overrides = replace(overrides, cuda_home=_ambient.path(overrides.cuda_home).absolute())
    target = overridden(target, overrides)
    tree = fetched or SourceSpec(**asdict(source.describe(overrides.source, target, overrides.ref)))
    target = replace(target, release=tree.release, python=_checks.pythons(target.python, venvs.RUNNING_VERSION))
    cross = host is not None and host.name in target.platform.cross_from
    if target.backend == "cuda":
        target = _checks.with_cuda(target, overrides, cross, warnings)
    else:
        target = _checks.without_cuda(target)
    _checks.check_deployment(target)
    if cross and len(target.python) > 1:
        raise UsageError("a cross build is for one Python", "Run it once for each, with its own --out.")
    options = _options.requested(target, overrides.profile)
    label = f"cu{target.cuda.replace('.', '')}" if target.cuda else target.backend
    triton = tables().release(tree.release).triton if (target.backend, target.platform.name) == _TRITON else None
    return Plan(
        target=target,
        overrides=overrides,
        version=f"{tree.release}+{label}{'.quick' if overrides.profile == 'quick' else ''}",
        source=tree,
        toolchain=_spec.choose(
            target, options, profile=overrides.profile, source=tree.kind, cross=cross, cuda_home=overrides.cuda_home
        ),
        options=options,
        policy=policy.of_target(target),
        extra_requirements=(triton,) if triton else (),
        warnings=tuple(warnings),
    )


def overridden(target: Target, overrides: Overrides) -> Target:
    for kind, value, known in (("profile", overrides.profile, Profile), ("CUPTI mode", overrides.cupti, CuptiMode)):
        if value is not None and value not in get_args(known):
            raise unknown(kind, value, get_args(known))
    changes: dict[str, Any] = {"flags": target.flags | overrides.options}
    changes |= {key: (value,) for key in ("python", "arch") if (value := getattr(overrides, key)) is not None}
    changes |= {key: value for key in ("cuda", "cupti") if (value := getattr(overrides, key)) is not None}
    home = overrides.cuda_home
    if home and target.backend != "cuda":
        raise UsageError(f"--cuda-home is given, but {target.name} is not a CUDA target", "Leave it out.")
    # A plan for another machine may name a toolkit that is not here.
    if home and home.exists():
        changes["cuda"] = cuda.read_toolkit(home).version
        if overrides.cuda not in (None, changes["cuda"]):
            raise UsageError(f"{home} holds CUDA {changes['cuda']}, not {overrides.cuda}", "Leave --cuda out.")
    return replace(target, **changes)
