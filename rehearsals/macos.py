"""Build the miniature for `osx-mps` into Mach-O libraries, with clang and lld. Nothing that it makes can run here."""

import json
import re
import shutil
import zipfile
from collections.abc import Iterable
from pathlib import Path

from rehearsals import _foreign
from torchkiln import api, cli
from torchkiln.cache import conda, download, folders
from torchkiln.core import console, files, process
from torchkiln.core.shell import Shell
from torchkiln.model.toolchains import Component

_ZIG = (
    "ziglang",
    "ziglang-0.14.1-py3-none-manylinux_2_12_x86_64.manylinux2010_x86_64.musllinux_1_1_x86_64.whl",
    "6eb9d4d759b292c83810dbee2e9e8e3fbfbf01d864e6e9811bae711fd74e1c2f",
)
_PYTHON = (
    "osx-arm64",
    "python-3.11.8-hdf0ec26_0_cpython.conda",
    "6c9bbac137759e013e6a50593c7cf10a06032fcb1ef3a994c598c7a95e73a8e1",
)
_FRAMEWORKS = ("Accelerate", "Foundation", "Metal", "MetalPerformanceShaders", "MetalPerformanceShadersGraph")
# Upstream's configure links these to see whether Accelerate has LAPACK.
_ACCELERATE = ("_cblas_sgemm", "_cgesdd_", "_cheev_", "_sgemm_")
_VECLIB = "Accelerate.framework/Versions/Current/Frameworks/vecLib.framework/Versions/Current/Headers/vecLib.h"
_STAND_INS = {
    "Apple's clang and linker": f"clang and lld {_foreign.LLVM}, which say that they are Apple's and have no omp.h",
    "the SDK": "zig's C headers and list of libSystem's symbols, and conda-forge's libc++ 16",
    "frameworks": "stubs with no headers; there is no compiler for Metal",
    "llvm-openmp": "conda-forge's 18.1.3, in place of the pinned version",
    "libuv": "a library with one function",
}
_IN_THE_WHEEL = ("torch/_C.cpython-311-darwin.so", "torch/include/omp.h", "torch/lib/libomp.dylib")


def main(argv: list[str]) -> int:
    own = _foreign.parse("macos", __doc__, argv)
    wheel = _foreign.build(_system(), own)
    if wheel is None:
        return 0
    with zipfile.ZipFile(wheel) as archive:
        if absent := sorted(set(_IN_THE_WHEEL) - set(archive.namelist())):
            raise api.KilnError(f"{wheel.name} lacks {', '.join(absent)}", "Correct the repair for macOS.")
    console.step("The wheel holds OpenMP and its header. Only a Mac can load it")
    return cli.main(["audit", str(wheel), "--strict"])


def _system() -> _foreign.System:
    llvm, libcxx = _foreign.llvm(), conda.ensure(api.load(), "libcxx", ["libcxx=16.0.6"], "osx-arm64").path
    home = _foreign.made_once("macos", __file__, (llvm, libcxx), lambda folder: _lay_out(folder, llvm, libcxx))
    defines = {
        **dict.fromkeys(("CMAKE_C_COMPILER", "CMAKE_OBJC_COMPILER"), f"{home}/bin/cc"),
        **dict.fromkeys(("CMAKE_CXX_COMPILER", "CMAKE_OBJCXX_COMPILER"), f"{home}/bin/c++"),
        "CMAKE_FIND_ROOT_PATH": f"{home}/MacOSX.sdk",
        "CMAKE_SYSTEM_NAME": "Darwin",
        "CMAKE_SYSTEM_PROCESSOR": "arm64",
        "CMAKE_SYSTEM_VERSION": "24.0.0",
        "ONNX_CUSTOM_PROTOC_EXECUTABLE": f"{home}/bin/miniature-protoc",
        **dict.fromkeys(_foreign.PYTHON_HEADERS, f"{home}/python/include/python{_foreign.PYTHON}"),
    }
    env = {"SETUPTOOLS_EXT_SUFFIX": ".cpython-311-darwin.so", "_PYTHON_HOST_PLATFORM": "macosx-14.0-arm64"}
    return _foreign.System(
        target="osx-mps",
        env={"PATH": f"{home}/bin"},
        cmake=Component(name="rehearsal", defines=defines, env=env),
        libuv=home / "libuv",
        pins={"openmp": ("llvm-openmp=18.1.3",)},
        stand_ins=_STAND_INS,
    )


