"""A wheel's local version. Builds that cannot stand in for each other get different ones."""

import re
from collections.abc import Sequence

from torchkiln.errors import UsageError
from torchkiln.model import cpus
from torchkiln.model.targets import Target
from torchkiln.plan.choices import Profile

MAX_LABEL_LENGTH = 64


def label(target: Target, kinds: Sequence[str], profile: Profile) -> str:
    """What follows the ``+``. `kinds` are those of a diagnostic build, such as ``debug``."""
    parts = [_chosen_label(target)]
    level, named = cpus.find(target.cpu), cpus.in_version(f"+{parts[0]}")
    if level and named is None:
        parts.append(level.label)
    elif level and named and named != level:
        message = f"the local version {parts[0]} names {named.name}, and the build is for {level.name}"
        raise UsageError(message, "Leave the level out of the local version; torchkiln adds it.")
    parts += [kind for kind in kinds if kind not in parts[0].split(".")]
    if profile == "quick":
        parts.append("quick")
    return ".".join(parts)


def _chosen_label(target: Target) -> str:
    """In the normal form of PEP 440, which is how installers spell it."""
    label = target.local_version
    if label is None:
        return f"cu{target.cuda.replace('.', '')}" if target.cuda else target.backend
    parts = re.split(r"[-_.]", label.strip().removeprefix("+").lower())
    if len(label) > MAX_LABEL_LENGTH or not all(part.isascii() and part.isalnum() for part in parts):
        raise UsageError(
            f"{label[: MAX_LABEL_LENGTH + 1]!r} cannot be a local version",
            f"Use letters and digits with single dots between them, {MAX_LABEL_LENGTH} at most: cu126.acme1",
        )
    return ".".join(str(int(part)) if part.isdigit() else part for part in parts)
