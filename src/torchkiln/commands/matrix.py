"""The jobs that CI runs for each target, from the targets and the ``[ci]`` section."""

from collections.abc import Sequence
from typing import Literal

from torchkiln.commands.context import checked
from torchkiln.devices import backends
from torchkiln.errors import UsageError
from torchkiln.model import config, sections
from torchkiln.model.context import Context
from torchkiln.model.sections import MAX_JOBS

Stage = Literal["build", "compile", "test"]
Job = dict[str, str]


@checked
def matrix(ctx: Context, targets: Sequence[str] = (), stage: Stage = "build") -> list[Job]:
    """The CI jobs of one stage, for the targets named or for all."""
    return jobs(ctx.config, stage, targets)


def jobs(loaded: config.Config, stage: Stage, names: Sequence[str] = ()) -> list[Job]:
    found = []
    for target in map(loaded.target, dict.fromkeys(name.lower() for name in names or loaded.targets)):
        own = loaded.ci.get(target.name, sections.CiSettings())
        job = {"target": target.name, "platform": target.platform.name, "runner": own.runner or target.platform.runner}
        if stage == "build":
            found.append(job | {"session": f"build-{target.name}"})
        elif stage == "compile":
            found += _shards(job, own.compile_shards or backends.of(target).compile_shards)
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
