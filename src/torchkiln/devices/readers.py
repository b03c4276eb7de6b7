"""The formats of GPU code: in the sections of a library, and in files of their own."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import BinaryIO

from torchkiln.devices.amd import code as amd
from torchkiln.devices.cuda import fatbin
from torchkiln.inspect.facts import GpuCode
from torchkiln.inspect.symbol_names import Region

SECTIONS = (*fatbin.SECTIONS, *amd.SECTIONS)


def of_sections(stream: BinaryIO, sections: Mapping[str, Region], *, shallow: bool) -> tuple[GpuCode, ...]:
    """With `shallow`, it is another project's library. Only AMD's libraries can lack a GPU that torch has code for."""
    found: list[GpuCode] = []
    for name, region in sections.items():
        if name in fatbin.SECTIONS and not shallow:
            found += fatbin.read(stream, *region)
        elif name in amd.SECTIONS:
            found += amd.of_section(name, stream, *region)
    return tuple(found)


def is_code_file(name: str, head: bytes) -> bool:
    return amd.is_code_file(name, head)


def of_file(path: Path, name: str) -> tuple[GpuCode, ...]:
    """`name` is what the file is called in its archive."""
    return amd.of_file(path, name)


def code_files_of(library: Path) -> Iterator[Path]:
    """The files from which an installed library loads kernels."""
    return amd.code_files_of(library)
