"""Lay a wheel's files out as they lie in a conda environment."""

import configparser
import os
import re
import shutil
from pathlib import Path

from torchkiln.core import files
from torchkiln.devices import runtimes
from torchkiln.errors import UsageError
from torchkiln.inspect.binaries import stem
from torchkiln.model.context import Context
from torchkiln.wheel import conda_depends, elf, zips
from torchkiln.wheel.archive import Wheel
from torchkiln.wheel.conda_archive import PLACEHOLDER

# Bundled libraries keep out of lib itself, where they would overwrite those of conda-forge's packages.
_BUNDLED = "lib/libtorch"
_OWN_LIBRARY = re.compile(r"(c10|torch|caffe2|shm)(_.*)?")
# Other projects' headers, such as pybind11's, stay in site-packages for the same reason.
_SHARED_FOLDERS = (
    *(f"include/{name}" for name in ("ATen", "c10", "caffe2", "tensorpipe", "torch")),
    *(f"share/cmake/{name}" for name in ("ATen", "Caffe2", "Tensorpipe", "Torch")),
)


def install(
    ctx: Context, wheel: Wheel, prefix: Path, python: str, system: str | None, libtorch: Path | None = None
) -> None:
    """Move the wheel into `prefix`. With `libtorch`, what no Python needs goes there, and links take its place."""
    windows = system == "windows"
    site = prefix / ("Lib" if windows else f"lib/python{python}") / "site-packages"
    _spread_data(wheel, prefix, windows)
    shared = _shared_libraries(wheel) if libtorch else {}
    if system == "linux":
        _search_the_environment(ctx, wheel, shared)
    _write_scripts(wheel, prefix, windows)
    (wheel.dist_info / "INSTALLER").write_bytes(b"conda\n")
    # Or pip would install the vendor's libraries a second time, and miss what the package leaves optional.
    wheel.edit_metadata(rf"\nRequires-Dist: ({'|'.join(runtimes.LIBRARY_PREFIXES)}|{conda_depends.OPTIONAL}\b).*", "")
    # A conda version has no local part. The package itself requires the very build.
    wheel.edit_metadata(r"(?m)^(Requires-Dist: torch==[\w.]+)\+[\w.]+", r"\1")
    wheel.write_record()
    _move(wheel.root, site)
    if libtorch:
        places = {f"lib/{path.name}": place for path, place in shared.items()}
        places |= {name: name for name in _SHARED_FOLDERS if (site / "torch" / name).is_dir()}
        for name, place in places.items():
            link = site / "torch" / name
            _move(link, libtorch / place)
            link.symlink_to(os.path.relpath(prefix / place, link.parent))


def _move(source: Path, place: Path) -> None:
    place.parent.mkdir(parents=True, exist_ok=True)
    shutil.move(source, place)


def _spread_data(wheel: Wheel, prefix: Path, windows: bool) -> None:
    """Put what is in the wheel's ``.data`` folder where an installer would."""
    scripts = prefix / ("Scripts" if windows else "bin")
    places = {"purelib": wheel.root, "platlib": wheel.root, "scripts": scripts, "data": prefix}
    places["headers"] = prefix / "include" / wheel.name
    data = wheel.dist_info.with_suffix(".data")
    for name in zips.listing(data):
        kind, _, rest = name.partition("/")
        if kind not in places:
            raise UsageError(f"the wheel has {data.name}/{name}, for which installers have no place", "Build it again.")
        if kind == "scripts" and not windows:
            script = (data / name).read_bytes()
            (data / name).write_bytes(re.sub(rb"\A#!python\S*", f"#!{PLACEHOLDER}/bin/python".encode(), script))
        _move(data / name, places[kind] / rest)


def _shared_libraries(wheel: Wheel) -> dict[Path, str]:
    """The libraries that serve every Python, each with its place in an environment."""
    for library in wheel.root.glob("torch.libs/*"):
        shutil.move(library, wheel.lib)
    shared = {}
    for path, binary in wheel.binaries().items():
        if path.parent == wheel.lib and "torch_python" not in map(stem, (path.name, *binary.needed)):
            folder = "lib" if _OWN_LIBRARY.fullmatch(stem(path.name)) else _BUNDLED
            shared[path] = f"{folder}/{path.name}"
    return shared


def _search_the_environment(ctx: Context, wheel: Wheel, shared: dict[Path, str]) -> None:
    """The environment's ``lib`` takes the place of NVIDIA's wheels and a site's folders, and has the C++ library."""
    for path, binary in wheel.binaries().items():
        if path in shared:
            # Opened through its link in torch/lib, it finds the other links there, and the rest by Python's own path.
            paths = elf.origin_paths(Path(shared[path]), [Path(_BUNDLED), Path("lib")])
        else:
            kept = [entry for entry in binary.search_paths if entry.startswith("$ORIGIN") and "/nvidia/" not in entry]
            links = [wheel.lib] if shared else []
            paths = (*kept, *elf.origin_paths(path, [*links, wheel.root / "../.."]))
        elf.Editor(ctx, path, binary, elf.page_size_of(binary)).set_rpath(tuple(dict.fromkeys(paths)))


def _write_scripts(wheel: Wheel, prefix: Path, windows: bool) -> None:
    listed = configparser.ConfigParser(delimiters=("=",), interpolation=None)
    try:
        listed.read(wheel.dist_info / "entry_points.txt", encoding="utf-8")
    except (configparser.Error, UnicodeDecodeError) as problem:
        raise UsageError(f"the wheel's entry_points.txt is malformed: {problem}", "Build it again.") from problem
    if "console_scripts" not in listed:
        return
    for name, call in listed["console_scripts"].items():
        match = re.fullmatch(r"\w[\w.-]*=([\w.]+):(\w+)", f"{name}={call}".replace(" ", ""))
        if not match:
            raise UsageError(f"the wheel's script {name!r} is not NAME = MODULE:FUNCTION", "Build it again.")
        code = f"import sys; from {match[1]} import {match[2]}; sys.exit({match[2]}())"
        if windows:
            files.write_if_changed(prefix / f"Scripts/{name}.bat", f'@"%~dp0..\\python.exe" -c "{code}" %*\r\n')
        else:
            files.write_if_changed(prefix / "bin" / name, f"#!{PLACEHOLDER}/bin/python\n{code}\n")
