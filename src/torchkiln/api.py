"""torchkiln for programs: one function for each command.

Each takes the `Context` that `load` gives, returns values, and raises `KilnError` with a cause and a remedy.
Progress goes to standard error. No function prints a result or sets a signal handler.
"""

from torchkiln.commands.audit import AuditResult, audit, diff
from torchkiln.commands.batches import BatchesResult, batches
from torchkiln.commands.build import BuildResult, build
from torchkiln.commands.cache import CacheEntry, clean_cache, list_cache
from torchkiln.commands.context import load
from torchkiln.commands.doctor import doctor
from torchkiln.commands.extension import ExtensionResult, extension
from torchkiln.commands.fetch import fetch
from torchkiln.commands.fix import FixResult, fix
from torchkiln.commands.install import InstallResult, install, unpin
from torchkiln.commands.lock import lock, read_lock
from torchkiln.commands.matrix import matrix
from torchkiln.commands.package import Packaged, index, package, package_all
from torchkiln.commands.patches import check_patches, refresh_patches
from torchkiln.commands.plan import ReleaseInfo, plan, plans_for_this_machine, releases, targets
from torchkiln.commands.probe import ProbeResult, probe
from torchkiln.commands.test import SuiteResult, SuiteRun, merge_results, test
from torchkiln.core.units import Shard
from torchkiln.errors import BudgetSpent, KilnError, UsageError
from torchkiln.model.context import Context
from torchkiln.model.lockfile import Lock
from torchkiln.plan import Overrides, Plan, Run
from torchkiln.plan.device import Need

__all__ = [
    "AuditResult",
    "BatchesResult",
    "BudgetSpent",
    "BuildResult",
    "CacheEntry",
    "Context",
    "ExtensionResult",
    "FixResult",
    "InstallResult",
    "KilnError",
    "Lock",
    "Need",
    "Overrides",
    "Packaged",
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
    "fix",
    "index",
    "install",
    "list_cache",
    "load",
    "lock",
    "matrix",
    "merge_results",
    "package",
    "package_all",
    "plan",
    "plans_for_this_machine",
    "probe",
    "read_lock",
    "refresh_patches",
    "releases",
    "targets",
    "test",
    "unpin",
]
