"""Judge and compare artifacts without running them."""

from collections.abc import Sequence
from pathlib import Path

import msgspec

from torchkiln.audit import changes, engine
from torchkiln.audit.examine import examine
from torchkiln.audit.findings import Finding, Policy
from torchkiln.audit.policy import with_expectations
from torchkiln.commands.context import in_context
from torchkiln.core import console
from torchkiln.core.shell import Shell
from torchkiln.delivery import auditing
from torchkiln.delivery.auditing import named_target, policy_for
from torchkiln.devices import vendors
from torchkiln.inspect import artifact, interpreter, trees
from torchkiln.model import record
from torchkiln.model.context import Context
from torchkiln.report.audit import Outcome


class AuditResult(msgspec.Struct, frozen=True):
    outcomes: list[Outcome]
    """Each path with its facts and findings, or with the `KilnError` that says why it cannot be read."""
    strict: bool

    @property
    def findings(self) -> list[Finding]:
        return [one for _, result in self.outcomes if isinstance(result, engine.Result) for one in result.findings]

    @property
    def status(self) -> int:
        """As the command exits: 0 if all passed, 1 if one failed, and 2 if one cannot be read."""
        return auditing.status(self.outcomes, self.strict)

    @property
    def passed(self) -> bool:
        return not self.status


@in_context
def audit(
    ctx: Context,
    paths: Sequence[Path] = (),
    *,
    target: str | None = None,
    expect: Sequence[str] = (),
    gpus: Sequence[str] = (),
    strict: bool = False,
) -> AuditResult:
    """Audit wheels, conda packages, libtorch archives or environments; by default, what was last built.

    If nothing has been built, the default is the active environment.

    An extension's wheel is judged against the torch among `paths`. `expect` holds words such as ``USE_MKLDNN=ON``, and
    `gpus` the GPUs that must be served; ``native`` stands for those of this machine.
    """
    named = named_target(ctx.config, target)

    cards = vendors.named(ctx, gpus)

    def policy(built: record.BuildRecord | None) -> Policy:
        expected = with_expectations(policy_for(ctx.config, built, named), expect)
        return msgspec.structs.replace(expected, gpus=cards)

    policy(None)  # Bad options are refused before gigabytes are read.
    chosen = [ctx.path(path) for path in paths] or _default(ctx, named.name if named else None)
    return AuditResult(auditing.audit(ctx, chosen, policy), strict)


def _default(shell: Shell, target: str | None) -> list[Path]:
    active = interpreter.active(shell) if target is None and not record.has_builds(shell) else None
    if active and trees.holds_torch(shell, active):
        console.info(f"Nothing has been built here, so the audit is of the environment {active}")
        return [active]
    return record.last_built(shell, target)


@in_context
def diff(ctx: Context, old: Path, new: Path) -> changes.Changes:
    """What changed between two artifacts."""
    read = (artifact.read(ctx, ctx.path(path), extension=True) for path in (old, new))
    return changes.between(*(examine(ctx, one, Policy()) for one in read))
