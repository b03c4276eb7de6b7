"""A wheel as a ``.conda`` package, in a folder that is a channel."""

import configparser
import re
import shutil
import sys
import tarfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import zstandard
from packaging.specifiers import Specifier, SpecifierSet
from packaging.version import Version

from torchkiln.audit import features
from torchkiln.audit.subject import Subject
from torchkiln.cache import conda, rules
from torchkiln.core import console, files, process, resources
from torchkiln.errors import KilnError, UsageError
from torchkiln.inspect.claims import Dependency
from torchkiln.model import nvidia
from torchkiln.model.versions import dotted, numbers
from torchkiln.wheel import elf, licences, spdx, zips
from torchkiln.wheel.archive import Wheel

NAME = "pytorch"
SUBDIRS = {
    ("linux", "x86_64"): "linux-64",
    ("linux", "aarch64"): "linux-aarch64",
    ("darwin", "aarch64"): "osx-arm64",
    ("darwin", "x86_64"): "osx-64",
    ("windows", "x86_64"): "win-64",
}
# Solvers take the higher build number, and avoid a package that tracks a feature.
ACCELERATED_BUILD_OFFSET = 100
# Only torch.compile needs it. Were it required, a channel without that version would have solvers take the CPU build.
OPTIONAL = "triton"
_RENAMED = {"typing-extensions": "typing_extensions", "opt-einsum": "opt_einsum"}
# Later releases of cuDNN 9 dropped the GPUs before this one.
_CUDNN_OLDEST_GPU = (7, 5)
# The first GCC whose libstdc++ has a symbol version.
_GCC = {(3, 4, 29): 11, (3, 4, 30): 12, (3, 4, 31): 13, (3, 4, 32): 13, (3, 4, 33): 14, (3, 4, 34): 15}
# conda puts the environment's path in place of this.
_PREFIX = "/opt/anaconda1anaconda2anaconda3"
_LEVEL = 9
# rattler hands its result over from a thread of its own, which is still inside Python when the caller has the result.
# An interpreter that shuts down under that thread crashes. So this runs in a process that never shuts down.
_INDEXER = """
import asyncio, os, sys
from rattler.index import index_fs
asyncio.run(index_fs(sys.argv[1], write_zst=False, write_shards=False, force=True))
os._exit(0)
"""


def python_of(subject: Subject) -> str:
    """Such as ``3.12``, or ``3.13t`` for a free-threaded one."""
    match = re.match(r"cp3(\d+)-cp3\d+(t?)-", next(iter(subject.facts.tags), ""))
    if not match:
        raise UsageError(f"{subject.artifact.path.name} is not for one CPython", "Give a wheel tagged cp3X-cp3X.")
    return f"3.{match[1]}{match[2]}"


def _bound(specifier: Specifier) -> str:
    version = specifier.version.partition("+")[0]
    if specifier.operator == "~=":
        return f">={version},{version.rpartition('.')[0]}.*"
    if specifier.operator in ("==", "===") and version.endswith("*"):
        return version
    return f"{specifier.operator[:2]}{version}"


def spec_of(dependency: Dependency) -> str:
    bounds = sorted(map(_bound, SpecifierSet(dependency.versions)), reverse=True)
    return f"{_RENAMED.get(dependency.name, dependency.name)} {','.join(bounds)}".strip()


def _cuda_specs(subject: Subject) -> Iterator[str]:
    """By the libraries that are loaded: NVIDIA's wheels and conda's packages are named and split differently."""
    cuda = subject.facts.cuda or ""
    major = cuda.partition(".")[0]
    yield f"__cuda >={major}"
    if subject.facts.system != "linux":  # A Windows wheel holds its CUDA libraries.
        return
    if not major.isdigit() or int(major) < 12:
        raise UsageError(f"conda-forge has no separate packages for CUDA {cuda}", "Build with CUDA 12 or later.")
    yield f"cuda-version >={cuda},<{int(major) + 1}"
    needed = {edge.name for edge in subject.loading.edges if edge.source != "artifact"}
    stated = {dependency.name: dependency.versions for dependency in subject.claims.dependencies}
    for name in sorted({*needed, "libnvrtc.so"}):
        if features.is_cupti(name) and (bounds := nvidia.cupti_range(name)):
            yield f"cuda-cupti >={bounds[0]},<{bounds[1]}"
        elif library := nvidia.library_for(name):
            # cuda-version holds the parts of the toolkit together.
            versions = "" if library.abi else stated.get(library.distribution(int(major)), "")
            yield spec_of(Dependency(library.conda, _widened(library, versions, subject)))


