"""Split weighted work into slices of nearly equal weight. Every machine arrives at the same slices."""

import heapq
from collections.abc import Mapping


def split(weights: Mapping[str, float], total: int) -> list[list[str]]:
    """Heaviest first, each into the slice that is lightest so far."""
    slices: list[list[str]] = [[] for _ in range(total)]
    loads = [(0.0, 0, index) for index in range(total)]
    for name in sorted(weights, key=lambda name: (-weights[name], name)):
        load, count, index = heapq.heappop(loads)
        slices[index].append(name)
        heapq.heappush(loads, (load + weights[name], count + 1, index))
    return slices
