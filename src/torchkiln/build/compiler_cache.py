"""ccache, with shared storage and a farm behind it."""

import re
from collections import Counter
from pathlib import Path

from torchkiln.build import farm
from torchkiln.build.workspace import Workspace
from torchkiln.core.shell import Shell
from torchkiln.errors import KilnError
from torchkiln.model import stores
from torchkiln.model.context import Context
from torchkiln.model.sections import CacheSettings

_STATISTICS = "ccache-statistics.log"


def _folder(ctx: Context) -> Path:
    chosen = ctx.env.get("TORCHKILN_COMPILER_CACHE")
    return ctx.path(chosen).resolve() if chosen else ctx.cache_dir / "ccache"


def scratch(workspace: Workspace) -> Path:
    return workspace.root / "ccache-temp"


def environment(ctx: Context, workspace: Workspace) -> dict[str, str]:
    settings = ctx.cache
    env = {
        # Paths under this folder become relative, so a build in any other folder hits.
        "CCACHE_BASEDIR": str(workspace.root),
        "CCACHE_NOHASHDIR": "1",
        "CCACHE_COMPILERCHECK": "content",
        "CCACHE_CONFIGPATH": str(workspace.root / "ccache.conf"),
        # Direct mode does not see a header that has appeared, and the inode cache judges a file by its times.
        "CCACHE_NODIRECT": "1",
        "CCACHE_NOINODECACHE": "1",
        "CCACHE_DIR": str(_folder(ctx)),
        "CCACHE_MAXSIZE": settings.max_size,
        "CCACHE_SLOPPINESS": "locale",
        "CCACHE_TEMPDIR": str(scratch(workspace)),
    }
    if settings.remote:
        remote = stores.parse(settings.remote)
        env["CCACHE_REMOTE_STORAGE"] = " ".join(_for_ccache(ctx, store, settings.read_only) for store in remote)
        env["CCACHE_RESHARE"] = "1"
    return env


def _for_ccache(shell: Shell, store: stores.Store, read_only: bool) -> str:
    if read_only:
        others = (setting for setting in store.settings if setting[0] != "read-only")
        store = stores.Store(store.url, (*others, ("read-only", "true")))
    if store.scheme in stores.RELAYED:
        from torchkiln.cache import relay  # requests is slow to import.

        store = relay.standing_in_for(store, shell.env)
    return store.for_ccache()


def compile_environment(shell: Shell, settings: CacheSettings, workspace: Workspace) -> dict[str, str]:
    """What only ninja's compiles get: CMake's small trial programs are neither counted nor sent away."""
    env = counting(workspace)
    if settings.distcc_hosts:
        distcc = shell.which("distcc")
        if distcc is None:
            raise KilnError("distcc hosts are set, and distcc is not installed", "Install distcc.")
        locks = workspace.root / "distcc"
        locks.mkdir(exist_ok=True)  # Without it, distcc compiles everything here.
        env |= {"CCACHE_PREFIX": distcc, "DISTCC_HOSTS": settings.distcc_hosts, "DISTCC_DIR": str(locks)}
    return env


def farm_slots(settings: CacheSettings) -> int:
    """How many compiles the farm takes at once. Of distcc's hosts, ``HOST/8`` takes eight; the default is four."""
    if settings.scheduler:
        return farm.slots(settings.scheduler)
    hosts = [word for word in (settings.distcc_hosts or "").split() if not word.startswith("-")]
    limits = (re.search(r"/(\d{1,4})\b", host) for host in hosts)
    return sum(int(limit[1]) if limit else 4 for limit in limits)


def faults(settings: CacheSettings) -> list[str]:
    """Why a store behind HTTPS or S3 could not be used."""
    if not settings.remote:
        return []
    from torchkiln.cache import relay

    return relay.faults()


def counting(workspace: Workspace) -> dict[str, str]:
    """Start the statistics anew, for the compiles that get these variables."""
    (workspace.root / _STATISTICS).unlink(missing_ok=True)
    return {"CCACHE_STATSLOG": str(workspace.root / _STATISTICS)}


def statistics(workspace: Workspace) -> Counter[str]:
    """``hits``, ``misses`` and ``remote_errors`` since `counting` was called."""
    return counted(workspace.root / _STATISTICS)


def counted(path: Path) -> Counter[str]:
    seen = Counter(path.read_text("utf-8", "replace").splitlines() if path.is_file() else ())
    return Counter(
        hits=seen["direct_cache_hit"] + seen["preprocessed_cache_hit"],
        misses=seen["cache_miss"],
        remote_errors=seen["remote_storage_error"] + seen["remote_storage_timeout"],
    )