def _widened(library: nvidia.Library, versions: str, subject: Subject) -> str:
    """For an exact pin, every release that can stand in for it. PyTorch refuses an older cuDNN than its own."""
    if not (pin := re.fullmatch(r"==(\d+)\.(\d+)[\d.]*", versions)):
        return versions
    major, minor = int(pin[1]), int(pin[2])
    archs = (arch for code in subject.facts.gpu_code.values() for arch in code.get("sass", ()))
    old_gpus = any(numbers(arch.rstrip("af")) < _CUDNN_OLDEST_GPU for arch in archs)
    # Before its release 1, a library may change its interface in any minor release.
    narrow = major == 0 or (library.name == "cudnn" and old_gpus)
    return f">={major}.{minor},<{f'{major}.{minor + 1}' if narrow else major + 1}"


def warn_if_unsolvable(index: Mapping[str, Any]) -> None:
    """The package is right all the same: its users may have another channel for what conda-forge lacks."""
    try:
        conda.solve([spec for spec in index["depends"] if not spec.startswith("__")], index["subdir"])
    except KilnError as problem:
        console.warn(f"a trial solve of the package's dependencies failed: {problem.message}")


def _system_specs(subject: Subject) -> Iterator[str]:
    claims, floor = subject.claims, subject.facts.system_floor
    if claims.system == "linux":
        yield f"__glibc >={floor.get('GLIBC', '2.17')}"
        needed = numbers(floor.get("GLIBCXX", "3.4"))
        yield f"libstdcxx >={next((gcc for version, gcc in _GCC.items() if needed <= version), max(_GCC.values()))}"
        yield "libgcc"
    elif claims.system == "darwin":
        yield f"__osx >={dotted(max(claims.macos or (), numbers(floor.get('macOS', '11'))))}"
    else:
        yield from ("ucrt", "vc14_runtime")


def index_record(subject: Subject, build_number: int, epoch: int) -> dict[str, object]:
    facts, python = subject.facts, python_of(subject)
    subdir = SUBDIRS.get((facts.system or "", facts.machine or ""))
    if subdir is None:
        raise UsageError(f"no conda platform is known for {facts.system} on {facts.machine}", "Use --as libtorch.")
    version, digits = Version(facts.version or "0"), python.replace(".", "")
    cuda, mps = facts.features["USE_CUDA"], facts.features["USE_MPS"]
    ordinary = [d for d in subject.claims.dependencies if not d.name.startswith(("nvidia-", "cuda-toolkit"))]
    depends = {
        f"python {python.removesuffix('t')}.*",
        f"python_abi {python.removesuffix('t')}.* *_cp{digits}",
        *(spec_of(d) for d in ordinary if d.name != OPTIONAL),
        *_system_specs(subject),
        *(_cuda_specs(subject) if cuda else ()),
    }
    number = build_number + ACCELERATED_BUILD_OFFSET * bool(cuda or mps)
    backend = f"cuda{(facts.cuda or '').replace('.', '')}" if cuda else "mps" if mps else "cpu"
    # The local version is the back end alone unless the build was given a label or the quick profile.
    own = (backend, backend.replace("cuda", "cu"))
    label = "".join(f"_{part}" for part in (version.local or backend).split(".") if part not in own)
    return {
        "name": NAME,
        "version": version.public,
        "build": f"{backend}{label}_py{digits}_h{files.digest(sorted(depends), facts.gpu_code)[:7]}_{number}",
        "build_number": number,
        "constrains": [spec_of(d) for d in ordinary if d.name == OPTIONAL],
        "depends": sorted(depends),
        "license": "BSD-3-Clause",
        "subdir": subdir,
        "timestamp": epoch * 1000,
        **({} if cuda or mps else {"track_features": "pytorch_cpu"}),
    }


