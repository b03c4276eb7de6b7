"""The files that a compile reads: names for them that are the same on every machine, and a digest of what they hold."""

import os
import time
from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

from torchkiln.core import files
from torchkiln.model.context import Context
from torchkiln.unity.commands import Flags
from torchkiln.unity.preprocessed import DIGEST_LENGTH

_SEARCH_OPTIONS = ("-I", "-isystem", "-iquote", "-idirafter")


def include_folders(flags: Flags) -> Iterator[str]:
    words = iter(flags)
    for word in words:
        for option in _SEARCH_OPTIONS:
            if word.startswith(option):
                yield word.removeprefix(option) or next(words, "")


class Inputs:
    """Each file and folder is read once, so make a new one to see later changes."""

    def __init__(self, ctx: Context, root: Path) -> None:
        self._build = root / "build"
        self._places = {f"{root}/": "<root>/", f"{ctx.cache_dir}/": "<cache>/"}
        self._began = time.time_ns()
        self.name = cache(self._name)
        self._content = cache(self._read)
        self._entries = cache(self._list)

    def portable(self, text: str) -> str:
        """`text` as it would be in any other build folder, with any other cache."""
        for place, token in self._places.items():
            text = text.replace(place, token)
        return text

    def _path(self, name: str) -> Path:
        for place, token in self._places.items():
            name = name.replace(token, place)
        return self._build / name

    def _name(self, spelling: bytes) -> bytes:
        if spelling.startswith(b"<"):  # Such as <built-in>.
            return spelling
        return os.fsencode(self.portable(os.path.normpath(self._build / os.fsdecode(spelling))))

    def _read(self, name: str) -> str:
        """A name from ``#line`` may have no file."""
        with suppress(OSError):
            return files.sha256(self._path(name))
        return ""

    def _list(self, folder: str) -> frozenset[str]:
        with suppress(OSError):
            return frozenset(entry.name for entry in self._path(f"{folder}/").iterdir())
        return frozenset()

    def _rivals(self, flags: Flags, names: Collection[str]) -> set[str]:
        """The files that an ``#include`` of one of `names` could find, itself among them."""
        searched = {os.fsdecode(self.name(os.fsencode(f"{folder}/x")))[:-2] for folder in include_folders(flags)}
        beside = defaultdict(set)
        for name in names:
            folder, _, file = name.rpartition("/")
            beside[folder].add(file)
        # The folder part of an #include -> the files that were read from it.
        below: dict[str, set[str]] = defaultdict(set)
        for folder, read in beside.items():
            below[""] |= read
            for top in searched:
                if folder.startswith(f"{top}/"):
                    below[folder.removeprefix(top)] |= read
        found = set(filter(self._content, names))  # A unit may have been written since its folder was listed.
        for top in searched | beside.keys():
            for part, read in below.items():
                if not part or part.split("/")[1] in self._entries(top):
                    found |= {f"{top}{part}/{file}" for file in read & self._entries(top + part)}
        return found

    def fingerprint(self, flags: Flags, names: Collection[str]) -> str:
        """Changes with anything that could change the preprocessor's output, if it read `names` under `flags`."""
        words = [self.portable(word) for word in flags if word.startswith("-Wp,") or not word.startswith("-W")]
        contents = [(name, self._content(name)) for name in sorted(names)]
        return files.digest(words, contents, sorted(self._rivals(flags, names)))[:DIGEST_LENGTH]

    def unchanged(self, names: Collection[str]) -> bool:
        """Whether the files were as their digests say all the time since this object was made."""
        with suppress(OSError):
            read = (name for name in names if self._content(name))
            return all(self._path(name).stat().st_ctime_ns < self._began for name in read)
        return False
