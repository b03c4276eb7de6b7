"""An sccache-dist farm. sccache only carries work to it: ccache decides what is compiled, and keeps the results."""

import json
import re
import shlex
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from pathlib import Path

import msgspec

from torchkiln.build.scripts import remote
from torchkiln.build.workspace import Workspace
from torchkiln.cache import folders
from torchkiln.core import console, files, process, secrets, temporary
from torchkiln.core.shell import Shell
from torchkiln.errors import KilnError
from torchkiln.model.versions import version_of

TOKEN = "TORCHKILN_SCHEDULER_TOKEN"
_OLDEST = "0.16"
_FOLDER = "farm"
_SECONDS_TO_START = 60
_CONFIGURATION = """[dist]
scheduler_url = {scheduler}
cache_dir = {toolchains}
[dist.auth]
type = "token"
token = {token}
"""

_clients: dict[Path, "_Client"] = {}


class Status(msgspec.Struct, frozen=True):
    num_servers: int
    num_cpus: int


class _Statistics(msgspec.Struct, frozen=True):
    dist_compiles: dict[str, int]


class _Report(msgspec.Struct, frozen=True):
    stats: _Statistics


def status(scheduler: str) -> Status:
    address = f"{scheduler.rstrip('/')}/api/v1/scheduler/status"
    import requests  # It is slow to import, and most commands need no farm.

    from torchkiln.cache import http

    try:
        with http.session(attempts=1) as session:
            reply = session.get(address, headers={"Accept": "application/json"}, timeout=10)
        reply.raise_for_status()
        return msgspec.json.decode(reply.content, type=Status)
    except (requests.RequestException, msgspec.DecodeError) as problem:
        reason = getattr(next(iter(problem.args), None), "reason", problem)
        raise KilnError(
            f"the scheduler at {scheduler} does not answer: {reason}", "Check its address, and that sccache-dist runs."
        ) from problem


def slots(scheduler: str) -> int:
    with suppress(KilnError):
        return status(scheduler).num_cpus
    return 0


def sccache(shell: Shell) -> str:
    """The client, once all that it needs is known to be here."""
    if sys.platform != "linux":
        raise KilnError("a scheduler is set, and only builds on Linux can use one", "Leave cache.scheduler out here.")
    remedy = f"Install sccache {_OLDEST} or later, in the farm's version: uv tool install sccache"
    program = shell.which("sccache")
    if program is None:
        raise KilnError("a scheduler is set, and sccache is not on PATH", remedy)
    version = re.search(r"\d+(\.\d+)+", process.run(shell, [program, "--version"], remedy=remedy).stdout)
    if version is None or version_of(version[0]) < version_of(_OLDEST):
        raise KilnError(f"{program} is older than {_OLDEST}", remedy)
    if not shell.env.get(TOKEN):
        raise KilnError(
            f"a scheduler is set, and {TOKEN} is not", "Set it to the token of the scheduler's client_auth."
        )
    return str(Path(program).absolute())


