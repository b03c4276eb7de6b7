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
    extensions: tuple["Subject", ...] = ()
    """Those that are installed beside it."""
    disk: Disk | None = None
    """The environment that it is installed in."""
    in_stack: bool = False
    """Whether it is an extension, or is judged together with one."""
