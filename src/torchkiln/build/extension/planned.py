"""What the extensions of ``build --with`` need, known before torch is compiled."""

from torchkiln.build.extension import job, setting, source
from torchkiln.core.shell import Shell
from torchkiln.model import extensions
from torchkiln.model.context import Context
from torchkiln.plan import Plan
from torchkiln.toolchain.spec import ToolchainSpec


def asked(plan: Plan) -> list[extensions.Asked]:
    return [extensions.asked(text) for text in plan.overrides.extensions]


def sources(ctx: Context, plan: Plan) -> list[source.Source]:
    """Fetch them from where torch's source came."""
    choice = "auto" if (plan.overrides.source or "").strip().lower() == "auto" else source.DEFAULT
    if plan.source.kind == "mirror":
        choice = "mirror"
    return [source.obtain(ctx, source.named(ctx, one, choice, plan.target.release)) for one in asked(plan)]


def toolchains(shell: Shell, plan: Plan) -> list[ToolchainSpec]:
    options = (setting.settle_options(one.row, plan.target, one.variables)[1] for one in asked(plan))
    return [setting.toolchain_for(shell, plan.target, chosen, plan.toolchain.cuda_home) for chosen in options]


def requirements(ctx: Context, plan: Plan) -> list[str]:
    """The Python packages for building and importing them, beside those that torch and the probes need."""
    found = sources(ctx, plan)
    to_build = (line for one in found for line in job.requirements(ctx, one))
    return list(dict.fromkeys([*to_build, *(line for one in found for line in one.requires())]))