class _Client:
    """sccache's local server. It has a socket and settings of its own, so a user's other builds never meet it."""

    def __init__(self, shell: Shell, scheduler: str, workspace: Workspace) -> None:
        self.shell = shell
        self.program, self.folder = sccache(shell), workspace.root / _FOLDER
        self.tally, self.scratch = self.folder / "tally", self.folder / "scratch"
        folders.remove_tree(self.scratch)
        self.scratch.mkdir(parents=True)
        self.tally.write_bytes(b"")
        with ExitStack() as stack:
            # The build folder's path may be too long for a socket.
            private = stack.enter_context(temporary.folder(Path(tempfile.gettempdir()), "torchkiln-farm"))
            private.chmod(0o700)
            self.env = {
                "SCCACHE_CONF": str(private / "config"),
                "SCCACHE_DIR": str(self.scratch / "unused"),
                "SCCACHE_DIRECT": "false",
                "SCCACHE_NO_CACHE": "1",
                "SCCACHE_SERVER_UDS": str(private / "socket"),
            }
            self._start(scheduler, workspace.logs / "farm.log", stack)
            self.ending = stack.pop_all()

    def _start(self, scheduler: str, log: Path, stack: ExitStack) -> None:
        values = {"scheduler": scheduler, "toolchains": str(self.folder / "toolchains"), "token": self.shell.env[TOKEN]}
        quoted = {name: json.dumps(value, ensure_ascii=False) for name, value in values.items()}
        configuration = Path(self.env["SCCACHE_CONF"])
        configuration.write_text(_CONFIGURATION.format(**quoted), "utf-8")
        env = {name: value for name, value in self.shell.env.items() if not name.startswith(("SCCACHE_", "MAKEFLAGS"))}
        env |= self.env | {"SCCACHE_START_SERVER": "1", "SCCACHE_NO_DAEMON": "1", "SCCACHE_IDLE_TIMEOUT": "0"}
        env["SCCACHE_LOG"] = "warn"
        self.server = stack.enter_context(process.Child(self.shell, [self.program], cwd=self.folder, env=env, log=log))
        give_up = time.monotonic() + _SECONDS_TO_START
        while not Path(self.env["SCCACHE_SERVER_UDS"]).exists():
            if self.server.poll() is not None or time.monotonic() > give_up:
                raise KilnError("sccache did not start", f"{log} may say why. Or leave cache.scheduler out.")
            time.sleep(0.05)
        configuration.unlink()  # It holds the token.

    def counts(self) -> Counter[str]:
        seen = Counter(self.tally.read_text("ascii").split())
        on_workers = 0
        with suppress(KilnError, msgspec.DecodeError):
            command = [self.program, "--show-stats", "--stats-format=json"]
            said = process.run(self.shell, command, env=self.env, timeout=60).stdout
            on_workers = sum(msgspec.json.decode(said, type=_Report).stats.dist_compiles.values())
        # sccache also counts a compile that failed on a worker, and that was then repeated here.
        on_workers = max(on_workers - seen[remote.REPEATED], 0)
        return Counter(remote=on_workers, fell_back=seen[remote.SENT] - on_workers)


def join(shell: Shell, scheduler: str, workspace: Workspace, env: Mapping[str, str]) -> dict[str, str]:
    """The variables that send a build's compiles to the farm, until `leave`. `env` is the build's."""
    if workspace.root in _clients and _clients[workspace.root].server.poll() is not None:
        leave(workspace)
    if workspace.root not in _clients:
        _clients[workspace.root] = _Client(shell, scheduler, workspace)
        try:
            found = status(scheduler)
            console.info(f"The farm has {found.num_servers} workers with {found.num_cpus} cores")
        except KilnError as problem:
            console.warn(f"{problem.message}; until it does, all is compiled here")
    client = _clients[workspace.root]
    settings = {
        "sccache": client.program,
        "env": client.env,
        "hidden": [name for name, value in env.items() if secrets.scrub(f"{name}={value}") != f"{name}={value}"],
        "scratch": str(client.scratch),
        "tally": str(client.tally),
    }
    # ccache would read a path with a space as two words, so the launcher is found on PATH.
    command = shlex.join([sys.executable, "-I", "-S", remote.__file__])
    launcher = files.write_script(client.folder / "bin" / remote.LAUNCHER, f'#!/bin/sh\nexec {command} "$@"\n')
    path = f"{env['PATH']}:{launcher.parent}"
    return {remote.SETTINGS: json.dumps(settings), "CCACHE_PREFIX": launcher.name, "PATH": path}


def leave(workspace: Workspace) -> Counter[str]:
    """How many compiles ran on workers (``remote``), and how many were meant to and ran here (``fell_back``)."""
    client = _clients.pop(workspace.root, None)
    if client is None:
        return Counter()
    with client.ending:
        return client.counts()
