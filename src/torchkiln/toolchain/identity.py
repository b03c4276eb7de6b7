"""What decides a compiler's output beside its command and its input: its programs, and the variables that they get.

No part of it depends on where the cache is, so equal toolchains have one identity on all machines.
"""

import os
import platform
import re
import shlex
import shutil
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from torchkiln.core import files, process
from torchkiln.inspect import host_libraries
from torchkiln.model.context import Context
from torchkiln.toolchain.device import DeviceTools

_LANGUAGES = {"C": "c", "CXX": "c++", "OBJC": "objective-c", "OBJCXX": "objective-c++"}
_WORD = re.compile(r'"([^"]*)"|(\S+)')
_OWN_FILES = re.compile(r"^(?:COLLECT_GCC=|Reading specs from |Configuration file: )(.+)", re.MULTILINE)
_ABSOLUTE_PATH = re.compile(r"(?<![\w}.])/[\w./+-]+")


def of_compilers(
    ctx: Context,
    device: DeviceTools,
    settings: Mapping[str, str],
    env: Mapping[str, str],
    passed: Mapping[str, str],
    packages: Mapping[str, Mapping[str, str]],
    *,
    msvc: bool,
) -> dict[str, str]:
    """A digest for each of CMake's languages.

    `settings` are CMake's variables, `passed` the site's, and `packages` the checksums of each conda environment.
    """

    def host(compiler: str, language: str) -> str:
        flags = settings.get(f"CMAKE_{language}_FLAGS", "")
        found = _msvc(ctx, compiler, env) if msvc else _driver(ctx, compiler, _LANGUAGES[language], flags, env)
        return files.digest(found, passed, packages.get("compiler"))

    named = {language: settings.get(f"CMAKE_{language}_COMPILER") for language in _LANGUAGES}
    identities = {language: host(compiler, language) for language, compiler in named.items() if compiler}
    if device.language and (compiler := settings.get(f"CMAKE_{device.language}_COMPILER")):
        other = settings.get(f"CMAKE_{device.language}_HOST_COMPILER")
        for_host = host(other, "CXX") if other else identities.get("CXX")
        own = _of_device(ctx, device, compiler, env)
        identities[device.language] = files.digest(for_host, own, packages.get("toolkit"))
    return identities


def _find(names: Iterable[str], path: str) -> list[Path]:
    return [Path(found) for name in names if (found := shutil.which(name, path=path))]


def _driver(ctx: Context, compiler: str, language: str, flags: str, env: Mapping[str, str]) -> object:
    """GCC and clang print the commands that they would run, which shows what a wrapper calls and what it adds."""
    if not (programs := _find([compiler], env["PATH"])):
        return None  # CMake will say so.
    folders = shlex.split(" ".join(re.findall(r"(?<!\S)-B\s*[^\s\"']+", flags)))
    trial = [str(programs[0]), *folders, "-###", "-pipe", "-x", language, "-c", os.devnull, "-o", os.devnull]
    # clang names the working folder in its command.
    said = process.run(ctx, trial, cwd=Path("/"), env=env, timeout=300, check=False).stderr
    commands = [line for line in said.splitlines() if line.startswith(" ") and line.strip()]
    words = [[quoted or bare for quoted, bare in _WORD.findall(command)] for command in commands]
    own = _OWN_FILES.findall(said)
    programs += _find([*(command[0] for command in words), *own], env["PATH"])
    programs += (Path(name) for name in own if Path(name).is_absolute())
    return [command.replace(str(_pinned(ctx)), "") for command in commands], _contents(ctx, programs, env)


def _msvc(ctx: Context, compiler: str, env: Mapping[str, str]) -> object:
    """The front ends and the code generator are libraries beside ``cl``."""
    programs = _find([compiler], env["PATH"])
    passes = [path for program in programs for path in program.parent.glob("c[12]*.dll")]
    return _contents(ctx, [*programs, *passes], env)


def _of_device(ctx: Context, device: DeviceTools, compiler: str, env: Mapping[str, str]) -> object:
    if not (programs := _find([compiler], env["PATH"])):
        return None
    return _contents(ctx, [*programs, *device.programs(ctx, programs[0], env)], env)


def _pinned(ctx: Context) -> Path:
    return ctx.cache_dir / "toolchains"


def _contents(ctx: Context, programs: Iterable[Path], env: Mapping[str, str]) -> list[str]:
    """The hashes of `programs` and of all that they run or load.

    Pinned programs are left to their packages' checksums, as conda writes their own path into some of them.
    """
    pinned, found, waiting = _pinned(ctx).resolve(), set[Path](), list(programs)
    while waiting:
        path = waiting.pop().resolve()
        if path not in found and path.is_file() and not path.is_relative_to(pinned):
            found.add(path)
            waiting += _used_by(path, env)
    return sorted(map(files.sha256, found))


def _used_by(program: Path, env: Mapping[str, str]) -> Iterator[Path]:
    """The programs that a script names, or the libraries that a binary loads."""
    with program.open("rb") as stream:
        script = stream.read().decode(errors="replace") if stream.read(2) == b"#!" else ""
    yield from _find(_ABSOLUTE_PATH.findall(script.partition("\n")[2]), "")
    if binary := host_libraries.read(program):
        folders = [Path(folder) for folder in env.get("LD_LIBRARY_PATH", "").split(os.pathsep) if folder]
        folders += host_libraries.system_folders(platform.machine())
        yield from (library.path for library in host_libraries.with_dependencies([binary], folders))
