"""The one rule for what an artifact is held to, which ``audit``, ``probe``, ``test`` and ``package`` share."""

from msgspec.structs import replace

from torchkiln.audit import policy
from torchkiln.audit.model import Policy
from torchkiln.config import Config, Target
from torchkiln.formats.record import BuildRecord


def named_target(settings: Config, name: str | None) -> Target | None:
    return None if name is None else settings.target(name)


def policy_for(settings: Config, built: BuildRecord | None, target: Target | None) -> Policy:
    """A build's record wins over its target, since it also knows what the command line changed.

    Waivers are those of the target that was named. With none named, they are the record's and its target's.
    """
    if built is None or (target and target.name != built.target):
        return policy.of_target(target) if target else Policy()
    own = target or settings.targets.get(built.target)
    waivers = (*(() if target else built.waivers), *(policy.of_target(own).waivers if own else ()))
    recorded = policy.of_record(built, settings.platforms.get(built.platform))
    return replace(recorded, waivers=tuple(dict.fromkeys(waivers)))
