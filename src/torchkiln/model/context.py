"""What a command works with: a folder, its configuration, the variables, and the cache with the rules for its use."""

import atexit
import platform
import re
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Self

from msgspec.structs import replace

from torchkiln.core.shell import Shell
from torchkiln.errors import UsageError
from torchkiln.model import stores
from torchkiln.model.config import Config
from torchkiln.model.lockfile import Lock
from torchkiln.model.sections import CacheSettings


class Holds(ExitStack):
    """The folders of the cache that are in use, and how to release them. `torchkiln.cache.holds` adds to it."""

    def __init__(self) -> None:
        super().__init__()
        self.folders: set[Path] = set()


_UNTIL_EXIT = Holds()
atexit.register(_UNTIL_EXIT.close)


class Context(Shell, frozen=True, kw_only=True):
    """A working folder, its configuration, and the environment variables as they were when it was loaded."""

    config: Config
    cache_dir: Path
    """For downloads, toolchains, the compiler cache and, by default, build trees."""
    builds_dir: Path
    offline: bool = False
    lock: Lock | None = None
    """It decides the packages, if there is one."""
    machines_tools: bool = False
    """Whether Python, its packages and patchelf are the machine's."""
    holds: Holds = _UNTIL_EXIT
    scratch: Path | None = None
    """Where downloads lie until they are whole, if that is not among the finished ones."""

    @classmethod
    def of(cls, shell: Shell, config: Config) -> Self:
        cache_dir = shell.path(shell.env.get("TORCHKILN_CACHE") or _users_cache(shell)).resolve()
        builds = shell.env.get("TORCHKILN_BUILDS")
        builds_dir = shell.path(builds).resolve() if builds else cache_dir / "builds"
        return cls(folder=shell.folder, env=shell.env, config=config, cache_dir=cache_dir, builds_dir=builds_dir)

    def obeying(self, *, offline: bool = False, lock: Lock | None = None) -> Self:
        """Return this context with these rules added to those that it has."""
        return replace(self, offline=offline or self.offline, lock=lock or self.lock)

    def taking_machines_tools(self, taken: bool) -> Self:
        return replace(self, machines_tools=taken)

    @contextmanager
    def holding(self) -> Iterator[Self]:
        """Yield a context whose use of the cache ends with the outermost such block, and not with the process."""
        if self.holds is not _UNTIL_EXIT:
            yield self
            return
        with Holds() as holds:
            yield replace(self, holds=holds)

    @property
    def cache(self) -> CacheSettings:
        """The compiler cache's settings: ``[cache]``, with the variables over it."""
        return _with_environment(self.config.cache, self.env)


def _users_cache(shell: Shell) -> Path:
    if platform.system() == "Windows":
        return Path(shell.env.get("LOCALAPPDATA") or shell.home / "AppData" / "Local", "torchkiln", "Cache")
    if (named := Path(shell.env.get("XDG_CACHE_HOME", ""))).is_absolute():
        return named / "torchkiln"
    return shell.home / ("Library/Caches" if platform.system() == "Darwin" else ".cache") / "torchkiln"


def _with_environment(settings: CacheSettings, env: Mapping[str, str]) -> CacheSettings:
    """The environment wins, as it is where CI keeps addresses and passwords."""
    read_only = env.get("TORCHKILN_REMOTE_CACHE_READ_ONLY", "").lower()
    settings = replace(
        settings,
        remote=env.get("TORCHKILN_REMOTE_CACHE") or settings.remote,
        read_only=read_only not in ("0", "false", "no", "off") if read_only else settings.read_only,
        distcc_hosts=env.get("TORCHKILN_DISTCC_HOSTS") or settings.distcc_hosts,
        scheduler=env.get("TORCHKILN_SCHEDULER") or settings.scheduler,
    )
    if not re.fullmatch(r"\d+(\.\d+)? ?([kMGT]i?B?)?", settings.max_size):
        raise UsageError(f"the cache's max_size {settings.max_size!r} is not a size", 'Write it as "20G".')
    stores.parse(settings.remote or "")
    if settings.scheduler and not re.fullmatch(r"https?://[^\s/@]+(/\S*)?", settings.scheduler):
        raise UsageError(
            "the scheduler's address is not a plain HTTP address",
            "Write https://HOST:PORT, and give its token as TORCHKILN_SCHEDULER_TOKEN.",
        )
    if settings.scheduler and settings.distcc_hosts:
        raise UsageError("both a scheduler and distcc hosts are set", "A build uses one farm. Leave the other out.")
    return settings
