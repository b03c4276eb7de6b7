"""The machine code of our wheel's GPU kernels, against a peer's for the architectures that both have. It needs no GPU.

A kernel with the same instructions takes the same GPU time. Names are not compared, as many hold a hash of their
source's path or the list of architectures. The status is 1 if the two wheels share no architecture.
"""

import argparse
import hashlib
import re
import tempfile
import zipfile
from pathlib import Path

from elftools.elf.elffile import ELFFile

from benchmarks import corpus, pair
from torchkiln import api
from torchkiln.cache import conda
from torchkiln.cli import add_format
from torchkiln.core import console, process
from torchkiln.core.shell import Shell

LIBRARY = "torch/lib/libtorch_cuda.so"
_CODE = ".text."


def cuobjdump() -> Path:
    """It is the last that reads code for GPUs before Turing."""
    return conda.ensure(api.load(), "cuobjdump", ["cuda-cuobjdump", "cuda-version=12.9"]).path / "bin" / "cuobjdump"


def architectures(tool: Path, binary: Path) -> set[str]:
    listed = process.run(Shell.here(), [tool, "--list-elf", binary], check=False).stdout
    return set(re.findall(r"(?m)\.(sm_\d+[af]?)\.cubin$", listed))


def kernels(tool: Path, binary: Path, arch: str) -> list[tuple[str, bytes]]:
    """The name of each function for `arch`, and a hash of its instructions."""
    found = []
    with tempfile.TemporaryDirectory() as scratch:
        process.run(Shell.here(), [tool, "--extract-elf", f".{arch}.cubin", binary.absolute()], cwd=Path(scratch))
        for cubin in sorted(Path(scratch).iterdir()):
            with cubin.open("rb") as stream:
                for section in ELFFile(stream).iter_sections("SHT_PROGBITS"):
                    if section.name.startswith(_CODE):
                        found.append((section.name.removeprefix(_CODE), hashlib.sha256(section.data()).digest()))
    return found


def compare(ours: Path, peer: Path) -> list[dict]:
    tool, rows = cuobjdump(), []
    for arch in sorted(architectures(tool, ours) & architectures(tool, peer)):
        own, theirs = kernels(tool, ours, arch), kernels(tool, peer, arch)
        known = {code for _, code in theirs}
        other = sorted(name for name, code in own if code not in known)
        rows.append(
            {"arch": arch, "ours": len(own), "peer": len(theirs), "same": len(own) - len(other), "other": other}
        )
    return rows


def _library(wheel: Path, folder: Path) -> Path:
    with zipfile.ZipFile(wheel) as archive:
        return Path(archive.extract(LIBRARY, folder))


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(prog="nox -s bench -- kernels", description=__doc__)
    parser.add_argument("wheel", type=Path)
    parser.add_argument("--peer", type=Path, help=f"a wheel; default: {pair.OFFICIAL}")
    add_format(parser)
    arguments = parser.parse_args(argv)
    with tempfile.TemporaryDirectory() as scratch:
        ours = _library(arguments.wheel, Path(scratch, "ours"))
        rows = compare(ours, _library(arguments.peer or corpus.fetch(pair.OFFICIAL), Path(scratch, "peer")))
    if not rows:
        console.error("the two wheels have machine code for no common architecture")
    elif arguments.format == "json":
        console.print_json({"architectures": rows})
    else:
        cells = [[str(row[key]) for key in ("arch", "ours", "peer", "same")] for row in rows]
        console.print_text(console.table(("architecture", "our kernels", "the peer's", "ours with its code"), cells))
        console.print_text("--format json names the others.")
    return int(not rows)