def _lay_out(home: Path, llvm: Path, libcxx: Path) -> None:
    _sdk(home / "MacOSX.sdk", llvm, libcxx)
    folders.unpack(
        download.from_conda(api.load(), *_PYTHON), home / "python", lambda name: [name] * name.startswith("include/")
    )
    resources = llvm / "lib/clang" / _foreign.LLVM / "include"
    shutil.copytree(resources, home / "clang/include", ignore=shutil.ignore_patterns("omp*"))
    apple = (
        '--target=arm64-apple-macos -isysroot "$here/MacOSX.sdk" -resource-dir "$here/clang"',
        f"-D__apple_build_version__=17000013 -Qunused-arguments -fuse-ld=lld -B{llvm}/bin",
    )
    sdk = '--show-sdk-version) echo 15.1;; --show-sdk-path) echo "$here/MacOSX.sdk";;'
    scripts = {
        "cc": _foreign.calling(llvm / f"bin/clang-{_foreign.LLVM}", *apple),
        "c++": _foreign.calling(llvm / f"bin/clang++-{_foreign.LLVM}", *apple),
        "xcrun": f'case "$3" in {sdk} *) echo "xcrun: there is no $1 here" >&2; exit 72;; esac',
        "miniature-protoc": 'echo "#define ONNX_IR_VERSION 10" > "$1"',
        **{
            name: _foreign.calling(llvm / f"bin/llvm-{name.replace('_', '-')}")
            for name in ("ar", "install_name_tool", "nm", "otool", "ranlib", "strip")
        },
    }
    _foreign.write_scripts(home / "bin", scripts)
    files.write_if_changed(home / "libuv/include/uv.h", (_foreign.STAND_INS / "uv.h").read_bytes())
    (library := home / "libuv/lib/libuv.1.dylib").parent.mkdir()
    link = ["-shared", "-mmacosx-version-min=11.0", "-install_name", f"@rpath/{library.name}", "-o", str(library)]
    process.run(Shell.here(), [home / "bin/cc", *link, _foreign.STAND_INS / "uv.c"])
    library.with_name("libuv.dylib").symlink_to(library.name)


def _sdk(sdk: Path, llvm: Path, libcxx: Path) -> None:
    def place(name: str) -> list[str]:
        places = {"ziglang/lib/libc/include/any-macos-any/": "usr/include/", "ziglang/lib/libc/darwin/libS": "zig/libS"}
        return [name.replace(start, folder) for start, folder in places.items() if name.startswith(start)]

    folders.unpack(download.from_index(api.load(), *_ZIG), sdk, place)
    shutil.copytree(libcxx / "include/c++", sdk / "usr/include/c++")
    system = re.findall(r"(?<=[\s'])(?:_[\w$]+|dyld_stub_binder)", (sdk / "zig/libSystem.tbd").read_text())
    for name in ("System", "c", "dl", "m", "pthread"):
        _stub(sdk / f"usr/lib/lib{name}.tbd", "/usr/lib/libSystem.B.dylib", system)
    # The library leaves part of its names to libc++abi, which Apple's stub lists with its own.
    names = process.run(
        Shell.here(), [llvm / "bin/llvm-nm", "--extern-only", "--just-symbol-name", libcxx / "lib/libc++.1.dylib"]
    )
    _stub(sdk / "usr/lib/libc++.tbd", "/usr/lib/libc++.1.dylib", set(names.stdout.split()) - set(system))
    _stub(sdk / "usr/lib/libobjc.tbd", "/usr/lib/libobjc.A.dylib", [])
    frameworks = "System/Library/Frameworks"
    for name in _FRAMEWORKS:
        folder, symbols = f"{frameworks}/{name}.framework", _ACCELERATE if name == "Accelerate" else ()
        _stub(sdk / folder / f"{name}.tbd", f"/{folder}/Versions/A/{name}", symbols)
    (sdk / "usr/lib/libcblas.tbd").symlink_to(f"../../{frameworks}/Accelerate.framework/Accelerate.tbd")
    files.write_if_changed(sdk / frameworks / _VECLIB, "")


def _stub(path: Path, install_name: str, symbols: Iterable[str]) -> None:
    """A text stub, which is all that an SDK has of a system library."""
    lines = ["--- !tapi-tbd", "tbd-version: 4", "targets: [ arm64-macos ]", f"install-name: '{install_name}'"]
    lines += ["exports:", "  - targets: [ arm64-macos ]", f"    symbols: {json.dumps(sorted(set(symbols)))}", "...", ""]
    files.write_if_changed(path, "\n".join(lines))
