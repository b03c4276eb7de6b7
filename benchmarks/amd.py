"""The audit of AMD's libraries, beside LLVM's tools: whether it lists the same targets, and what each costs.

corpus_amd.json names the samples: ROCm's libraries as Debian unstable has them, and AMD's plugin for JAX from PyPI.
"""

import argparse
import json
import mmap
import re
import resource
import shutil
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks import measure
from torchkiln import api
from torchkiln.cache import conda, download, folders
from torchkiln.cli import positive
from torchkiln.core import console, process
from torchkiln.core.shell import Shell
from torchkiln.core.units import format_size

LIMIT_SECONDS_PER_GB = 2
_MAGICS = (b"__CLANG_OFFLOAD_BUNDLE__", b"CCOB")
_PAGE = 4096
_SAMPLES = json.loads(Path(__file__).with_name("corpus_amd.json").read_text(encoding="utf-8"))


def _unpack(tree: Path) -> None:
    ctx = api.load()
    for row in _SAMPLES["debian"]:
        process.run(ctx, ["dpkg-deb", "--extract", download.from_debian(ctx, row["file"], row["sha256"]), tree])
    wheel = _SAMPLES["wheel"]
    shutil.unpack_archive(download.from_index(ctx, "jax-rocm7-plugin", wheel["file"], wheel["sha256"]), tree, "zip")


def _bundled(tools: Path, bundle: Path) -> set[str]:
    listed = process.run(
        Shell.here(), [tools / "clang-offload-bundler", "--list", "--type=o", f"--input={bundle}"]
    ).stdout
    return set(re.findall(r"(?m)-(gfx\S+)$", listed))


def _bundles(tools: Path, library: Path) -> Iterator[Path]:
    """The bundler takes one bundle at a time. In a library each begins on a page."""
    sections = process.run(Shell.here(), [tools / "llvm-readelf", "--sections", "--wide", library]).stdout
    if not (found := re.search(r"\.hip_fatbin\s+\w+\s+\w+\s+(\w+)\s+(\w+)", sections)):
        return
    start, end = int(found[1], 16), int(found[1], 16) + int(found[2], 16)
    with library.open("rb") as stream, mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as data:
        starts = [page for page in range(start, end, _PAGE) if data[page : page + 24].startswith(_MAGICS)]
        with tempfile.TemporaryDirectory() as scratch:
            for first, last in zip(starts, [*starts[1:], end], strict=True):
                if data[first : first + 4] == b"CCOB":  # It refuses padding after these, which state their size.
                    width = 8 if data[first + 4] >= 3 else 4
                    last = first + int.from_bytes(data[first + 8 : first + 8 + width], "little")
                Path(scratch, "bundle").write_bytes(data[first:last])
                yield Path(scratch, "bundle")


def _targets(tools: Path, path: Path) -> Counter[str]:
    with path.open("rb") as stream:
        head = stream.read(24)
    if head.startswith(_MAGICS):
        return Counter(_bundled(tools, path))
    if not head.startswith(b"\x7fELF"):
        return Counter()
    if path.suffix not in (".co", ".hsaco"):
        return Counter(target for bundle in _bundles(tools, path) for target in _bundled(tools, bundle))
    flags = re.search(r"Flags:.*", process.run(Shell.here(), [tools / "llvm-readelf", "--file-header", path]).stdout)[0]
    modes = sorted(re.findall(r"(?:sramecc|xnack)[+-]", flags))
    return Counter([":".join([re.search(r"gfx[\w-]+", flags)[0], *modes])])


def _mistakes(tree: Path, facts: dict[str, Any], known: dict[Path, Counter[str]]) -> Iterator[str]:
    ours = {Path(name).name: code.get("amdgpu", {}) for name, code in facts["gpu_code"].items()}
    for path, targets in known.items():
        if ours.get(path.name, {}) != dict(targets):
            yield f"{path.relative_to(tree)}: {ours.get(path.name)}, not {dict(targets)}"
    for (card, expected), answer in zip(_SAMPLES["lacking"].items(), facts["answers"], strict=True):
        lacking = sorted(one["library"] for one in answer["libraries"] if one["support"] == "no")
        if lacking != expected:
            yield f"no code for {card} in {lacking}, not in {expected}"


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(prog="nox -s bench -- amd", description=__doc__)
    parser.add_argument("tree", type=Path, help="if it does not exist, 5 GB of libraries are unpacked there")
    parser.add_argument("--rounds", type=positive, default=3, help="the cheapest of so many audits counts")
    arguments = parser.parse_args(argv)
    tree = arguments.tree.absolute()
    if not tree.exists():
        with folders.staged(tree, tree.with_name(f"{tree.name}.part")) as scratch:
            _unpack(scratch)
    paths = [path for path in sorted(tree.rglob("*")) if path.is_file() and not path.is_symlink()]
    size = sum(path.stat().st_size for path in paths)
    audit = [sys.executable, "-m", "torchkiln", "audit", tree, "--format=json"]
    audit += [f"--gpu={card}" for card in _SAMPLES["lacking"]]
    ours = min(measure.cost(audit, statuses=(0, 1)) for _ in range(arguments.rounds)).cpu_seconds
    facts = json.loads(process.run(Shell.here(), audit, check=False).stdout)["artifacts"][0]["facts"]

    tools = conda.ensure(api.load(), "offload", ["clang-tools=21", "llvm-tools=21"]).path / "bin"
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    known = {path: _targets(tools, path) for path in paths}
    theirs = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before

    costs = {"torchkiln audit": ours, "clang-offload-bundler and llvm-readelf": theirs}
    rows = [(name, f"{seconds:.1f}", f"{seconds / size * 1e9:.2f}") for name, seconds in costs.items()]
    console.print_text(console.table((format_size(size), "CPU seconds", "for each GB"), rows))
    console.print_text(f"the limit is {LIMIT_SECONDS_PER_GB} CPU seconds for each GB, on {measure.machine()}")
    mistakes = list(_mistakes(tree, facts, known))
    with_code = sum(map(bool, known.values()))
    console.print_text("\n".join([f"{with_code} files have code; {len(mistakes)} answers differ", *mistakes]))
    return int(bool(mistakes) or ours / size * 1e9 >= LIMIT_SECONDS_PER_GB)
