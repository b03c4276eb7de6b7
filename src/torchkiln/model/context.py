"""What a command works with: a folder, its configuration and the environment variables."""

import re
from collections.abc import Mapping
from pathlib import Path

import msgspec
from msgspec.structs import replace

from torchkiln.errors import UsageError
from torchkiln.model import stores
from torchkiln.model.config import Config
from torchkiln.model.sections import CacheSettings


class Context(msgspec.Struct, frozen=True):
    """A working folder, its configuration, and the environment variables as they were when it was loaded."""

    folder: Path
    env: Mapping[str, str]
    config: Config

    def __repr__(self) -> str:
        return f"Context({self.folder})"  # The variables may hold passwords.

    @property
    def cache(self) -> CacheSettings:
        """The compiler cache's settings: ``[cache]``, with the variables over it."""
        return _with_environment(self.config.cache, self.env)


def _with_environment(settings: CacheSettings, ambient: Mapping[str, str]) -> CacheSettings:
    """The environment wins, as it is where CI keeps addresses and passwords."""
    read_only = ambient.get("TORCHKILN_REMOTE_CACHE_READ_ONLY", "").lower()
    settings = replace(
        settings,
        remote=ambient.get("TORCHKILN_REMOTE_CACHE") or settings.remote,
        read_only=read_only not in ("0", "false", "no", "off") if read_only else settings.read_only,
        distcc_hosts=ambient.get("TORCHKILN_DISTCC_HOSTS") or settings.distcc_hosts,
        scheduler=ambient.get("TORCHKILN_SCHEDULER") or settings.scheduler,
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
