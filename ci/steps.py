"""The steps that the workflows run for one target. Each is a torchkiln command and the files that it owns."""

import json
import os
import shutil
import subprocess
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from ci import github
from ci.github import DIST
from torchkiln import config
from torchkiln.core import process, units
from torchkiln.errors import BudgetSpent, UsageError
from torchkiln.formats import record
from torchkiln.plan import matrix

# Hosted runners end a job at six hours. Finishing a wheel and uploading take up to half an hour.
TIME_BUDGET = "5h15m"
COMPILER_CACHE = Path("compiler-cache")
HISTORIES = Path("ci", "history")


@dataclass(frozen=True)
class Work:
    commands: Sequence[process.Command]
    owns: Sequence[Path]
    reports: Sequence[Path] = ()


def setting(name: str, default: str | None = None) -> str:
    """Settings come through the environment, so that no shell ever reads them."""
    value = os.environ.get(f"KILN_{name}") or default
    if value is None:
        raise UsageError(f"KILN_{name} is not set", "The workflows set it; docs/ci.md lists the settings.")
    return value


def _target() -> str:
    return config.load().target(setting("TARGET")).name


def _torchkiln(*words: str | Path) -> process.Command:
    return [sys.executable, "-m", "torchkiln", *words]


def _budget() -> str:
    return f"--time-budget={setting('TIME_BUDGET', TIME_BUDGET)}"


def _build(*words: str) -> process.Command:
    return _torchkiln("build", _target(), f"--profile={setting('PROFILE', 'release')}", _budget(), *words)


def compile_shard() -> Work:
    shard = units.parse_shard(setting("SHARD"))
    out = DIST / _target() / f"compile-{shard.number}"
    return Work([_build(f"--shard={shard}", f"--out={out}")], [out])


def link() -> Work:
    out = DIST / _target()
    owned = ["logs", record.FILE_NAME, "build-time.md", "audit.*", "*.whl"]
    return Work([_build()], [out / name for name in owned], [out / "audit.md", out / "build-time.md"])


def audit() -> Work:
    return Work([_torchkiln("audit", f"--target={_target()}", "--strict")], [], [DIST / _target() / "audit.md"])


def _history() -> Path:
    """Every shard must split the tests by the same durations, so they come from the repository."""
    kept, used = HISTORIES / f"{_target()}.json", DIST / _target() / "test-history.json"
    if kept.is_file():
        shutil.copyfile(kept, used)
    return used


def test_shard() -> Work:
    shard = units.parse_shard(setting("SHARD"))
    out = DIST / _target() / f"test-shard-{shard.number}"
    options = {"target": _target(), "suite": setting("SUITE"), "require-device": setting("DEVICE"), "shard": shard}
    words = [f"--{name}={value}" for name, value in options.items()]
    command = _torchkiln("test", "--probe", *words, _budget(), f"--history={_history()}", f"--out={out}")
    return Work([command], [out], [out / "report.md"])


def merge() -> Work:
    out, history = DIST / _target() / "test-merged", _history()
    parts = sorted(out.parent.glob("test-shard-*/results.json"))
    if not parts:
        raise UsageError(f"{out.parent} holds no shard's results", "Look at the test jobs' logs.")
    command = _torchkiln("test", f"--history={history}", f"--out={out}", "--merge", *parts)
    return Work([command], [out, history], [out / "report.md"])


def package() -> Work:
    wheels = record.last_built(_target())
    commands = [_torchkiln("package", wheel, "--as=conda") for wheel in wheels]
    commands.append(_torchkiln("package", wheels[0], "--as=libtorch"))
    owned = [DIST / "conda/*/*.conda", DIST / "conda/*/audit-*", DIST / "libtorch"]
    return Work(commands, owned, [DIST / "conda/*/audit-*.md", DIST / "libtorch/audit-*.md"])


STEPS: dict[str, Callable[[], Work]] = {
    "compile": compile_shard,
    "link": link,
    "audit": audit,
    "test": test_shard,
    "merge": merge,
    "package": package,
}


def _found(patterns: Sequence[Path]) -> list[Path]:
    return [path for pattern in patterns for path in sorted(Path().glob(pattern.as_posix()))]


def run(name: str) -> int:
    """A spent time budget is no failure while another round follows."""
    work = STEPS[name]()
    env = {**os.environ, "TORCHKILN_COMPILER_CACHE": str(COMPILER_CACHE.absolute())}
    if os.name == "nt":  # The usual folder is too deep for upstream's object files.
        env.setdefault("TORCHKILN_CACHE", f"{Path.cwd().drive}\\k")
    statuses = (subprocess.run(command, env=env, check=False).returncode for command in work.commands)
    status = next(filter(None, statuses), 0)
    goes_on = status == BudgetSpent.exit_code and setting("LAST_ROUND", "true") != "true"
    verdict = "continues in the next job" if goes_on else f"failed with status {status}" if status else "passed"
    github.output("unfinished", json.dumps(goes_on))
    github.summarise(f"`{name}` of `{_target()}` {verdict}.", _found(work.reports))
    github.hand_over(_found(work.owns))
    return 0 if goes_on else status


def plan() -> int:
    """The matrices of the targets named, or of all."""
    settings, names = config.load(), setting("TARGETS", "").replace(",", " ").split()
    stages: tuple[matrix.Stage, ...] = ("build", "compile", "test")
    for stage in stages:
        github.output(stage, json.dumps({"include": matrix.jobs(settings, stage, names)}))
    runners = {job["platform"]: job["runner"] for job in matrix.jobs(settings, "build", names)}
    github.output("systems", json.dumps({"include": [{"platform": p, "runner": r} for p, r in runners.items()]}))
    return 0
