"""Make a runner ready for its step: disk space first, then the Pythons that are built for."""

import os
import shutil
import subprocess
from pathlib import Path

from ci import choices, github, steps
from torchkiln import api
from torchkiln.cache import venvs
from torchkiln.core import console
from torchkiln.core.units import format_size
from torchkiln.devices import backends
from torchkiln.errors import KilnError

# What GitHub's images bring and no step uses, largest first.
UNUSED = (
    "/usr/local/lib/android",
    "~/Library/Android",
    "/usr/local/.ghcup",
    "/usr/share/dotnet",
    "/usr/share/swift",
    "/opt/hostedtoolcache/CodeQL",
)
# Several Pythons' wheels, their packages and every shard's objects take more than one build does.
AMPLE_BYTES = 60 * 10**9
_BUILDING = ("configure", "compile", "link", "trial")


def _free_bytes() -> int:
    ctx = api.load()
    builds = next(path for path in (ctx.builds_dir, *ctx.builds_dir.parents) if path.exists())
    return min(shutil.disk_usage(path).free for path in (Path.cwd(), builds))


def make_room(needed: int) -> None:
    """Software is deleted only from GitHub's own runners, which are thrown away after the job."""
    if os.environ.get("RUNNER_ENVIRONMENT") == "github-hosted" and os.name != "nt":
        for folder in (Path(name).expanduser() for name in UNUSED):
            if folder.is_dir() and _free_bytes() < max(needed, AMPLE_BYTES):
                console.step(f"Deleting {folder} to make room")
                subprocess.run(["sudo", "--non-interactive", "rm", "-rf", "--", folder], check=False)
    free = _free_bytes()
    console.info(f"Disk: {format_size(free)} free")
    if free < needed:
        raise KilnError(
            f"this runner has {format_size(free)} of free disk, and the job may need {format_size(needed)}",
            "Name a larger `runner` under [ci.TARGET] in torchkiln.toml, or set `disk_gb` there if less will do.",
        )


def prepare() -> int:
    """For the step in ``KILN_STEP``. The outputs ``dist`` and ``cache`` name the artifacts that it takes.

    ``job`` ends the names of those that it makes.
    """
    step = choices.setting("STEP", "")
    needed = min(device.disk_bytes for device in backends.ALL.values())
    if step in _BUILDING:
        chosen = choices.section(choices.target()).disk_gb
        needed = chosen * 10**9 if chosen else backends.of(choices.target()).disk_bytes
    make_room(needed)
    if step in (*_BUILDING, "test"):
        for version in choices.plan(choices.target()).target.python:
            venvs.find_python(api.load(), version)
    if step:
        target, number = choices.target().name, choices.setting("NUMBER", "0")
        github.output("job", f"{target}@{step}-{number}")
        for kind, jobs in steps.TAKES.get(step, {}).items():
            github.output(kind, f"{kind}@{target}@{jobs.replace('NUMBER', number)}")
    return 0
