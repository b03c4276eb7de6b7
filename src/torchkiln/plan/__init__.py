"""From a target and its overrides to a `Plan`. This is the one place where plans are made and checked.

Planning downloads nothing and writes nothing, so it works for every target on any machine.
"""

from torchkiln.plan._make import make
from torchkiln.plan._model import Overrides, Plan, Profile, Run, SourceSpec

__all__ = ["Overrides", "Plan", "Profile", "Run", "SourceSpec", "make"]
