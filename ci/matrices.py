"""The jobs of a run. A choice that cannot be built is refused here, before any of them starts."""

import json
import tomllib
from collections.abc import Iterable, Mapping

from packaging.specifiers import SpecifierSet

from ci import choices, github
from ci.checkout import PYPROJECT
from torchkiln import config
from torchkiln.catalog import _releases
from torchkiln.core import console
from torchkiln.fetch import venvs
from torchkiln.plan import matrix

CANARY_TARGETS = ("linux-cpu", "linux-cuda")


def _output(name: str, jobs: Iterable[Mapping[str, str]]) -> None:
    github.output(name, json.dumps({"include": list(jobs)}))


def plan() -> int:
    """The matrices of the targets named, or of all."""
    settings, targets = config.load(), choices.targets()
    for made in map(choices.plan, targets):
        console.info(f"{made.target.name}: torch {made.version} for Python {', '.join(made.target.python)}")
        for warning in made.warnings:
            console.warn(warning)
    stages: tuple[matrix.Stage, ...] = ("build", "compile", "test")
    for stage in stages:
        _output(stage, matrix.jobs(settings, stage, [target.name for target in targets]))
    systems = {target.platform.name: target.platform.runner for target in targets}
    rows = ({"platform": name, "runner": runner} for name, runner in systems.items())
    _output("systems", (row | {"python": python} for row in rows for python in _own_pythons()))
    return 0


def _own_pythons() -> list[str]:
    """The oldest and the newest Python that both run torchkiln and can build the default release, as its tests do."""
    ours = SpecifierSet(tomllib.loads(PYPROJECT.read_text(encoding="utf-8"))["project"]["requires-python"])
    both = list(ours.filter(choices.pythons_of(_releases.DEFAULT)))
    return [both[0], both[-1]]


def canary() -> int:
    """Every listed release is configured, and the newest is built too."""
    versions = [release.version for release in _releases.listed()]
    jobs = matrix.jobs(config.load(), "build", CANARY_TARGETS)
    rows = [
        {"release": one, "python": venvs.RUNNING_VERSION, "target": job["target"], "runner": job["runner"]}
        for one in versions
        for job in jobs
    ]
    _output("configure", rows)
    _output("newest", rows[-len(jobs) :][:1])
    return 0
