"""Durations, sizes and shard numbers as people write and read them."""

import re
from typing import NamedTuple

from torchkiln.errors import UsageError

_NUMBER = r"(\d{1,9}(?:\.\d{1,9})?)"
_DURATION = re.compile(rf"(?:{_NUMBER}d)?(?:{_NUMBER}h)?(?:{_NUMBER}m(?:in)?)?(?:{_NUMBER}s)?")


class Shard(NamedTuple):
    """Slice `number` of `total`, counted from 1."""

    number: int
    total: int

    def __str__(self) -> str:
        return f"{self.number}/{self.total}"


def parse_duration(text: str) -> float:
    """Seconds in a duration such as ``5h30m`` or ``30d``."""
    match = _DURATION.fullmatch("".join(text.lower().split()))
    parts = match.groups() if match else (None,) * 4
    seconds = sum(float(part or 0) * scale for part, scale in zip(parts, (86400, 3600, 60, 1), strict=True))
    if seconds <= 0:
        raise UsageError(f"{text!r} is not a duration", "Give one above zero, with units: 30d, 5h30m, 45m or 90s.")
    return seconds


def parse_shard(text: str) -> Shard:
    match = re.fullmatch(r"\s*(\d{1,4})\s*/\s*(\d{1,4})\s*", text)
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise UsageError(f"{text!r} is not a shard", "Write K/N with 1 <= K <= N <= 9999, such as 2/4.")
    return Shard(int(match[1]), int(match[2]))


def format_duration(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    if hours:
        return f"{hours}h{minutes:02}m"
    return f"{minutes}m{rest:02}s" if minutes else f"{rest}s"


def format_size(size: float) -> str:
    for unit, scale in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if abs(size) >= scale:
            return f"{size / scale:.1f} {unit}"
    return f"{size:.0f} B"
