"""A wheel as a ``.conda`` package, in a folder that is a channel."""

import configparser
import re
import shutil
import sys
import tarfile
from pathlib import Path

import zstandard

from torchkiln.audit.subject import Subject
from torchkiln.core import console, files, process, resources
from torchkiln.errors import KilnError, UsageError
from torchkiln.fetch import _rules
from torchkiln.package import conda_specs
from torchkiln.rewrite import elf, zips
from torchkiln.rewrite.wheel import Wheel
from torchkiln.wheel import _spdx, licences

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


def make(wheel: Wheel, subject: Subject, build_number: int, epoch: int) -> Path:
    """Returns ``SUBDIR/NAME.conda``, beside the unpacked wheel."""
    index, work = conda_specs.index(subject, build_number, epoch), wheel.root.parent
    index["license"] = _spdx.stated_by(wheel) or index["license"]
    if subject.facts.cuda and subject.facts.system == "linux" and not _rules.offline():
        conda_specs.warn_if_unsolvable(index)
    licences.copy_texts(_spdx.distribution_texts(wheel.dist_info), work / "about" / "info" / "licenses")
    windows, prefix = subject.facts.system == "windows", work / "prefix"
    site = prefix / ("Lib" if windows else f"lib/python{conda_specs.python_of(subject)}") / "site-packages"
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
    wheel.edit_metadata(rf"\nRequires-Dist: (nvidia-|cuda-toolkit|{conda_specs.OPTIONAL}\b).*", "")


def _write_scripts(wheel: Wheel, prefix: Path, windows: bool) -> list[str]:
    listed = configparser.ConfigParser(delimiters=("=",), interpolation=None)
    try:
        listed.read(wheel.dist_info / "entry_points.txt", encoding="utf-8")
    except (configparser.Error, UnicodeDecodeError) as problem:
        raise UsageError(f"the wheel's entry_points.txt is malformed: {problem}", "Build it again.") from problem
    written = []
    for name, call in listed["console_scripts"].items() if "console_scripts" in listed else ():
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
