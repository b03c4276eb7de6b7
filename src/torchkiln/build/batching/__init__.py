"""Compile several sources as one unit, where analysis shows that none changes another's meaning."""

from torchkiln.build.batching.cost import estimate, weights
from torchkiln.build.batching.script import Batching, prepare
from torchkiln.build.batching.units import members, sources_of

__all__ = ["Batching", "estimate", "members", "prepare", "sources_of", "weights"]
