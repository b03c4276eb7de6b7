"""A source tree's files as facts, with the headers that each source can reach."""

import hashlib
import posixpath
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from itertools import chain
from pathlib import Path

import msgspec

from torchkiln.core import files
from torchkiln.model.context import Context
from torchkiln.source.snapshot import source_files
from torchkiln.source.tree import read_state
from torchkiln.unity.scan import Facts, scan

# Generated headers do not exist before the build, so their templates stand in for them.
_TEMPLATES = "aten/src/ATen/templates"
_OPERATOR_TEMPLATES = {"_native.h": "NativeFunction.h", "_meta.h": "NativeMetaFunction.h", ".h": "Function.h"}


def analyser_version() -> str:
    """Changes with the code of this package, so that nothing cached outlives the rules that made it."""
    digest = hashlib.sha256()
    for path in sorted(Path(__file__).parent.glob("*.*")):
        digest.update(path.read_bytes())
    return digest.hexdigest()


class _Cache(msgspec.Struct):
    version: str
    facts: dict[str, Facts]


def _scanner_version() -> str:
    return "".join(files.sha256(Path(__file__).with_name(name)) for name in ("lexer.py", "scan.py"))


class Tree:
    """Paths are relative to `root`, with forward slashes."""

    def __init__(self, ctx: Context, root: Path, include_dirs: Sequence[str], cache: Path) -> None:
        self.ctx = ctx
        self.root = root
        self.facts: dict[str, Facts] = {}
        self._listed = read_state(root).written.keys()
        self._include_dirs = include_dirs
        self._cache = cache
        self._known: dict[str, Facts] = {}
        self._used: dict[str, Facts] = {}
        self._edges: dict[str, list[str]] = {}
        self._candidates: dict[str, list[str]] = {}
        with suppress(OSError, msgspec.DecodeError):
            stored = msgspec.msgpack.decode(cache.read_bytes(), type=_Cache)
            self._known = stored.facts if stored.version == _scanner_version() else {}

    def has(self, path: str) -> bool:
        """Files that a build generates into the tree do not count, or batches would change after it."""
        return (path in self._listed or not self._listed) and (self.root / path).is_file()

    def save(self) -> None:
        if self._used.keys() != self._known.keys():
            files.write_if_changed(self._cache, msgspec.msgpack.encode(_Cache(_scanner_version(), self._used)))

    def read(self, path: str, *, source: bool = False) -> Facts:
        if path not in self.facts:
            raw = (self.root / path).read_bytes()
            key = f"{hashlib.sha256(raw).hexdigest()[:24]}{source:d}"
            facts = self._known.get(key) or scan(raw.decode(errors="replace"), source=source)
            self.facts[path] = self._used[key] = facts
        return self.facts[path]

    def headers(self, path: str) -> frozenset[str]:
        """Every file of the tree that `path` may include, directly or not."""
        seen: set[str] = set()
        pending = [path]
        while pending:
            fresh = [header for header in self.included(pending.pop()) if header not in seen]
            seen.update(fresh)
            pending += fresh
        return frozenset(seen)

    def included(self, path: str) -> list[str]:
        if path not in self._edges:
            found = (self._resolve(name, path) for name in self.read(path).includes)
            self._edges[path] = list(dict.fromkeys(header for header in found if header))
        return self._edges[path]

    def lost(self, path: str) -> str | None:
        """An #include of `path` that may lead to a file of the tree, and cannot be followed there."""
        facts = self.read(path)
        unknown = (name for name in facts.includes if not self._resolve(name, path) and self._may_hold(name))
        return next(chain(facts.computed, unknown), None)

    @cached_property
    def _by_file_name(self) -> dict[str, list[str]]:
        found = defaultdict(list)
        for path in self._listed or source_files(self.ctx, self.root):
            found[posixpath.basename(path)].append(f"/{path}")
        return found

    def _may_hold(self, name: str) -> bool:
        """Projects have private headers named like the system's, so a name with no folder does not count."""
        similar = self._by_file_name.get(posixpath.basename(name), ())
        return "/" in name and any(path.endswith(f"/{name}") for path in similar)

    def _resolve(self, name: str, includer: str) -> str | None:
        beside = posixpath.normpath(posixpath.join(posixpath.dirname(includer), name))
        if beside != includer and self.has(beside):
            return beside
        if name not in self._candidates:
            paths = [posixpath.normpath(f"{folder}/{name}") for folder in self._include_dirs]
            paths += [f"{path}.in" for path in paths]
            self._candidates[name] = self._existing(paths) or self._existing(_templates(name))[:1]
        # Several projects share the tree, and each means its own "config.h".
        return max(self._candidates[name], key=lambda p: len(posixpath.commonprefix([p, includer])), default=None)

    def _existing(self, paths: list[str]) -> list[str]:
        return [path for path in paths if self.has(path)]


def _templates(name: str) -> list[str]:
    if name.startswith("ATen/ops/"):
        return [f"{_TEMPLATES}/{file}" for suffix, file in _OPERATOR_TEMPLATES.items() if name.endswith(suffix)]
    return [f"{_TEMPLATES}/{posixpath.basename(name)}"] if name.startswith("ATen/") else []
