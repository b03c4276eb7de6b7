"""Feed the binary readers damaged files: ``nox -s fuzz -- [--seed N] [--seconds S] [READER ...]``

Each starts from real files, and must answer or call the file damaged, and do so quickly.
"""

import argparse
import random
import signal
import sys
import tempfile
import time
import traceback
from collections.abc import Callable, Iterator
from importlib import import_module
from pathlib import Path

from ci import checkout
from torchkiln.cli import positive
from torchkiln.core import console
from torchkiln.core.archives import Damaged
from torchkiln.devices import readers
from torchkiln.inspect import binaries

_CPU_SECONDS_PER_FILE = 5
_EDGES = (0, 1, 0x7F, 0xFF, 0xFFFF, 2**31 - 1, 2**32 - 1, 2**63 - 1, 2**64 - 1)
_LANDMARKS = (b"\x7fELF", b"CCOB", b"__CLANG_OFFLOAD_BUNDLE__", b"\x50\xed\x55\xba", b"PE\0\0")


class TooSlow(BaseException):
    """No reader's own handler may catch it."""


def _samples(folder: Path) -> dict[str, list[Path]]:
    sys.path.insert(0, str(checkout.ROOT / "tests"))
    artifacts, offload = import_module("support.artifacts"), import_module("support.offload")
    targets = ["gfx90a:xnack+", "gfx1030"]
    plain = offload.plain(targets)
    section = offload.section(plain, *(offload.compressed(plain, version) for version in (1, 2, 3)))
    fat_binaries = artifacts.fat_binaries(3, ["8.0"], ["9.0"])
    return {
        "amd": [
            offload.code_object(folder / "kernels.hsaco", "gfx1030"),
            offload.bundled(folder / "plain.co", targets),
            offload.bundled(folder / "compressed.co", targets, 3),
            artifacts.holding(folder / "librocblas.so", ".hip_fatbin", section),
        ],
        "cuda": [artifacts.holding(folder / "libkernels.so", ".nv_fatbin", fat_binaries)],
        "elf": sorted(artifacts.linux(folder / "linux").rglob("*.so")),
        "macho": sorted(artifacts.macos(folder / "macos").rglob("*.dylib")),
        "pe": sorted(artifacts.windows(folder / "windows").rglob("*.dll")),
    }


def mutated(sample: bytes, dice: random.Random) -> bytes:
    """Most of a binary is padding, and its headers lie at its ends and after a few known marks."""
    data = bytearray(sample)
    marks = [0, max(len(data) - 2048, 0), *(place for mark in _LANDMARKS if (place := data.find(mark)) > 0)]
    for _ in range(dice.choice((1, 1, 2, 4, 16))):
        place = (dice.choice(marks) + dice.randrange(dice.choice((64, 512, 2048, len(data))))) % len(data)
        width = dice.choice((1, 2, 4, 8))
        value = dice.choice((*_EDGES, dice.getrandbits(64), dice.randrange(len(data))))
        place -= place % width
        data[place : place + width] = value.to_bytes(8, "little")[:width]
    return bytes(data[: dice.randrange(len(data))] if dice.random() < 0.1 else data)


def _reader(path: Path) -> Callable[[], object]:
    if path.suffix in (".co", ".hsaco"):
        return lambda: readers.of_file(path, path.name)
    return lambda: binaries.read_binary(path)


def _faults(samples: list[Path], dice: random.Random, seconds: float, folder: Path) -> Iterator[tuple[Path, str]]:
    """Each file that was tried, with the traceback if it was not answered properly."""
    end = time.process_time() + seconds
    while time.process_time() < end:
        sample = dice.choice(samples)
        path = folder / f"mutated-{sample.name}"
        path.write_bytes(mutated(sample.read_bytes(), dice))
        fault = ""
        signal.setitimer(signal.ITIMER_PROF, _CPU_SECONDS_PER_FILE)
        try:
            _reader(path)()
        except Damaged:
            pass
        except (Exception, TooSlow):
            fault = traceback.format_exc(limit=-4)
        signal.setitimer(signal.ITIMER_PROF, 0)
        yield path, fault


def _too_slow(*_: object) -> None:
    raise TooSlow


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(prog="nox -s fuzz --", description=__doc__)
    parser.add_argument("readers", nargs="*", help="of amd, cuda, elf, macho and pe; default: all")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--seconds", type=positive, default=30, help="CPU seconds for each reader")
    parser.add_argument("--out", type=Path, default=Path("dist/fuzz"), help="for the files that show a fault")
    arguments, seen = parser.parse_args(argv), set[str]()
    signal.signal(signal.SIGPROF, _too_slow)
    with tempfile.TemporaryDirectory() as scratch:
        samples = _samples(Path(scratch))
        if unknown := set(arguments.readers) - samples.keys():
            parser.error(f"there is no reader {', '.join(sorted(unknown))}")
        for name in arguments.readers or samples:
            tried = 0
            for path, fault in _faults(samples[name], random.Random(arguments.seed), arguments.seconds, Path(scratch)):
                tried += 1
                if fault and (place := fault.rpartition('File "')[2].partition("\n")[0]) not in seen:
                    seen.add(place)
                    arguments.out.mkdir(parents=True, exist_ok=True)
                    kept = arguments.out / f"{tried}-{path.name}"
                    kept.write_bytes(path.read_bytes())
                    console.print_text(f"{kept}:\n{fault}")
            console.print_text(f"{name}: {tried} files")
    return int(bool(seen))
