"""From a broken environment to a working one, by the cheapest way."""

from collections.abc import Sequence
from pathlib import Path

import msgspec

from torchkiln.audit.engine import Result
from torchkiln.audit.findings import Card, Finding, Step, some
from torchkiln.cache import official_wheels
from torchkiln.commands import environments
from torchkiln.commands.context import in_context
from torchkiln.core import console
from torchkiln.core.shell import Shell
from torchkiln.devices import vendors
from torchkiln.errors import KilnError, UsageError
from torchkiln.inspect import site_packages, trees
from torchkiln.model.context import Context
from torchkiln.remedy import applying, installers, snapshot, steps


class FixResult(msgspec.Struct, frozen=True, kw_only=True):
    environment: Path
    gpus: tuple[str, ...]
    """Those that it was held to."""
    faults: tuple[Finding, ...]
    steps: tuple[Step, ...]
    """In order. There are none for a sound environment."""
    left: tuple[Step, ...]
    """Those that are still to be done: all, unless they were applied."""

    @property
    def passed(self) -> bool:
        """Whether the environment is sound now."""
        return not self.left


@in_context
def fix(ctx: Context, environment: Path | None = None, *, gpus: Sequence[str] = (), apply: bool = False) -> FixResult:
    """Say what mends an environment, by default the active one, so that torch and its extensions run on `gpus`.

    With no `gpus`, those of this machine are meant. With `apply` the steps are carried out, and the environment is
    audited and probed. If that fails, its earlier packages are put back.
    """
    cards, folder = vendors.named(ctx, gpus), environments.folder_of(ctx, environment)
    _recover(folder, apply)
    if not gpus:
        cards = tuple(card for card in vendors.fitted(ctx) if not vendors.of(card).is_everywhere)
    found = _diagnose(ctx, folder, cards)
    if not apply or not any(map(applying.is_automatic, found.steps)):
        return found
    changed = environments.changeable(folder)
    with environments.changing(ctx, changed):
        before = _versions(ctx, folder)
        keeping = ctx.with_variables({environments.KEPT_VARIABLE: str(changed.prefix)})
        for step in filter(applying.is_automatic, found.steps):
            applying.run(keeping, step.command)
        console.step(f"Auditing {folder}")
        after = environments.judged(ctx, folder, cards)
        if any(map(applying.is_automatic, after.steps)) or len(after.steps) > len(_by_hand(found.steps)):
            faults = some([one.message for one in _faults(after)], 2)
            raise KilnError(f"the steps did not mend it: {faults}", steps.as_text(after.steps))
        if not after.steps:
            touched = {name for name, version in _versions(ctx, folder).items() if before.get(name) != version}
            at_fault = {one.extension or "" for one in found.faults}
            here = [card for card in vendors.meant(cards, after.subject) if card.is_here]
            on_gpu = any(vendors.of(card).torch_device == "cuda" for card in here)
            environments.require_working(ctx, changed, None if "torch" in touched else touched | at_fault, on_gpu)
    return msgspec.structs.replace(found, left=after.steps)


def _recover(folder: Path, apply: bool) -> None:
    environment = trees.environment(folder)
    if environment and snapshot.is_unfinished(environment):
        if not apply:
            console.warn(f"a change of {folder} was cut short; --apply first puts its earlier packages back")
            return
        with snapshot.kept(environment, []):
            pass


def _by_hand(planned: Sequence[Step]) -> list[Step]:
    return [step for step in planned if not applying.is_automatic(step)]


def _faults(result: Result) -> tuple[Finding, ...]:
    return tuple(filter(steps.is_to_be_mended, result.findings))


def _versions(shell: Shell, folder: Path) -> dict[str, str]:
    sites = [place.folder for place in trees.places(shell, folder) if place.link is None]
    return {name: one.version for site in reversed(sites) for name, one in site_packages.installed(site).items()}


def _diagnose(shell: Shell, folder: Path, cards: Sequence[Card]) -> FixResult:
    try:
        result = environments.judged(shell, folder, cards)
    except UsageError as problem:
        return _without_torch(shell, folder, problem)
    gpus = tuple(map(str, vendors.meant(cards, result.subject)))
    return FixResult(environment=folder, gpus=gpus, faults=_faults(result), steps=result.steps, left=result.steps)


def _without_torch(shell: Shell, folder: Path, problem: UsageError) -> FixResult:
    """So little of torch is left that the audit does not know it. Its record may still say which it was."""
    versions = _versions(shell, folder)
    if "torch" not in versions:
        remedy = "Name the environment that has it, or install torch first."
        raise (problem if trees.holds_torch(shell, folder) else UsageError(f"{folder} has no torch", remedy))
    label = versions["torch"].partition("+")[2]
    pip = installers.of_environment(trees.environment(folder), lacks_pip="pip" not in versions, used_uv=False)
    command = pip.reinstall([f"torch=={versions['torch']}"], official_wheels.index(shell, label) if label else None)
    planned = (Step("install", command, "Files of torch are missing."),)
    fault = Finding("layout", "error", None, "torch is recorded as installed, and its libraries are gone", "")
    return FixResult(environment=folder, gpus=(), faults=(fault,), steps=planned, left=planned)
