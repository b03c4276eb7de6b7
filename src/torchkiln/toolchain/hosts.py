"""What no package can bring: Apple's SDK and Visual Studio."""

import re
import shutil
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec.structs import replace

from torchkiln.core import process, temporary
from torchkiln.core.shell import Shell
from torchkiln.errors import KilnError, UsageError
from torchkiln.model.targets import Platform, Target
from torchkiln.model.versions import version_of
from torchkiln.toolchain.device import DeviceTools, Kit

_VC_TOOLS = "Microsoft.VisualStudio.Component.VC.Tools.x86.x64"
_GET_VISUAL_STUDIO = 'Install Visual Studio 2022 with "Desktop development with C++".'
# Without it some versions of MSVC use the registers of AVX-512 in AVX2 kernels, which then die on other processors.
_NO_AVX512_REGISTERS = "/d2implyavx512upperregs-"


class Host(msgspec.Struct, frozen=True):
    env: dict[str, str] = {}
    versions: dict[str, str] = {}
    cxx_flags: tuple[str, ...] = ()


def check(target: Target, host: Platform | None) -> None:
    able = (target.platform.name, *target.platform.cross_from)
    if host is None or host.name not in able:
        raise UsageError(
            f"{target.name} is built on {' or '.join(able)}, and this is {host.name if host else 'neither'}",
            "Build it there. --dry-run shows its plan on any machine.",
        )


def prepare(shell: Shell, device: DeviceTools, target: Target, kit: Kit | None, env: Mapping[str, str]) -> Host:
    if target.platform.system == "darwin":
        return _apple_sdk(shell, device, target, env)
    if target.platform.system == "windows":
        return _visual_studio(shell, kit, env)
    return Host()


def with_compiler(shell: Shell, host: Platform | None, env: Mapping[str, str]) -> dict[str, str]:
    """`env` for programs that run a compiler: on Windows that of Visual Studio, if it is installed and not on PATH."""
    if host and host.system == "windows" and not shutil.which("cl", path=env.get("PATH", "")):
        with suppress(KilnError):
            return {**env, **_enter_visual_studio(shell, None, env).env}
    return dict(env)


def _apple_sdk(shell: Shell, device: DeviceTools, target: Target, env: Mapping[str, str]) -> Host:
    remedy = "Install or update Xcode's command line tools: xcode-select --install"
    version, path = (
        process.run(shell, ["xcrun", "--sdk", "macosx", f"--show-sdk-{what}"], env=env, remedy=remedy).stdout.strip()
        for what in ("version", "path")
    )
    wanted = target.deployment_target or ""
    device.check_sdk(version, Path(path), remedy)
    if version_of(version) < version_of(wanted):
        raise KilnError(f"the macOS {version} SDK cannot build for deployment target {wanted}", remedy)
    return Host({"SDKROOT": path}, {"macos-sdk": version})


def choose_toolset(installations: list[Path], limit: int | None) -> tuple[Path, str]:
    """The newest MSVC toolset whose ``_MSC_VER`` is below the toolkit's `limit`, and its Visual Studio."""
    toolsets = sorted(
        (version_of(folder.name), folder.name, home)
        for home in installations
        for folder in home.glob("VC/Tools/MSVC/14.*")
    )
    if not toolsets:
        raise KilnError("no Visual Studio with a C++ compiler is installed", _GET_VISUAL_STUDIO)
    fitting = [entry for entry in toolsets if limit is None or 1900 + entry[0].minor < limit]
    if not fitting:
        raise KilnError(
            f"this CUDA toolkit refuses MSVC from 14.{(limit or 0) - 1900} on, and the oldest here is {toolsets[0][1]}",
            "Add an older MSVC toolset in the Visual Studio installer, or use a newer toolkit.",
        )
    return fitting[-1][2], fitting[-1][1]


def parse_set_output(text: str) -> dict[str, str]:
    """What cmd's ``set`` prints. Windows ignores the case of names; Python spells them in capitals."""
    return {match[1].upper(): match[2] for match in re.finditer(r"(?m)^([^=\s][^=\r\n]*)=([^\r\n]*)", text)}


def _visual_studio(shell: Shell, kit: Kit | None, env: Mapping[str, str]) -> Host:
    host = _enter_visual_studio(shell, kit.refused_msvc if kit else None, env)
    if _takes(shell, _NO_AVX512_REGISTERS, {**env, **host.env}):
        return replace(host, cxx_flags=(_NO_AVX512_REGISTERS,))
    return host


def _takes(shell: Shell, flag: str, env: Mapping[str, str]) -> bool:
    """MSVC stops at a ``/d2`` flag that it does not know."""
    compiler = shutil.which("cl", path=env.get("PATH", "")) or "cl"
    with temporary.folder(Path(tempfile.gettempdir()), "torchkiln-compiler") as work:
        (work / "trial.cpp").write_text("int twice(int n) { return 2 * n; }\n", encoding="utf-8")
        command = [compiler, "/nologo", "/c", flag, "trial.cpp"]
        return not process.run(shell, command, cwd=work, env=env, check=False, remedy=_GET_VISUAL_STUDIO).returncode


def _enter_visual_studio(shell: Shell, limit: int | None, env: Mapping[str, str]) -> Host:
    programs = Path(shell.env.get("PROGRAMFILES(X86)", "C:/Program Files (x86)"))
    vswhere = programs / "Microsoft Visual Studio/Installer/vswhere.exe"
    query = ["-products", "*", "-requires", _VC_TOOLS, "-property", "installationPath", "-utf8"]
    found = process.run(shell, [vswhere, *query], remedy=_GET_VISUAL_STUDIO).stdout.splitlines()
    home, toolset = choose_toolset([Path(line) for line in found if line], limit)
    # Run from its own folder, the script needs no quoting. "chcp 65001" makes `set` print UTF-8.
    script = f"chcp 65001 >nul && .\\vcvarsall.bat x64 -vcvars_ver={toolset} >nul && set"
    result = process.run(
        shell, ["cmd.exe", "/d", "/c", script], cwd=home / "VC/Auxiliary/Build", env=env, remedy=_GET_VISUAL_STUDIO
    )
    return Host(parse_set_output(result.stdout), {"msvc": toolset})
