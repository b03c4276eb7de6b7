"""Build the miniature for Windows with clang-cl, lld-link, MKL and its OpenMP, and use the wheel under Wine.

The target is `win-cuda` without CUDA, whose compiler runs only on Windows. It needs Debian's Wine with its headers.
"""

import os
import re
import shutil
import subprocess
import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from rehearsals import _foreign
from torchkiln import api, cli
from torchkiln.cache import conda
from torchkiln.core import console, files, process
from torchkiln.core.shell import Shell
from torchkiln.model.toolchains import Component

_WINE_HEADERS = Path("/usr/include/wine/wine")
_WINE_LIBRARIES = Path("/usr/lib/x86_64-linux-gnu/wine/x86_64-windows")
_STUDIO = "Microsoft Visual Studio/2022/BuildTools"
_TOOLSET = f"{_STUDIO}/VC/Tools/MSVC/14.39.33519"
_TABLE = """
[targets.win-cpu]
extends = "win-cuda"
backend = "cpu"
"""
_MIMALLOC = """Stand in for mimalloc, which upstream insists on for Windows

--- /dev/null
+++ b/third_party/mimalloc/CMakeLists.txt
@@ -0,0 +1 @@
+add_library(mimalloc-static INTERFACE)
"""
_STAND_INS = {
    "Visual Studio": f"clang-cl and lld-link {_foreign.LLVM}, which say they are MSVC; scripts for vswhere and cmd",
    "the Windows SDK": "Wine's headers and import libraries",
    "MSVC's runtime": "Microsoft's DLLs from conda-forge, with start-up code of our own and no C++ headers",
    "libuv": "a library with one function",
    "CUDA, mimalloc": "none",
}
# `cl` takes /opt/x for an option, unless "--" comes before it. CMake puts the source file last.
_CL = """
for word do
  shift
  case $word in
    -openmp:experimental) set -- "$@" -openmp;;
    /*.c|/*.cc|/*.cpp|/*.cxx) set -- "$@" -- "$word";;
    *) set -- "$@" "$word";;
  esac
done
"""
_USE = """
import torch
right = {"sum_up_to": 36, "diagonal": 128**0.5, "barrier": 8, "libuv_version": 1, "onnx_ir_version": 10}
answers = {name: torch.call(name, 8) for name in right}
print(answers)
assert all(abs(answers[name] - right[name]) < 1e-12 for name in right), answers
"""


def main(argv: list[str]) -> int:
    own = _foreign.parse("windows", __doc__, argv)
    if not (shutil.which("wine") and _WINE_HEADERS.is_dir()):
        raise api.KilnError("Wine and its headers are not installed", "apt-get install wine64 wine libwine-dev")
    llvm, python = (
        _foreign.llvm(),
        conda.ensure(api.load(), "target_python", [f"python={_foreign.PYTHON}"], "win-64").path,
    )
    home = _foreign.made_once("windows", __file__, (llvm, python), lambda folder: _lay_out(folder, llvm, python))
    with _wine("wine-real" if own.real else "wine") as wine:
        wheel = _foreign.build(_system(home, python, wine), own)
        if wheel is None:
            return 0
        with tempfile.TemporaryDirectory() as packages, zipfile.ZipFile(wheel) as archive:
            archive.extractall(packages)
            used = process.run(Shell.here(), [*wine, python / "python.exe", "-c", _USE], cwd=Path(packages))
    console.step(f"Under Wine it imports, and OpenMP, MKL and libuv answer: {used.stdout.strip()}")
    return cli.main(["audit", str(wheel), "--strict"])


@contextmanager
def _wine(name: str) -> Iterator[list[str]]:
    """The words that start a Windows program. Its server is started first, so that it outlives no build step."""
    prefix = api.load().cache_dir / "rehearsals" / name
    prefix.mkdir(exist_ok=True)
    settings = ["env", f"WINEPREFIX={prefix}", "WINEDEBUG=-all", "WINEDLLOVERRIDES=mscoree,mshtml="]
    with files.locked(prefix.with_suffix(".lock"), "Wine"):
        try:
            # Their services stay behind, and would keep a pipe open.
            for words in (["wineserver", "--persistent"], ["wine", "wineboot"]):
                subprocess.run([*settings, *words], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, check=True)
            yield [*settings, "wine"]
        finally:
            process.run(Shell.here(), [*settings, "wineserver", "--kill"], check=False)


