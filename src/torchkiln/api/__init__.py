"""torchkiln for programs: one function for each command.

Each takes the `Context` that `load` gives, returns values, and raises `KilnError` with a cause and a remedy.
Progress goes to standard error. No function prints a result or sets a signal handler.
"""

from torchkiln.api._audit import AuditResult, audit, diff
from torchkiln.api._batches import BatchesResult, batches
from torchkiln.api._build import BuildResult, build
from torchkiln.api._cache import CacheEntry, clean_cache, list_cache
from torchkiln.api._context import Context, load
from torchkiln.api._doctor import Need, doctor
from torchkiln.api._extension import ExtensionResult, extension
from torchkiln.api._fetch import fetch
from torchkiln.api._lock import lock
from torchkiln.api._locking import read_lock
from torchkiln.api._package import index, package
from torchkiln.api._patches import check_patches, refresh_patches
from torchkiln.api._plan import matrix, plan, plans_for_this_machine, targets
from torchkiln.api._probe import ProbeResult, probe
from torchkiln.api._releases import ReleaseInfo, releases
from torchkiln.api._test import SuiteResult, SuiteRun, merge_results, test
from torchkiln.core.units import Shard
from torchkiln.errors import BudgetSpent, KilnError, UsageError
from torchkiln.formats._lock import Lock
from torchkiln.plan import Overrides, Plan, Run

__all__ = [
    "AuditResult",
    "BatchesResult",
    "BudgetSpent",
    "BuildResult",
    "CacheEntry",
    "Context",
    "ExtensionResult",
    "KilnError",
    "Lock",
    "Need",
    "Overrides",
    "Plan",
    "ProbeResult",
    "ReleaseInfo",
    "Run",
    "Shard",
    "SuiteResult",
    "SuiteRun",
    "UsageError",
    "audit",
    "batches",
    "build",
    "check_patches",
    "clean_cache",
    "diff",
    "doctor",
    "extension",
    "fetch",
    "index",
    "list_cache",
    "load",
    "lock",
    "matrix",
    "merge_results",
    "package",
    "plan",
    "plans_for_this_machine",
    "probe",
    "read_lock",
    "refresh_patches",
    "releases",
    "targets",
    "test",
]