def make(wheel: Wheel, subject: Subject, build_number: int, epoch: int) -> Path:
    """Returns ``SUBDIR/NAME.conda``, beside the unpacked wheel."""
    index, work = index_record(subject, build_number, epoch), wheel.root.parent
    index["license"] = spdx.stated_by(wheel) or index["license"]
    if subject.facts.cuda and subject.facts.system == "linux" and not rules.offline():
        warn_if_unsolvable(index)
    licences.copy_texts(spdx.distribution_texts(wheel.dist_info), work / "about" / "info" / "licenses")
    windows, prefix = subject.facts.system == "windows", work / "prefix"
    site = prefix / ("Lib" if windows else f"lib/python{python_of(subject)}") / "site-packages"
    if subject.facts.system == "linux":
        _search_the_environment(wheel)
    scripts = _write_scripts(wheel, prefix, windows)
    (wheel.dist_info / "INSTALLER").write_bytes(b"conda\n")
    _drop_requirements(wheel)
    wheel.write_record()
    site.parent.mkdir(parents=True)
    shutil.move(wheel.root, site)

    names = zips.listing(prefix)
    placeholder = {"prefix_placeholder": _PREFIX, "file_mode": "text"}
    paths = [
        {
            "_path": name,
            "path_type": "hardlink",
            "sha256": files.sha256(prefix / name),
            "size_in_bytes": (prefix / name).stat().st_size,
            **(placeholder if name in scripts and not windows else {}),
        }
        for name in names
    ]
    described = {
        "index.json": index,
        "paths.json": {"paths": paths, "paths_version": 1},
        "about.json": {"home": "https://pytorch.org/", "license": index["license"], "summary": "PyTorch"},
    }
    for name, content in described.items():
        files.write_if_changed(work / "about" / "info" / name, console.to_json(content))
    files.write_if_changed(work / "metadata.json", b'{"conda_pkg_format_version": 2}')

    stem = f"{index['name']}-{index['version']}-{index['build']}"
    package = work / str(index["subdir"]) / f"{stem}.conda"
    package.parent.mkdir()
    with zips.writing(package, epoch) as archive:
        archive.add("metadata.json", work / "metadata.json", compress=False)
        for part, root in (("pkg", prefix), ("info", work / "about")):
            _tar(work / "part", root, epoch)
            archive.add(f"{part}-{stem}.tar.zst", work / "part", compress=False)
    return package


def _search_the_environment(wheel: Wheel) -> None:
    """The environment's ``lib`` takes the place of NVIDIA's wheels, and has the C++ library."""
    for path, binary in wheel.binaries().items():
        kept = (entry for entry in binary.search_paths if entry.startswith("$ORIGIN") and "/nvidia/" not in entry)
        paths = (*kept, *elf.origin_paths(path, [wheel.root / "../.."]))
        elf.Editor(path, binary, elf.page_size_of(binary)).set_rpath(tuple(dict.fromkeys(paths)))


def _drop_requirements(wheel: Wheel) -> None:
    """Or pip would install NVIDIA's libraries a second time, and miss what the package leaves optional."""
    wheel.edit_metadata(rf"\nRequires-Dist: (nvidia-|cuda-toolkit|{OPTIONAL}\b).*", "")


def _write_scripts(wheel: Wheel, prefix: Path, windows: bool) -> list[str]:
    listed = configparser.ConfigParser(delimiters=("=",), interpolation=None)
    try:
        listed.read(wheel.dist_info / "entry_points.txt", encoding="utf-8")
    except (configparser.Error, UnicodeDecodeError) as problem:
        raise UsageError(f"the wheel's entry_points.txt is malformed: {problem}", "Build it again.") from problem
    written = []
    if "console_scripts" in listed:
        for name, call in listed["console_scripts"].items():
            match = re.fullmatch(r"\w[\w.-]*=([\w.]+):(\w+)", f"{name}={call}".replace(" ", ""))
            if not match:
                raise UsageError(f"the wheel's script {name!r} is not NAME = MODULE:FUNCTION", "Build it again.")
            code = f"import sys; from {match[1]} import {match[2]}; sys.exit({match[2]}())"
            written.append(f"Scripts/{name}.bat" if windows else f"bin/{name}")
            text = f'@"%~dp0..\\python.exe" -c "{code}" %*\r\n' if windows else f"#!{_PREFIX}/bin/python\n{code}\n"
            files.write_if_changed(prefix / written[-1], text)
    return written


def _tar(path: Path, root: Path, epoch: int) -> None:
    compressor = zstandard.ZstdCompressor(level=_LEVEL, threads=resources.cores())
    with compressor.stream_writer(path.open("wb")) as stream, tarfile.open(fileobj=stream, mode="w|") as archive:
        for name in zips.listing(root):
            member = tarfile.TarInfo(name)
            member.size, member.mode, member.mtime = (root / name).stat().st_size, zips.mode_of(root / name), epoch
            with (root / name).open("rb") as content:
                archive.addfile(member, content)


def index_channel(channel: Path) -> None:
    (channel / "noarch").mkdir(exist_ok=True)
    with files.locked(files.cache_dir() / "locks" / f"channel-{files.digest(channel.resolve())[:8]}", str(channel)):
        done = process.run([sys.executable, "-P", "-c", _INDEXER, channel.resolve()], check=False)
    if done.returncode:
        reason = done.stderr.strip().rpartition("\n")[2]
        raise KilnError(f"cannot index {channel}: {reason}", "Move damaged packages out of it.")
