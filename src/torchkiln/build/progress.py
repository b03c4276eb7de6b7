"""How far a compile has come, and how long the rest may take."""

import time
from collections.abc import Mapping

from torchkiln.core import console
from torchkiln.core.units import format_duration

_SECONDS_BETWEEN_LINES = 30


class Progress:
    """`weights` are estimates for the objects to compile; only their proportions matter."""

    def __init__(self, weights: Mapping[str, float]) -> None:
        self._left = dict(weights)
        self._count, self._total = len(weights), sum(weights.values())
        self._shares = {0.0: 0.0}
        self._start = time.monotonic()
        self._next_line = self._start + _SECONDS_BETWEEN_LINES / 6

    def line(self, elapsed: float) -> str:
        share = 1 - sum(self._left.values()) / self._total if self._total else 1
        text = f"{self._count - len(self._left)}/{self._count} objects, {share:.0%} in {format_duration(elapsed)}"
        # The pace is that of the later half of the run: cache hits at its start say nothing about the rest.
        then = max(moment for moment in self._shares if moment <= elapsed / 2)
        gained = share - self._shares[then]
        self._shares[elapsed] = share
        if self._left and gained >= 0.005:
            text += f", about {format_duration((1 - share) * (elapsed - then) / gained)} left"
        return text

    def tick(self, compiled: str | None) -> None:
        self._left.pop(compiled or "", None)
        if (now := time.monotonic()) >= self._next_line:
            self._next_line = now + _SECONDS_BETWEEN_LINES
            console.info(self.line(now - self._start))
