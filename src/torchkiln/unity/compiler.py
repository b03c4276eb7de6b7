"""What a proof asks of a build's own compiler: a source's text, and its unoptimised code."""

import os
import re
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

import msgspec
import zstandard

from torchkiln.core import files, process
from torchkiln.model.context import Context
from torchkiln.unity.commands import Flags
from torchkiln.unity.inputs import Inputs
from torchkiln.unity.preprocessed import Preprocessed, normalise

FOLDER = "proofs"
# What was noted by other rules is not used.
_READER = files.sha256(Path(__file__).with_name("preprocessed.py"))
_SEARCH_VARIABLES = ("CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH")
_WITH_A_VALUE = ("-I", "-D", "-U", "-isystem", "-iquote", "-idirafter", "-include", "-imacros")
_SOURCE_ERROR = re.compile(r":\d+:\d+: error: ")
# A function's code must follow from its own meaning, and not from what else is defined beside it.
_PLAIN_CODE = (
    "-O0",
    "-w",
    "-g0",
    "-fno-lto",
    "-fno-function-sections",
    "-fno-data-sections",
    # Position-independent code reaches a symbol in another way if it is defined in the same unit.
    "-fno-pic",
    "-fno-pie",
    "-ftls-model=local-exec",
    # This leaves out the constants that headers define and nothing uses.
    "-ftoplevel-reorder",
    # GCC notes which functions cannot throw, and then leaves out their callers' handlers.
    "-fnon-call-exceptions",
    "-fdisable-rtl-nothrow",
    "--param=ggc-min-heapsize=1000000",
)


class Refused(Exception):
    """The compiler failed. The argument is what it said."""


def code_flags(flags: Flags) -> Flags:
    """`flags` without those that only the preprocessor reads, or that only ask for warnings."""
    kept = []
    words = iter(flags)
    for word in words:
        if word in _WITH_A_VALUE:
            next(words, None)
        elif not word.startswith((*_WITH_A_VALUE, "-W", "-fdiagnostics-")):
            kept.append(word)
    return tuple(kept)


class _Seen(msgspec.Struct):
    source: Preprocessed
    fingerprint: str


class Compiler:
    """For the configured build in the folder `root`, as its files are now."""

    def __init__(self, ctx: Context, root: Path, env: Mapping[str, str]) -> None:
        self.ctx = ctx
        self.root = root
        self.inputs = Inputs(ctx, root)
        self._folder = root / FOLDER
        self._env = {**env, "LC_ALL": "C"}
        self._describe = cache(self._description)

    def _run(self, *words: str | Path) -> str:
        done = process.run(self.ctx, words, cwd=self.root / "build", env=self._env, check=False)
        if done.returncode:
            raise Refused(done.stderr)
        return done.stderr

    @contextmanager
    def _scratch(self) -> Iterator[Path]:
        self._folder.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(dir=self._folder) as name:
            yield Path(name)

    def _description(self, flags: Flags) -> str:
        with suppress(Refused):
            said = self._run(*flags, "-###", "-S", "-x", "cpp-output", os.devnull, "-o", os.devnull)
            return self.inputs.portable(said)
        return ""

    def identity(self, flags: Flags) -> str:
        """A digest of the compiler's version and of the options that reach it, such as a wrapper's."""
        return files.digest(self._describe(code_flags(flags)))

    def can_prove(self, flags: Flags) -> bool:
        """Only the assembly that GCC writes for x86-64 Linux is understood."""
        description = self._describe(code_flags(flags))
        return "\ngcc version " in description and bool(re.search(r"^Target: x86_64-\S*linux", description, re.M))

    def unit(self, text: str, suffix: str) -> Path:
        """A file with a unit's text, which is as far from the tree as the units in the build folder are."""
        path = self._folder / f"unit-{files.digest(text)[:16]}{suffix}"
        files.write_if_changed(path, text)
        return path

    def _note(self, flags: Flags, source: Path) -> Path:
        searched = [self._env.get(name) for name in _SEARCH_VARIABLES]
        return self._folder / f"{files.digest(_READER, self.identity(flags), flags, source, searched)}.seen"

    def _preprocess(self, flags: Flags, source: Path) -> tuple[bytes, Preprocessed]:
        with self._scratch() as scratch:
            self._run(*flags, "-E", "-fno-working-directory", source, "-o", scratch / "text")
            text, found = normalise((scratch / "text").read_bytes(), self.inputs.name)
        seen = _Seen(found, self.inputs.fingerprint(flags, found.files))
        # A unit is new, but its name says what it holds.
        if self.inputs.unchanged([name for name in found.files if not name.startswith(f"<root>/{FOLDER}/")]):
            _store(self._note(flags, source), msgspec.msgpack.encode(seen))
        return text, found

    def _recalled(self, flags: Flags, source: Path) -> Preprocessed | None:
        if stored := _load(self._note(flags, source)):
            seen = msgspec.msgpack.decode(stored, type=_Seen)
            if seen.fingerprint == self.inputs.fingerprint(flags, seen.source.files):
                return seen.source
        return None

    def preprocess(self, flags: Flags, source: Path) -> Preprocessed:
        """The preprocessor runs only if a file that it read last time has changed."""
        return self._recalled(flags, source) or self._preprocess(flags, source)[1]

    def _kept(self, flags: Flags, source: Path, found: Preprocessed) -> Path:
        return self._folder / f"{files.digest(self.identity(flags), _PLAIN_CODE, source.suffix, found.whole)}.s.zst"

    def assemble(self, flags: Flags, source: Path) -> tuple[str, Preprocessed]:
        """The unoptimised code of `source`. It is kept, so a proof that was stopped goes on."""
        if (found := self._recalled(flags, source)) and (code := _load(self._kept(flags, source, found))):
            return code.decode("latin-1"), found
        text, found = self._preprocess(flags, source)
        kept = self._kept(flags, source, found)
        if said := _load(kept.with_suffix(".refused")):
            raise Refused(said.decode())
        try:
            code = _load(kept) or self._compile(flags, text, ".i" if source.suffix == ".c" else ".ii")
        except Refused as refused:
            if _SOURCE_ERROR.search(str(refused)):  # The machine's failures may pass.
                _store(kept.with_suffix(".refused"), str(refused).encode())
            raise
        _store(kept, code)
        return code.decode("latin-1"), found

    def _compile(self, flags: Flags, text: bytes, suffix: str) -> bytes:
        with self._scratch() as scratch:
            source = scratch / f"text{suffix}"
            source.write_bytes(text)
            self._run(*code_flags(flags), *_PLAIN_CODE, "-S", source, "-o", scratch / "code")
            return (scratch / "code").read_bytes()


def _store(path: Path, content: bytes) -> None:
    files.write_if_changed(path, zstandard.ZstdCompressor(write_checksum=True).compress(content))


def _load(path: Path) -> bytes | None:
    with suppress(FileNotFoundError, zstandard.ZstdError):
        return zstandard.decompress(path.read_bytes())
    return None
