"""One artifact with everything derived from it, as the checks see it."""

import dataclasses

from torchkiln.audit import features
from torchkiln.audit.findings import Facts, Policy
from torchkiln.inspect.artifact import Artifact
from torchkiln.inspect.claims import Claims
from torchkiln.inspect.disk import Disk
from torchkiln.inspect.loader import Loading


@dataclasses.dataclass(frozen=True)
class Subject:
    artifact: Artifact
    claims: Claims
    loading: Loading
    evidence: features.Evidence
    facts: Facts
    policy: Policy
    pythons: frozenset[str] = frozenset()
    """Those that it is for, such as ``3.13t``; none if it does not say."""
    extensions: tuple["Subject", ...] = ()
    """Those that are installed beside it."""
    disk: Disk | None = None
    """The environment that it is installed in."""
    in_stack: bool = False
    """Whether it is an extension, or is judged together with one."""

    @property
    def name(self) -> str:
        return f"{self.facts.name} {self.facts.version or ''}".strip()

    @property
    def is_in_use(self) -> bool:
        """Whether it is installed in someone's environment, so that only its running on this machine matters."""
        return self.disk is not None and self.disk.is_in_use

    @property
    def is_extension(self) -> bool:
        """Otherwise it is torch, or something that is read only for its GPU code."""
        requires = any(one.name in ("torch", "pytorch") for one in self.claims.dependencies)
        return not self.artifact.is_torch and (self.artifact.uses_torch or requires or self.disk is not None)
