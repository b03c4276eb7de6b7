"""What reading one binary yields."""

from typing import Literal

import msgspec

Format = Literal["elf", "macho", "pe"]


class Segment(msgspec.Struct, frozen=True):
    """A segment that the loader maps."""

    offset: int
    address: int
    align: int
    size: int = 0
    """In the file."""


class GpuCode(msgspec.Struct, frozen=True):
    """`count` compiled source files that hold code for the same GPUs. Each vendor's reader has its own kinds."""

    count: int

    def images(self) -> dict[str, tuple[str, ...]]:
        """By kind of code, the targets that one such file has."""
        return {}


class Unread(GpuCode, frozen=True):
    """GPU code in a form that no reader knows."""

    form: str


class Binary(msgspec.Struct, frozen=True, kw_only=True):
    format: Format
    machines: tuple[str, ...]
    """``x86_64``, ``aarch64`` and so on; several only for a universal Mach-O."""
    executable: bool = False
    soname: str | None = None
    """DT_SONAME, or the install name."""
    needed: tuple[str, ...] = ()
    optional: tuple[str, ...] = ()
    """Weak-linked dylibs and delay-loaded DLLs: loading succeeds without them."""
    rpath: tuple[str, ...] = ()
    """DT_RPATH, or every LC_RPATH."""
    runpath: tuple[str, ...] | None = None
    """None when there is no DT_RUNPATH; its presence switches DT_RPATH off."""
    symbol_versions: dict[str, tuple[str, ...]] = {}
    """Needed library to the versions asked of it, such as ``GLIBC_2.17``."""
    min_os: dict[str, str] = {}
    """Machine to the oldest macOS that it runs on."""
    exec_stack: bool = False
    segments: tuple[Segment, ...] = ()
    gpu_code: tuple[GpuCode, ...] = ()
    defined: frozenset[bytes] = frozenset()
    undefined: frozenset[bytes] = frozenset()
    """The symbols that it exports, and those that it cannot do without. Of Mach-O and PE, only the followed ones."""
    has_all_symbols: bool = False
    """Whether those two are complete."""
    defined_versions: frozenset[str] = frozenset()
    exported_as: dict[bytes, tuple[str, ...]] = {}
    wanted_as: dict[bytes, str] = {}
    """The versions of those of `defined` and of `undefined` that have any."""
    marks: dict[str, str] = {}
    """The telling strings and symbols that ``symbol_names.py`` lists, where found."""
    opens: frozenset[str] = frozenset()
    """The names of libraries among its strings, which it may open while it runs."""
    above_baseline: str | None = None
    """An extension of the instruction set that it uses without asking whether the processor has it."""

    @property
    def is_module(self) -> bool:
        """Whether Python can import it, and not only open it as a library."""
        return any(symbol.startswith(b"PyInit_") for symbol in self.defined)

    @property
    def search_paths(self) -> tuple[str, ...]:
        return (*self.rpath, *(self.runpath or ()))

    @property
    def versions(self) -> set[str]:
        return {version for versions in self.symbol_versions.values() for version in versions}
