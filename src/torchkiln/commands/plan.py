"""Targets, releases and plans."""

import msgspec
from msgspec.structs import replace

from torchkiln.build import compiling
from torchkiln.cache import official_wheels
from torchkiln.commands.build import out_of
from torchkiln.commands.context import in_context
from torchkiln.core import secrets
from torchkiln.devices import backends
from torchkiln.errors import KilnError
from torchkiln.model import extensions
from torchkiln.model import releases as known_releases
from torchkiln.model.context import Context
from torchkiln.model.targets import Target
from torchkiln.model.versions import version_of
from torchkiln.plan import Overrides, Plan, Run
from torchkiln.report.plan import Forecast
from torchkiln.toolchain import install


def targets(ctx: Context) -> list[Target]:
    """The built-in targets and those of ``torchkiln.toml``."""
    return list(ctx.config.targets.values())


@in_context
def plan(ctx: Context, target: str, overrides: Overrides = Overrides()) -> Plan:
    """Check a target with its overrides, and say what would be built. Nothing is downloaded or written."""
    secrets.learn_settings(overrides.options)
    _ = ctx.cache  # Settings that the build would refuse are refused now.
    return backends.make_plan(ctx, ctx.config.target(target), ctx.config.host(), overrides)


@in_context
def lacking_here(ctx: Context, plan: Plan) -> list[str]:
    """What the plan names and this machine does not have. Another machine may, so these are only warnings."""
    home = plan.toolchain.cuda_home
    return [f"--cuda-home {home} does not exist on this machine"] if home and not home.exists() else []


@in_context
def forecast(ctx: Context, plan: Plan, run: Run) -> Forecast:
    """What a first build of the plan would take on this machine."""
    absent = [name for name, folder in install.places(ctx, plan.toolchain, plan.target).items() if not folder.is_dir()]
    if not plan.source.present:
        absent.insert(0, "the source")
    if plan.base and not official_wheels.is_here(ctx, plan.base):
        absent.append("the base")
    jobs = compiling.job_count(plan, run, ctx.cache)
    seconds = plan.device.cpu_seconds(plan.target, plan.profile, plan.base.kept if plan.base else None) / jobs
    return Forecast(out=out_of(ctx, plan, run), jobs=jobs, seconds=seconds, downloads=absent)


def plans_for_this_machine(ctx: Context, overrides: Overrides = Overrides()) -> list[Plan]:
    """A plan for each target that this machine can build. Overrides for CUDA reach only the CUDA targets."""
    host = ctx.config.host()
    here = [one for one in targets(ctx) if host and host.name in (one.platform.name, *one.platform.cross_from)]
    if not here:
        raise KilnError("no target is built on this kind of machine", "`torchkiln targets` lists their platforms.")
    without_cuda = replace(overrides, cuda=None, cuda_home=None, arch=None, cupti=None, base=None)
    return [plan(ctx, one.name, overrides if backends.of(one).tools.language else without_cuda) for one in here]


class ReleaseInfo(msgspec.Struct, frozen=True, kw_only=True):
    release: str
    backend: str
    """``scikit-build-core`` or ``setuptools``, with the built-in patches."""
    proved: str
    """How far torchkiln has been run on the real source: ``built``, ``configured``, or only ``planned``."""
    python: tuple[str, ...]
    free_threaded: tuple[str, ...]
    cuda: str
    """The default toolkit."""
    toolkits: tuple[str, ...]
    """All that can build the release."""
    libraries: dict[str, str]
    """The versions of cuDNN and NCCL that a build with the default toolkit links."""
    triton: str
    torchvision: str
    torchaudio: str
    commit: str | None
    sha256: str | None
    """Of upstream's source archive."""


def releases(ctx: Context) -> list[ReleaseInfo]:
    """Every listed release, oldest first."""
    return [_info(release) for release in known_releases.listed()]


def _info(release: known_releases.Release) -> ReleaseInfo:
    row, pins = release.row, release.pins
    libraries = release.libraries(row.cuda.default)
    known = extensions.table().extensions
    minors = range(version_of(row.python.lowest).minor, version_of(row.python.highest).minor + 1)
    return ReleaseInfo(
        release=release.version,
        backend=row.backend,
        proved=pins.proved,
        python=tuple(f"3.{minor}" for minor in minors),
        free_threaded=row.python.free_threaded,
        cuda=row.cuda.default,
        toolkits=tuple(filter(row.cuda.allows, known_releases.toolkits().published)),
        libraries={name: libraries[name] for name in ("cudnn", "nccl")},
        triton=pins.triton,
        torchvision=known["torchvision"].versions[release.version],
        torchaudio=known["torchaudio"].versions[release.version],
        commit=pins.commit,
        sha256=pins.sha256,
    )
