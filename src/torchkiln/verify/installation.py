"""The torch under test: a wheel in an environment of its own, or one that the user has installed."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import msgspec

from torchkiln.cache import venvs
from torchkiln.core import console, files, process, temporary
from torchkiln.core.shell import Shell
from torchkiln.errors import KilnError, UsageError
from torchkiln.inspect.claims import machine_of
from torchkiln.model import cpus, record
from torchkiln.model.context import Context
from torchkiln.toolchain import hosts
from torchkiln.verify import children, emulation, sanitizers
from torchkiln.verify import extensions as extension_wheels
from torchkiln.wheel import archive

# These change what is imported, or which tests upstream creates and how it judges them.
_STEERING = re.compile(r"PYTHON(PATH|HOME|STARTUP|OPTIMIZE|WARNINGS)|PYTEST_\w+|PYTORCH_TEST\w+|CI|IN_CI")
_SEARCH_PATHS = ("PATH", "LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH")


class Identity(msgspec.Struct, frozen=True):
    """Read from the installed files, so that it is known even if the import fails."""

    python: str
    version: str | None
    cuda: str | None
    folder: str | None
    stamp: int
    distributions: dict[str, str]
    search: list[str] = []
    """The folders that the interpreter imports from."""
    interpreter: str = ""


@dataclass(frozen=True)
class Installation:
    python: Path
    env: Mapping[str, str]
    identity: Identity
    key: str
    """The wheel's sha256, or the place, version and time of an installed torch."""
    artifact: Path | None = None
    built: record.BuildRecord | None = None
    emulated: bool = False

    @property
    def name(self) -> str:
        return self.artifact.name if self.artifact else f"torch {self.identity.version} in {self.python}"

    @property
    def release(self) -> str:
        match = re.match(r"\d+\.\d+\.\d+", self.identity.version or "")
        return match[0] if match else ""


def _environment(ctx: Context, python: Path) -> dict[str, str]:
    """The user's, less the build's toolchain and whatever would steer the tests, and with a compiler on PATH."""
    env = {name: value for name, value in ctx.env.items() if not _STEERING.fullmatch(name)}
    toolchains = ctx.cache_dir / "toolchains"
    for name in env.keys() & set(_SEARCH_PATHS):
        folders = env[name].split(os.pathsep)
        env[name] = os.pathsep.join(f for f in folders if not Path(f).is_relative_to(toolchains))
    env = hosts.with_compiler(ctx, ctx.config.host(), env)
    env["PATH"] = os.pathsep.join([str(python.parent), env.get("PATH", os.defpath)])
    return env | {"PYTHONHASHSEED": "0", "PYTHONUTF8": "1"}


def _identify(shell: Shell, python: Path, env: Mapping[str, str]) -> Identity:
    remedy = "Give --python the interpreter, 3.9 or later, of an environment that has torch."
    try:
        answer = process.run(shell, [python, children.script("identify")], env=env, timeout=300).stdout
        identity = msgspec.json.decode(answer.splitlines()[-1], type=Identity)
    except (KilnError, IndexError, msgspec.DecodeError) as problem:
        raise UsageError(f"{python} does not answer as Python does: {problem}", remedy) from problem
    if identity.folder is None:
        raise UsageError(f"{python} has no torch", remedy)
    return identity


def _check_processor(name: str, version: str | None, *, emulated: bool) -> None:
    """A crash on a processor that the version rules out would be taken for a fault of the build."""
    level = cpus.in_version(version)
    if level is None or level == cpus.of_machine(level.machine)[0]:
        return
    reason = "the emulated processor is ARMv8.0" if emulated else cpus.why_not_here(level)
    if reason:
        raise UsageError(f"{name} cannot run here, as {reason}", f"Run this on a machine with {level.name}.")


def _program(shell: Shell, name: str) -> Path:
    """Links are kept: a venv's interpreter is a link, and what it leads to knows nothing of the venv."""
    is_path = Path(name).name != name
    found = shell.which(str(shell.path(name).absolute()) if is_path else name)
    if found is None:
        raise UsageError(f"--python {name} is not a program", "Give the path of an interpreter.")
    return Path(found).absolute()


@contextmanager
def of_interpreter(ctx: Context, name: str) -> Iterator[Installation]:
    python = _program(ctx, name)
    env = _environment(ctx, python) | {name: ctx.env[name] for name in ("PYTHONPATH",) if name in ctx.env}
    identity = _identify(ctx, python, env)
    _check_processor(f"torch {identity.version}", identity.version, emulated=False)
    env = sanitizers.environment(Path(identity.folder or ""), env)
    yield Installation(python, env, identity, f"{identity.folder} {identity.version} {identity.stamp}")


@contextmanager
def of_wheel(
    ctx: Context, path: Path, interpreter: str | None, extras: Sequence[str], extensions: Sequence[Path] = ()
) -> Iterator[Installation]:
    """The environment is made anew each time, so nothing of an earlier run can be in it."""
    extension_wheels.pair([path])
    tag = min(archive.parse_name(path)[2], key=str)
    built, digest = record.beside(path), files.sha256(path)
    match = re.fullmatch(r"cp3(\d+)", tag.interpreter)
    version = f"3.{match[1]}{'t' if tag.abi.endswith('t') else ''}" if match else venvs.RUNNING_VERSION
    host = ctx.config.host()
    emulated = emulation.serves(host, tag.platform, machine_of(tag.platform))
    _check_processor(path.name, str(archive.parse_name(path)[1]), emulated=emulated)
    with temporary.folder(ctx.cache_dir / "venvs", "test") as work:
        console.step(f"Installing {path.name} in a new environment{', under qemu' if emulated else ''}")
        wanted: list[str | Path] = [path.absolute(), *extras, *(wheel.absolute() for wheel in extensions)]
        if extensions:
            # An extension that asks for another torch is installed all the same: the probes then say what breaks.
            files.write_if_changed(work / "overrides.txt", f"torch @ {path.absolute().as_uri()}\n")
            wanted.append(f"--overrides={(work / 'overrides.txt').as_uri()}")
        if emulated:
            python = emulation.install(ctx, work / "env", version, wanted)
        else:
            python = venvs.create(
                ctx, work / "env", _program(ctx, interpreter) if interpreter else venvs.find_python(ctx, version)
            )
            venvs.install(ctx, python, wanted)
        env = _environment(ctx, python)
        # This environment is ours to write in. Without bytecode, each probe and worker would compile torch's modules.
        env.pop("PYTHONDONTWRITEBYTECODE", None)
        identity = _identify(ctx, python, env)
        env = sanitizers.environment(Path(identity.folder or ""), env)
        yield Installation(python, env, identity, digest, path, built, emulated)
