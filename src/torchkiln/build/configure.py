"""Configure the tree, and read back what CMake settled on."""

import os
import shlex
import shutil
from collections.abc import Mapping
from pathlib import Path

import msgspec

from torchkiln.build import backends, repeat
from torchkiln.build.launchers import write_launchers
from torchkiln.build.workspace import Workspace
from torchkiln.core import console, files
from torchkiln.core.shell import Shell
from torchkiln.errors import KilnError
from torchkiln.model.context import Context
from torchkiln.model.targets import IF_AVAILABLE
from torchkiln.model.toolchains import tables
from torchkiln.plan import Plan
from torchkiln.plan.cmake_options import ARCH_LIST
from torchkiln.toolchain import failures
from torchkiln.toolchain.install import Toolchain

_VARIABLES = "torchkiln-variables.txt"


class Settings(msgspec.Struct, frozen=True, kw_only=True):
    """Everything that CMake is told."""

    defines: dict[str, str]
    env: dict[str, str]
    """The variables that the tree reads. The rest of the environment cannot change a build."""
    python: str

    def flat(self) -> dict[str, str]:
        return {**self.env, **self.defines, "Python": self.python}


def defines_for(given: Mapping[str, str], toolchain_defines: Mapping[str, str]) -> dict[str, str]:
    """The user's options over the toolchain's. Lists of flags and folders are added to, not replaced."""
    defines = dict(toolchain_defines)
    for name, value in given.items():
        if defines.get(name) and name.endswith("_FLAGS"):
            value = f"{defines[name]} {value}"
        elif defines.get(name) and name == "CMAKE_PREFIX_PATH":
            value = f"{value};{defines[name]}"
        defines[name] = "ON" if value == IF_AVAILABLE else value
    return defines


def settings_for(
    ctx: Context,
    plan: Plan,
    toolchain: Toolchain,
    workspace: Workspace,
    given: Mapping[str, str],
    from_environment: frozenset[str],
    commit: str | None,
    batches: Path | None,
    python: Path,
) -> Settings:
    hook = workspace.root / "hook.cmake"
    for script in (hook, hook.with_name("amend.cmake")):
        files.write_if_changed(script, Path(__file__).with_name(script.name).read_bytes())
    repeat.for_toolchain(workspace, toolchain)
    launchers = write_launchers(ctx, toolchain, workspace)
    ours = {
        **{f"CMAKE_{language}_COMPILER_LAUNCHER": ";".join(words) for language, words in launchers.items()},
        "CMAKE_EXPORT_COMPILE_COMMANDS": "ON",
        "CMAKE_MAKE_PROGRAM": toolchain.tool("ninja").as_posix(),
        "CMAKE_PROJECT_TOP_LEVEL_INCLUDES": hook.as_posix(),
        "TORCHKILN_BATCHES": batches.as_posix() if batches else "",
        "TORCHKILN_TARGETS": ";".join(tables().makes_target.values()),
        "TORCHKILN_WATCHED": ";".join(given),
    }
    defines = defines_for(given, toolchain.defines | ours)
    env = {
        # Where the environment and -D both reach an option, the two agree, so it does not matter which wins.
        **{name: defines[name] for name in given if name in from_environment or name == ARCH_LIST},
        "CMAKE_EXECUTABLE": str(toolchain.tool("cmake")),
        "CMAKE_GENERATOR": "Ninja",
        "PYTORCH_BUILD_COMMIT": commit or "",
        "PYTORCH_BUILD_NUMBER": "1",
        "PYTORCH_BUILD_VERSION": plan.version,
        "PYTORCH_EXTRA_INSTALL_REQUIREMENTS": " | ".join(plan.extra_requirements),
        **backends.header_env(ctx, python),
    }
    if "CPATH" in env and "CPATH" in toolchain.env:
        env["CPATH"] += os.pathsep + toolchain.env["CPATH"]
    return Settings(defines=defines, env=env, python=str(python))


def _name_outputs(database: Path) -> None:
    """Before 3.26, CMake does not say there which object a command makes."""
    content = database.read_bytes() if database.is_file() else b""
    if not content or b'"output":' in content:
        return
    entries = msgspec.json.decode(content, type=list[dict[str, str]])
    for entry in entries:
        words = shlex.split(entry["command"].rpartition(" -o ")[2])
        entry["output"] = words[0]
    files.write_if_changed(database, msgspec.json.encode(entries))


def configure(
    shell: Shell, workspace: Workspace, settings: Settings, inputs: str, env: Mapping[str, str]
) -> tuple[dict[str, str], str]:
    """CMake's variables and its output. `inputs` is a digest of the settings and all that they act on."""
    state, build, log = workspace.state, workspace.build, workspace.logs / "configure.log"
    needed = (build / "build.ninja", build / "CMakeCache.txt", build / _VARIABLES, log)
    if state.configured != inputs or not all(path.is_file() for path in needed):
        console.step(f"Configuring; the log is {log}")
        # An option that is no longer given would stay in the cache, as would the results of a broken run.
        if state.cached != files.digest(settings) or not state.configured:
            (build / "CMakeCache.txt").unlink(missing_ok=True)
            # Finding another Python's path in its note, the backend would delete CMakeFiles with the objects in it.
            (build / ".skbuild-info.json").unlink(missing_ok=True)
            for folder in build.glob("CMakeFiles/[0-9]*.[0-9]*"):
                shutil.rmtree(folder)
        state.cached, state.configured = files.digest(settings), ""
        workspace.save()
        with workspace.timed("configure"):
            try:
                backends.of(workspace.source).configure(shell, workspace, settings.defines, env, log)
            except KilnError as problem:
                if advice := failures.for_installed_copies(settings.defines, problem.message):
                    problem.remedy = f"{advice} The full log is {log}."
                raise
            state.configured = inputs
    _name_outputs(build / "compile_commands.json")
    lines = (build / _VARIABLES).read_text("utf-8", "replace").splitlines()
    variables = {name: value for name, _, value in (line.partition("=") for line in lines)}
    return variables, log.read_text("utf-8", "replace")
