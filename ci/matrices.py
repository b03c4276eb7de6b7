"""The jobs of a run. A choice that cannot be built is refused here, before any of them starts."""

import json
import tomllib
from collections.abc import Iterable, Mapping

from packaging.specifiers import SpecifierSet

from ci import choices, form, github
from ci.checkout import PYPROJECT
from torchkiln.cache import venvs
from torchkiln.commands import matrix
from torchkiln.core import console
from torchkiln.errors import KilnError, UsageError
from torchkiln.model import config, releases
from torchkiln.model.targets import Target
from torchkiln.plan import Plan

CANARY_TARGETS = ("linux-cpu", "linux-cuda")
# No official wheel serves it from 2.15 on.
_OLD_GPU = "6.1"


def _output(name: str, jobs: Iterable[Mapping[str, str]]) -> None:
    github.output(name, json.dumps({"include": list(jobs)}))


def plan() -> int:
    """The matrices of the targets named, or of all."""
    try:
        settings, targets = config.load(), choices.targets()
        plans = [_planned(target) for target in targets]
    except KilnError as problem:
        github.summarise(f"Nothing was built.\n\n{_block([problem.message, problem.remedy or ''])}", [])
        raise
    lines = []
    for made in plans:
        console.info(_described(made))
        for warning in made.warnings:
            console.warn(warning)
        lines.append(_described(made))
        if made.target.cuda:
            lines.append(f"  CUDA {made.target.cuda}, architectures {' '.join(made.target.arch)}")
        lines += [f"  warning: {warning}" for warning in made.warnings]
    github.summarise(f"This run builds:\n\n{_block(lines)}", [])
    stages: tuple[matrix.Stage, ...] = ("build", "compile", "test")
    for stage in stages:
        _output(stage, matrix.jobs(settings, stage, [target.name for target in targets]))
    systems = {target.platform.name: target.platform.runner for target in targets}
    rows = ({"platform": name, "runner": runner} for name, runner in systems.items())
    _output("systems", (row | {"python": python} for row in rows for python in _own_pythons()))
    return 0


def _planned(target: Target) -> Plan:
    filled = choices.filled_in()
    try:
        return choices.plan(target)
    except UsageError as problem:
        if not filled:
            raise
        raise form.in_its_words(problem) from problem


def _described(made: Plan) -> str:
    target = made.target
    extensions = f", with {', '.join(made.overrides.extensions)}" if made.overrides.extensions else ""
    return f"{target.name}: torch {made.version} for Python {', '.join(target.python)}{extensions}"


def _block(lines: Iterable[str]) -> str:
    """An indented block of Markdown, in which what a user typed stays text."""
    return "\n".join(f"    {line}" for line in "\n".join(lines).splitlines())


def _own_pythons() -> list[str]:
    """The oldest and the newest Python that both run torchkiln and can build the default release, as its tests do."""
    ours = SpecifierSet(tomllib.loads(PYPROJECT.read_text(encoding="utf-8"))["project"]["requires-python"])
    both = list(ours.filter(choices.pythons_of(releases.DEFAULT)))
    return [both[0], both[-1]]


def canary() -> int:
    """Every listed release is configured. The default and the newest are also built and probed, in several ways."""
    configured = [_row(release.version, target) for release in releases.listed() for target in CANARY_TARGETS]
    built = []
    for version in dict.fromkeys((releases.DEFAULT, releases.resolve(releases.LATEST))):
        built += [
            _row(version, "linux-cpu", python=releases.release(version).row.python.lowest),
            _row(version, "linux-cuda", arch=_OLD_GPU),
            _row(version, "linux-aarch64-cuda", arch="9.0"),
            _row(version, "osx-mps"),
        ]
    _output("configure", configured)
    _output("build", built)
    return 0


def _row(release: str, target: str, **chosen: str) -> dict[str, str]:
    (job,) = matrix.jobs(config.load(), "build", [target])
    return {"release": release, "python": venvs.RUNNING_VERSION, "target": target, "runner": job["runner"], **chosen}
