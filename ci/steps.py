"""The steps that the workflows run for one target. Each is a torchkiln command and the files that it owns."""

import json
import os
import shutil
import subprocess
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from ci import choices, github, verdicts
from ci.choices import setting
from ci.github import DIST
from torchkiln.core import process, units
from torchkiln.errors import BudgetSpent, KilnError, UsageError
from torchkiln.model import record

# Hosted runners end a job at six hours. Repairing a wheel and uploading take up to half an hour.
TIME_BUDGET = "5h15m"
COMPILER_CACHE = Path("compiler-cache")
HISTORIES = Path("ci", "history")
# The jobs whose artifacts a step takes. It takes no others, since a job that runs beside it may be replacing its own.
TAKES = {
    "compile": {"cache": "compile-NUMBER"},
    "link": {"cache": "*"},
    "trial": {"cache": "trial-NUMBER"},
    "audit": {"dist": "link-0"},
    "test": {"dist": "{link-0,test-NUMBER}"},
    "merge": {"dist": "test-*"},
    "package": {"dist": "{link,merge}-0"},
}


@dataclass(frozen=True)
class Work:
    commands: Sequence[process.Command]
    owns: Sequence[Path]
    reports: Sequence[Path] = ()


def _folder() -> Path:
    return DIST / choices.target().name


def _torchkiln(*words: str | Path) -> process.Command:
    return [sys.executable, "-m", "torchkiln", *words]


def _budget() -> str:
    return f"--time-budget={setting('TIME_BUDGET', TIME_BUDGET)}"


def _build(*words: str) -> process.Command:
    target = choices.target()
    options = [f"--{name}={value}" for name, value in choices.options(target).items()]
    if jobs := choices.jobs(target):
        options.append(f"--jobs={jobs}")
    return _torchkiln("build", target.name, *options, _budget(), *words)


def configure() -> Work:
    return Work([_build("--stop-after=configure")], [_folder() / "logs"])


def compile_shard() -> Work:
    shard = units.parse_shard(setting("SHARD"))
    out = _folder() / f"compile-{shard.number}"
    return Work([_build(f"--shard={shard}", f"--out={out}")], [out])


def link() -> Work:
    out = _folder()
    owned = ["logs", record.FILE_NAME, "build-time.md", "audit.*", "audit-*", "*.whl"]
    return Work(
        [_build()], [out / name for name in owned], [out / "audit.md", out / "audit-*.md", out / "build-time.md"]
    )


def trial() -> Work:
    """The canary's: a wheel, and all the probes that the runner can do."""
    made = link()
    return replace(made, commands=[*made.commands, _torchkiln("probe")])


def audit() -> Work:
    return Work([_torchkiln("audit", f"--target={choices.target().name}", "--strict")], [], [_folder() / "audit.md"])


def _history() -> Path:
    """Every shard must split the tests by the same durations, so they come from the repository."""
    kept, used = HISTORIES / f"{choices.target().name}.json", _folder() / "test-history.json"
    if kept.is_file():
        shutil.copyfile(kept, used)
    return used


def test_shard() -> Work:
    target, shard = choices.target(), units.parse_shard(setting("SHARD"))
    own, out = choices.section(target), _folder() / f"test-shard-{shard.number}"
    options = {"target": target.name, "suite": setting("SUITE"), "require-device": setting("DEVICE"), "shard": shard}
    words = [f"--{name}={value}" for name, value in options.items()]
    words += ["--probe", *(f"--probe-only={name}" for name in own.probes), f"--source={own.source}"]
    command = _torchkiln("test", *words, _budget(), f"--history={_history()}", f"--out={out}")
    return Work([command], [out], [out / "report.md"])


def merge() -> Work:
    out, parts = _folder() / verdicts.MERGED, sorted(_folder().glob("test-shard-*/results.json"))
    if not parts:
        raise UsageError(f"{out.parent} holds no shard's results", "Look at the test jobs' logs.")
    history = _history()
    command = _torchkiln("test", f"--history={history}", f"--out={out}", "--merge", *parts)
    return Work([command], [out, history], [out / "report.md"])


def package() -> Work:
    judged, conda, libtorch = verdicts.of_wheels(choices.target()), _folder() / "conda", _folder() / "libtorch"
    wheels = [wheel for wheel, objection in judged.items() if not objection]
    if not wheels:
        reasons = "; ".join(f"{wheel.name}: {objection}" for wheel, objection in judged.items())
        raise KilnError(f"no wheel is fit to be packaged. {reasons}", "Look at the test jobs' reports.")
    commands = [_torchkiln("package", wheel, "--as=conda", f"--out={conda}") for wheel in wheels]
    commands.append(_torchkiln("package", wheels[0], "--as=libtorch", f"--out={libtorch}"))
    owned = [conda / "*/*.conda", conda / "*/audit-*", libtorch]
    return Work(commands, owned, [conda / "*/audit-*.md", libtorch / "audit-*.md"])


STEPS: dict[str, Callable[[], Work]] = {
    "configure": configure,
    "compile": compile_shard,
    "link": link,
    "trial": trial,
    "audit": audit,
    "test": test_shard,
    "merge": merge,
    "package": package,
}


def _found(patterns: Sequence[Path]) -> list[Path]:
    return [path for pattern in patterns for path in sorted(Path().glob(pattern.as_posix()))]


def _about_wheels(owned: Sequence[Path]) -> list[str]:
    """Where a wheel is to be had, and hours before the release, whether it will fit into that."""
    wheels = [path for path in owned if path.suffix == ".whl"]
    lines = [f"`{wheel.name}` is in the artifact `dist@{_folder().name}@link-0`." for wheel in wheels]
    reasons = ((wheel, verdicts.too_large(wheel)) for wheel in wheels)
    return lines + [f"**`{wheel.name}` cannot be published:** {reason}." for wheel, reason in reasons if reason]


def run(name: str) -> int:
    """A spent time budget is no failure while another round follows."""
    work = STEPS[name]()
    env = {**os.environ, "TORCHKILN_COMPILER_CACHE": str(COMPILER_CACHE.absolute())}
    statuses = [subprocess.run(command, env=env, check=False).returncode for command in work.commands]
    status, owned = next(filter(None, statuses), 0), _found(work.owns)
    goes_on = status == BudgetSpent.exit_code and setting("LAST_ROUND", "true") != "true"
    verdict = "continues in the next job" if goes_on else f"failed with status {status}" if status else "passed"
    github.output("unfinished", json.dumps(goes_on))
    lines = [f"`{name}` of `{_folder().name}` {verdict}.", *_about_wheels(owned)]
    github.summarise("\n\n".join(lines), _found(work.reports))
    github.hand_over(owned)
    return 0 if goes_on else status
