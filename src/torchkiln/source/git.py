"""The git commands that the source stage needs. A fetch shows progress, retries, and gives up on a silent server."""

import re
import subprocess
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from torchkiln.cache import rules
from torchkiln.core import console, process, secrets, stopping
from torchkiln.core.process import Child
from torchkiln.core.shell import Shell
from torchkiln.errors import KilnError
from torchkiln.model.context import Context

REMOTE_VARIABLE = "TORCHKILN_PYTORCH_REMOTE"
REACH_SECONDS = 7
_ATTEMPTS = 3
UNREACHABLE_REMEDY = (
    f"Check the network, set {REMOTE_VARIABLE} to a copy of the repository, "
    "or give --source a checkout or a release tarball."
)
# A git hook exports these, and they would turn every command to the hook's repository.
_AMBIENT = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_OBJECT_DIRECTORY")
_PROGRAM = ("git", "-c", "core.longpaths=true")
# For a command that runs in a git folder, whose working tree may be absent.
IN_STORE = ("--git-dir=.", "--work-tree=.")
_LOGIN = re.compile(r"(https?://)[^/]*@([^/]+/)", re.IGNORECASE)
STALL_SECONDS = 30.0
_REPORT_SECONDS = 10
# Git reports the progress of a small pack only if it keeps the pack whole. A clean-up could prune a user's commits.
_SETTINGS = ("-c", "fetch.unpackLimit=1", "-c", "gc.auto=0", "-c", "maintenance.auto=false")
_OPTIONS = ("--progress", "--depth=1", "--no-tags", "--no-recurse-submodules")
_LACKS = ("not our ref", "unadvertised object", "find remote ref")


class Unreachable(KilnError):
    """The remote did not answer, or stopped answering."""


def run(
    ctx: Context,
    folder: Path,
    *arguments: str,
    check: bool = True,
    timeout: float | None = None,
    remedy: str | None = None,
    remote: str = "",
) -> subprocess.CompletedProcess[str]:
    env = _environment(ctx, folder, remote)
    return process.run(ctx, [*_PROGRAM, *arguments], cwd=folder, env=env, check=check, timeout=timeout, remedy=remedy)


def _environment(ctx: Context, folder: Path, remote: str) -> dict[str, str]:
    """Git gets the login in `remote` for one command alone, so that no command line or stored address holds it."""
    env = {name: value for name, value in ctx.env.items() if name not in _AMBIENT}
    env |= {"GIT_TERMINAL_PROMPT": "0", "GIT_OPTIONAL_LOCKS": "0", "LANGUAGE": "en"}
    if ctx.offline:
        env["GIT_ALLOW_PROTOCOL"] = "none"
    if (folder / ".git").exists():  # If that is damaged, git must not turn to a repository around it.
        env["GIT_CEILING_DIRECTORIES"] = str(folder.resolve().parent)
    if server := _LOGIN.match(remote):
        count = int(given) if (given := env.get("GIT_CONFIG_COUNT", "")).isdecimal() else 0
        env |= {
            "GIT_CONFIG_COUNT": str(count + 1),
            f"GIT_CONFIG_KEY_{count}": f"url.{server[0]}.insteadOf",
            f"GIT_CONFIG_VALUE_{count}": public_address(server[0]),
        }
    return env


def public_address(remote: str) -> str:
    """`remote` as git may store it. The user's name in an address for ssh is no secret, and stays."""
    return _LOGIN.sub(r"\1\2", remote)


def ask(ctx: Context, folder: Path, *arguments: str) -> str | None:
    """The output of a query, or None if `folder` is not the top of a checkout that can answer it."""
    if not (folder / ".git").exists() or not ctx.which("git"):
        return None
    result = run(ctx, folder, *arguments, check=False)
    if result.returncode and "safe.directory" in result.stderr:
        raise KilnError(
            f"git does not read {folder}, as it belongs to another user",
            f"If you trust it, run: git config --global --add safe.directory {process.quote([folder.resolve()])}",
        )
    return None if result.returncode else result.stdout.removesuffix("\n")


def head(ctx: Context, folder: Path) -> str | None:
    return ask(ctx, folder, "rev-parse", "--verify", "--quiet", "HEAD")


def store_of(ctx: Context, folder: Path) -> Path:
    """The git folder of a checkout."""
    return folder / run(ctx, folder, "rev-parse", "--git-dir").stdout.removesuffix("\n")


def in_store(ctx: Context, store: Path, *arguments: str) -> str:
    return run(ctx, store, *IN_STORE, *arguments).stdout.strip()


def named_in(ctx: Context, store: Path, name: str) -> str | None:
    return run(ctx, store, *IN_STORE, "rev-parse", "--verify", "--quiet", name, check=False).stdout.strip() or None


def gitlinks(ctx: Context, folder: Path, *paths: str) -> dict[str, str]:
    """Path to pinned commit for the submodules of a checkout."""
    listing = ask(ctx, folder, "ls-files", "--stage", "-z", "--", *paths) or ""
    return {path: commit for commit, path in re.findall(r"(?:^|\0)160000 (\w+) \d\t([^\0]+)", listing)}


