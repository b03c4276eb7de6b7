"""Link with a new GCC, and run with the C++ runtime of an old system.

A compiler's headers call functions that only its own libstdc++ has. Red Hat's toolsets link those statically, and all
else dynamically. This derives the same arrangement from any GCC: a ``libstdc++.so`` that is a linker script, and names
first an archive with the newer symbols and then the shared library.

The archive is the compiler's ``libstdc++.a``, with each symbol that the old runtime has turned from a definition into a
reference. Whatever is taken from it thus uses the system's locales, streams, error categories, virtual tables and
exception state, and has no second copy of them.
"""

import struct
from collections.abc import Iterator
from io import BytesIO
from pathlib import Path

from elftools.elf.elffile import ELFFile
from elftools.elf.gnuversions import GNUVerDefSection, GNUVerSymSection

from torchkiln.cache import folders
from torchkiln.core import files, process
from torchkiln.core.shell import Shell
from torchkiln.model.context import Context

_SYMBOL = struct.Struct("<IBBHQQ")
_GLOBAL = 0x10
_MEMBER_HEADER = 60


def ensure(ctx: Context, compiler: Path, shared: Path, oldest: Path) -> Path:
    """The folder to search first. `shared` is the libstdc++ of `compiler`, and `oldest` that of the oldest system."""
    folder = ctx.cache_dir / "toolchains" / f"cxx_runtime-{files.digest(compiler, shared, oldest)[:8]}"
    return folders.made_once(ctx, folder, lambda into: _derive(ctx, compiler, shared, oldest, into))


def _derive(shell: Shell, compiler: Path, shared: Path, oldest: Path, folder: Path) -> None:
    def run(program: str, *arguments: str | Path) -> str:
        return process.run(shell, [compiler.with_name(compiler.name.removesuffix("g++") + program), *arguments]).stdout

    archive = folder / "libstdc++_nonshared.a"
    run("strip", "--strip-debug", "-o", archive, run("g++", "-print-file-name=libstdc++.a").strip())
    # A symbol's version does not tell its age: new builds export instances of templates under old versions.
    old = {name for name, _ in _exports(shared) & _exports(oldest)}
    content = bytearray(archive.read_bytes())
    for member in _objects(memoryview(content)):
        _undefine(member, old)
    archive.write_bytes(content)
    run("ranlib", archive)
    (folder / "libstdc++.so").write_text(f'INPUT(-l:{archive.name} "{shared}")\n', encoding="utf-8")


def _exports(library: Path) -> set[tuple[bytes, str]]:
    """Each symbol with its default version, which is the one that a linker asks for."""
    with library.open("rb") as stream:
        elf = ELFFile(stream)
        [definitions], [numbers] = (elf.iter_sections(kind) for kind in ("SHT_GNU_verdef", "SHT_GNU_versym"))
        assert isinstance(definitions, GNUVerDefSection)
        assert isinstance(numbers, GNUVerSymSection)
        versions = {entry["vd_ndx"]: next(names).name for entry, names in definitions.iter_versions()}
        return {(one.name.encode(), versions[one["ndx"]]) for one in numbers.iter_symbols() if one["ndx"] in versions}


def _objects(archive: memoryview) -> Iterator[memoryview]:
    start = len(b"!<arch>\n")
    while start < len(archive):
        size = int(bytes(archive[start + 48 : start + 58]))
        member = archive[start + _MEMBER_HEADER : start + _MEMBER_HEADER + size]
        if bytes(member[:4]) == b"\x7fELF":
            yield member
        start += _MEMBER_HEADER + size + size % 2


def _undefine(member: memoryview, names: set[bytes]) -> None:
    """The objects are position-independent, so that their code reaches these symbols only by name."""
    elf = ELFFile(BytesIO(member))
    for table in elf.iter_sections("SHT_SYMTAB"):
        strings = elf.get_section(table["sh_link"]).data()
        first_global = table["sh_offset"] + table["sh_info"] * _SYMBOL.size
        for offset in range(first_global, table["sh_offset"] + table["sh_size"], _SYMBOL.size):
            name, info, _, section, _, _ = _SYMBOL.unpack_from(member, offset)
            if section and strings[name : strings.index(0, name)] in names:
                _SYMBOL.pack_into(member, offset, name, _GLOBAL | info & 0xF, 0, 0, 0, 0)