def _system(home: Path, python: Path, wine: list[str]) -> _foreign.System:
    defines = {
        "CMAKE_CROSSCOMPILING_EMULATOR": ";".join(wine),
        "CMAKE_SYSTEM_NAME": "Windows",
        "CMAKE_SYSTEM_PROCESSOR": "AMD64",
        "CMAKE_SYSTEM_VERSION": "10.0.20348",
        **dict.fromkeys(_foreign.PYTHON_HEADERS, f"{python}/include"),
        "Python_LIBRARY": f"{python}/libs/python311.lib",
        # gloo adds "/.." to the path of uv.h, which only Windows resolves. A folder beside that file does the same.
        "uv_HEADER_PATH": f"{home}/libuv/include/uv",
    }
    env = {"SETUPTOOLS_EXT_SUFFIX": ".cp311-win_amd64.pyd", "_PYTHON_HOST_PLATFORM": "win-amd64"}
    return _foreign.System(
        target="win-cpu",
        project={
            "torchkiln.toml": _TABLE,
            "patches/2.6/series": "@builtin\nmi.patch\n",
            "patches/2.6/mi.patch": _MIMALLOC,
        },
        env={"PATH": f"{home}/system32", "PROGRAMFILES(X86)": str(home)},
        cmake=Component(name="rehearsal", defines=defines, env=env),
        libuv=home / "libuv",
        replaced={"c10/Text.cpp": _foreign.STAND_INS / "text.cpp"},
        stand_ins=_STAND_INS,
    )


def _lay_out(home: Path, llvm: Path, python: Path) -> None:
    toolset, tools = home / _TOOLSET, llvm / "bin"
    for part in ("msvcrt", "windows"):
        shutil.copytree(_WINE_HEADERS / part, toolset / "include", dirs_exist_ok=True)
    openmp = conda.ensure(api.load(), "openmp", ["llvm-openmp"], "win-64").path
    shutil.copy(next(path for path in openmp.rglob("omp.h") if path.is_file()), toolset / "include")
    like_msvc = "--target=x86_64-pc-windows-msvc -fms-compatibility-version=19.39 -U__clang__ -fuse-ld=lld -w /GS-"
    programs = {"lib": "llvm-lib", "link": "lld-link", "mt": "llvm-mt", "rc": "llvm-rc"}
    scripts = {name: _foreign.calling(tools / program) for name, program in programs.items()}
    scripts["cl"] = _CL + _foreign.calling(tools / f"clang-cl-{_foreign.LLVM}", like_msvc)
    _foreign.write_scripts(toolset / "bin", scripts)
    (home / _STUDIO / "VC/Auxiliary/Build").mkdir(parents=True)
    _foreign.write_scripts(home / "Microsoft Visual Studio/Installer", {"vswhere.exe": 'echo "$here/2022/BuildTools"'})
    variables = f'"PATH=$here/{_TOOLSET}/bin:$PATH" "INCLUDE=$here/{_TOOLSET}/include" "LIB=$here/{_TOOLSET}/lib"'
    _foreign.write_scripts(home / "system32", {"cmd.exe": rf"printf '%s\r\n' {variables}"})
    _libraries(toolset, tools, python)

    libuv = home / "libuv"
    files.write_if_changed(libuv / "include/uv.h", (_foreign.STAND_INS / "uv.h").read_bytes())
    for folder in ("bin", "include/uv", "lib"):
        (libuv / folder).mkdir()
    _run(toolset, libuv, "cl", "/c", "/MD", "/Fouv.obj", _foreign.STAND_INS / "uv.c")
    _run(toolset, libuv, "link", "/dll", "/export:uv_version", "/out:bin/uv.dll", "/implib:lib/uv.lib", "uv.obj")


def _libraries(toolset: Path, tools: Path, python: Path) -> None:
    """The system's import libraries are Wine's. Those of the C runtime are made from Microsoft's DLLs."""
    (folder := toolset / "lib").mkdir()
    for library in _WINE_LIBRARIES.glob("lib*.a"):
        (folder / f"{library.stem.removeprefix('lib')}.lib").symlink_to(library)
    with tempfile.TemporaryDirectory() as scratch:
        work = Path(scratch)
        for dll in (python / "vcruntime140.dll", *python.glob("api-ms-win-crt-[!p]*.dll")):
            names = re.findall(
                r"Name: (\S+)", process.run(Shell.here(), [tools / "llvm-readobj", "--coff-exports", dll]).stdout
            )
            (work / "names.def").write_text("\n".join([f"LIBRARY {dll.name}", "EXPORTS", *names]))
            _run(toolset, work, "link", "/machine:x64", "/def:names.def", f"/out:{dll.stem}.lib")
        for name in ("LIBRARY", "PROGRAM"):
            _run(toolset, work, "cl", "/c", "/Zl", f"/D{name}", f"/Fo{name}.obj", _foreign.STAND_INS / "crt.c")
        parts = [*sorted(work.glob("*.obj")), *sorted(work.glob("*.lib"))]
        for name in ("msvcrt", "msvcrtd", "oldnames"):
            (folder / f"{name}.lib").unlink(missing_ok=True)
            _run(toolset, work, "lib", f"/out:{folder / name}.lib", *parts)


def _run(toolset: Path, folder: Path, program: str, *words: str | Path) -> None:
    env = {"PATH": os.defpath, "INCLUDE": str(toolset / "include"), "LIB": str(toolset / "lib")}
    process.run(Shell.here(), [toolset / "bin" / program, *words], cwd=folder, env=env)
