"""Use a wheel, or an installed torch, as its consumers would."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Literal

import msgspec

from torchkiln.commands.context import in_context
from torchkiln.core.shell import Shell
from torchkiln.delivery.auditing import named_target, policy_for
from torchkiln.errors import unknown
from torchkiln.model import record
from torchkiln.model.context import Context
from torchkiln.model.targets import Target
from torchkiln.verify import extensions as extension_wheels
from torchkiln.verify import installation, probes
from torchkiln.verify.installation import Installation

Device = Literal["cuda", "mps", "none"]
TIMEOUT = 600.0


class ProbeResult(msgspec.Struct, frozen=True):
    reports: list[probes.Report]
    """One for each wheel."""

    @property
    def passed(self) -> bool:
        return all(report.passed for report in self.reports)


def subjects(shell: Shell, wheel: Path | None, python: str | None, target: Target | None) -> list[Path | None]:
    """The wheels to examine. None stands for the torch that `python` has."""
    if wheel or python is not None:
        return [shell.path(wheel) if wheel else None]
    return [*record.last_built(shell, target.name if target else None)]


def opened(
    ctx: Context, wheel: Path | None, python: str | None, extras: Sequence[str], extensions: Sequence[Path] = ()
) -> AbstractContextManager[Installation]:
    if wheel:
        return installation.of_wheel(ctx, wheel, python, extras, extensions)
    return installation.of_interpreter(ctx, python or "")


def check_names(names: Sequence[str]) -> None:
    if others := sorted(set(names) - probes.PROBES.keys()):
        raise unknown("probe", others[0], probes.PROBES)


@in_context
def probe(
    ctx: Context,
    wheel: Path | None = None,
    *,
    python: str | None = None,
    target: str | None = None,
    require_device: Device | None = None,
    only: Sequence[str] = (),
    timeout: float = TIMEOUT,
    extensions: Sequence[Path] = (),
    offline: bool = False,
) -> ProbeResult:
    """Run the probes on a wheel in a new environment, on the torch that `python` has, or on what was last built.

    `only` names the probes to run, and `timeout` gives each its seconds. `extensions` are further wheels, each of
    which is installed beside the torch wheel for its Python; what was last built brings its own. The probe
    ``import`` imports every installed extension.
    With `offline`, only what `fetch` has put in the cache is used.
    """
    named = named_target(ctx.config, target)
    check_names(only)
    given = [*filter(None, subjects(ctx, wheel, python, named))]
    if given and not wheel and (built := record.beside(given[0])):
        given += [given[0].with_name(Path(extension.file).name) for extension in built.extensions]
    given += map(ctx.path, extensions)
    ctx = ctx.obeying(offline=offline)
    reports = []
    pairs = extension_wheels.pair(given).items() if given else [(None, [])]
    for subject, beside in pairs:
        with opened(ctx, subject, python, probes.REQUIREMENTS, beside) as installed:
            policy = policy_for(ctx.config, installed.built, named)
            reports.append(probes.run(ctx, installed, policy, require_device or "none", only, timeout))
    return ProbeResult(reports)