def reach(ctx: Context, remote: str) -> None:
    """Raise `Unreachable` unless `remote` answers. One on the network gets three tries, in 45 seconds in all."""
    secrets.learn(remote)
    name = secrets.scrub(public_address(remote))
    if ctx.offline:
        raise Unreachable(f"{name} is not asked, as --offline is given", rules.FETCH_REMEDY)
    if not ctx.which("git"):
        raise Unreachable(f"{name} cannot be reached (git is not installed)", UNREACHABLE_REMEDY)
    local = remote.startswith("file:") or Path(remote).is_absolute()
    for attempt in range(1, _ATTEMPTS + 1):
        if (reason := _silence(ctx, remote, REACH_SECONDS * attempt)) is None:
            return
        message = f"{name} cannot be reached ({reason})"
        if local or attempt == _ATTEMPTS:
            raise Unreachable(message, UNREACHABLE_REMEDY)
        console.info(f"{message}; trying again")
        stopping.sleep(REACH_SECONDS * attempt / 10)


def _silence(ctx: Context, remote: str, seconds: float) -> str | None:
    """Why `remote` gave no answer, if it gave none."""
    try:
        query = ("ls-remote", "--", public_address(remote), "HEAD")
        result = run(ctx, ctx.folder, *query, check=False, timeout=seconds, remote=remote)
    except KilnError:
        return f"no answer in {seconds:g} s"
    return result.stderr.strip().partition("\n")[0].removeprefix("fatal: ") if result.returncode else None


class Lacking(KilnError):
    """The remote answers, and does not have what was asked for."""


def fetch(ctx: Context, store: Path, address: str, ref: str, remote: str) -> str:
    """Get `ref` from `address` into the git folder `store`, and return its commit.

    `remote` is what the user gave, which may hold a login. An address that is not the same is a submodule's.
    """
    name = secrets.scrub(public_address(address))
    if ctx.offline:
        raise Unreachable(f"{name} is not asked, as --offline is given", rules.FETCH_REMEDY)
    env = _environment(ctx, store, remote)
    if address != public_address(remote):
        env["GIT_PROTOCOL_FROM_USER"] = "0"  # As `git submodule` has it, for an address that a tree names.
    command = [*_PROGRAM, *IN_STORE, *_SETTINGS, "fetch", *_OPTIONS, "--", address, ref]
    watch = _Watch(name)
    for attempt in range(1, _ATTEMPTS + 1):
        _clear_leftovers(store)
        reason = watch.failure_of(ctx, command, store, env)
        if reason is None:
            return in_store(ctx, store, "rev-parse", "FETCH_HEAD^{commit}")
        if any(words in reason for words in _LACKS):
            remedy = "Give a tag, a branch or a full commit hash that the remote has, with the pins of its submodules."
            raise Lacking(f"cannot fetch {ref} from {name}: {reason}", remedy)
        if attempt < _ATTEMPTS:
            console.info(f"{name} cannot be fetched from ({reason}); trying again")
            stopping.sleep(STALL_SECONDS * attempt / 60)
    raise Unreachable(f"{name} cannot be fetched from ({reason})", UNREACHABLE_REMEDY)


def _clear_leftovers(store: Path) -> None:
    """Those of a fetch that was killed."""
    for path in (store / "shallow.lock", *store.glob("objects/pack/tmp_*")):
        with suppress(OSError):
            path.unlink()


class _Watch:
    """The attempts at one fetch share the time that they may go without progress."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.heard = self.reported = time.monotonic()

    def failure_of(self, shell: Shell, command: list[str], store: Path, env: dict[str, str]) -> str | None:
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            log = Path(folder, "log")
            with (
                log.open("wb") as stream,
                Child(shell, command, cwd=store, env=env, stderr=stream.fileno(), terminal=True) as child,
            ):
                self._wait(child, log)
            if not child.returncode:
                return None
            lines = _lines(log)
        errors = [line.partition(": ")[2] for line in lines if line.startswith(("fatal: ", "error: "))]
        return "; ".join(errors or lines[-1:]) or f"git ended with status {child.returncode}"

    def _wait(self, child: Child, log: Path) -> None:
        size = 0
        while True:
            with suppress(subprocess.TimeoutExpired):
                child.wait(0.2)
                return
            stopping.check()
            now, grown = time.monotonic(), log.stat().st_size
            if grown > size:
                size, self.heard = grown, now
                if now > self.reported + _REPORT_SECONDS:
                    self.reported = now
                    console.info(f"{self.name}: {''.join(_lines(log)[-1:])}")
            elif now > self.heard + STALL_SECONDS:
                message = f"{self.name} cannot be fetched from (no progress in {STALL_SECONDS:g} s)"
                raise Unreachable(message, UNREACHABLE_REMEDY)


def _lines(log: Path) -> list[str]:
    text = secrets.scrub(log.read_text("utf-8", "replace"))
    return [line.strip() for line in text.splitlines() if line.strip()]
