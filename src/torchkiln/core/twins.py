"""Headers that have the same bytes, as torchgen's for the operators without a kernel do.

With ``#pragma once``, GCC takes such twins for one file if they were written in the same second, and reads only
the first. What a compile reads, and so whether a stored proof holds, would then depend on the machine's speed.
"""

import os
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from torchkiln.core import files

_HEADERS = (".h", ".hpp", ".cuh")


def among(folder: Path, digests: Mapping[str, str]) -> Iterator[list[Path]]:
    """The groups of twins in `digests`, which is by a file's name in `folder`."""
    by_digest = defaultdict(list)
    for name, digest in digests.items():
        if name.endswith(_HEADERS):
            by_digest[digest].append(name)
    for names in by_digest.values():
        if len(names) > 1:
            paths = [folder / name for name in sorted(names) if not (folder / name).is_symlink()]
            if paths[1:] and b"#pragma once" in paths[0].read_bytes():
                yield paths


def side_by_side(build: Path) -> Iterator[list[Path]]:
    """The twins that share a folder under `build`. Those in different folders may be CMake's copies of one header."""
    for place, _, names in os.walk(build):
        folder = Path(place)
        headers = (folder / name for name in names if name.endswith(_HEADERS))
        yield from among(folder, {path.name: files.sha256(path) for path in headers if path.is_file()})


def set_apart(groups: Iterable[list[Path]]) -> None:
    """Give each twin a second of its own. Times only move forward, as an earlier one could hide a change from ninja."""
    furthest = 0
    for paths in groups:
        taken = set()
        for written, path in sorted((int(path.stat().st_mtime), path) for path in paths):
            second = written
            while second in taken:
                second += 1
            taken.add(second)
            if second != written:
                os.utime(path, (second, second))
                furthest = max(furthest, second - written)
    time.sleep(furthest)  # Until then, an object would be older than its header.
