"""The jobs that CI runs for each target, from the targets and the ``[ci]`` section."""

import re
from collections.abc import Sequence
from typing import Annotated, Any, Literal

import msgspec

from torchkiln import config
from torchkiln.errors import UsageError

Stage = Literal["build", "compile", "test"]
Job = dict[str, str]

MAX_JOBS = 256
_Count = Annotated[int, msgspec.Meta(ge=1, le=MAX_JOBS)]
_COMPILE_SHARDS = {"cpu": 2, "mps": 2, "cuda": 8}
_LABEL = re.compile(r"[\w.-]{1,100}", re.ASCII)


class Settings(config.Table, frozen=True, kw_only=True):
    """``[ci.TARGET]``"""

    runner: str | None = None
    gpu_runner: str | None = None
    compile_shards: _Count | None = None
    test_shards: _Count = 2
    suite: str = "core"


def _settings(loaded: config.Config) -> dict[str, Settings]:
    found = {}
    for name, row in config.fold_keys(loaded.section("ci", dict[str, dict[str, Any]], {}), str(loaded.path)).items():
        where = f"{loaded.path}: ci.{loaded.target(name).name}"
        keys = {key.replace("-", "_"): value for key, value in config.fold_keys(row, where).items()}
        found[name] = own = config.convert(keys, Settings, where)
        for label in (own.runner, own.gpu_runner, own.suite):
            if label is not None and not _LABEL.fullmatch(label):
                raise UsageError(f"{where}: {label!r} is not a plain name", "Use letters, digits, '-', '_' and '.'.")
    return found


def jobs(loaded: config.Config, stage: Stage, names: Sequence[str] = ()) -> list[Job]:
    settings, found = _settings(loaded), []
    for target in map(loaded.target, dict.fromkeys(name.lower() for name in names or loaded.targets)):
        own = settings.get(target.name, Settings())
        job = {"target": target.name, "platform": target.platform.name, "runner": own.runner or target.platform.runner}
        if stage == "build":
            found.append(job | {"session": f"build-{target.name}"})
        elif stage == "compile":
            found += _shards(job, own.compile_shards or _COMPILE_SHARDS[target.backend])
        else:
            # Going without the device is stated here, never found out on the way.
            device = target.backend if own.gpu_runner and target.backend != "cpu" else "none"
            job |= {"runner": own.gpu_runner or job["runner"], "suite": own.suite.lower(), "device": device}
            found += _shards(job, own.test_shards)
    if len(found) > MAX_JOBS:
        raise UsageError(f"{len(found)} jobs are over GitHub's limit of {MAX_JOBS}", "Use fewer shards or targets.")
    return found


def _shards(job: Job, total: int) -> list[Job]:
    return [job | {"shard": f"{number}/{total}", "number": str(number)} for number in range(1, total + 1)]
