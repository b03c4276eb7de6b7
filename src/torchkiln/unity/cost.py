"""What compiling a file is likely to cost: what it took in a recorded build, or else a guess from its size."""

import re
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from torchkiln.core.shell import Shell
from torchkiln.errors import UsageError
from torchkiln.source.origin import release_of
from torchkiln.toolchain import ninjalog
from torchkiln.unity import automatic, commands, layout, units


class Rate(NamedTuple):
    """CPU seconds of an optimised compile: for the headers, paid once a unit, and for each kB of source."""

    headers: float
    per_kb: float


# The first row that matches applies. A row without a rate per kB covers files that may not exist yet.
RATES = tuple(
    (re.compile(pattern), rate)
    for pattern, rate in (
        (r"/flash_attn/kernels/.*\.cu$|/flash-attention/.*\.cu$", Rate(125, 0)),
        (r"/mem_eff_attention/kernels/.*\.cu$", Rate(25, 0)),
        (r"\.cu$", Rate(25, 2.5)),
        (r"\.(c|S|s|asm)$", Rate(0.15, 0.004)),
        (r"/third_party/", Rate(1.2, 0.05)),
        (r"/generated/python_\w+\.cpp$", Rate(25, 0)),
        (r"/generated/\w+\.cpp$|/ATen/(Register\w+|Operators_\d)\.cpp$", Rate(45, 0)),
        (r"/native/(quantized/)?cpu/.*Kernel|\.(DEFAULT|AVX\w+|SVE\w+|VSX|ZVECTOR)\.cpp$", Rate(6, 0.6)),
        (r"/torch/csrc/(.*/)?(python_\w+|init|\w*Module|\w+_init)\.cpp$", Rate(11, 0.4)),
        (r"/(torch|functorch)/csrc/", Rate(8, 0.2)),
        (r"/aten/", Rate(6, 0.15)),
        (r"", Rate(1.5, 0.1)),
    )
)

# A larger file is mostly a table of numbers, which costs next to nothing.
_MAX_CODE_BYTES = 300_000
# Anything quicker may have been a cache hit.
_SHORTEST_RECORDED = 1.0
# CMake's one-line file for a CPU kernel and an instruction set.
_COPY = re.compile(r"^build/(.+\.cpp)\.\w+\.cpp$")


def _name(path: Path, root: Path) -> str:
    return path.relative_to(root).as_posix() if path.is_relative_to(root) else path.name


def rate_of(source: Path, root: Path) -> Rate:
    name = f"/{_name(source, root)}"
    return next(rate for pattern, rate in RATES if pattern.search(name))


def estimate(compiled: Path, root: Path) -> float:
    """CPU seconds for a source or a unit file. The same in every folder, built or not, so shards agree."""
    headers = body = 0.0
    for source in units.sources_of(compiled):
        name, rate = _COPY.sub(r"src/\1", _name(source, root)), rate_of(source, root)
        headers = max(headers, rate.headers)
        if name.startswith("src/") and "/generated/" not in name and (root / name).is_file():
            body += rate.per_kb * min((root / name).stat().st_size, _MAX_CODE_BYTES) / 1000
    return headers + body


def _stored(shell: Shell, root: Path) -> layout.Layout:
    with suppress(UsageError):  # A build with batches has refused a bad file by now, and one without needs none.
        release = release_of(root / "src")
        if data := automatic.find(shell, release, root):
            return layout.load(data)
        return layout.Layout(seconds=automatic.inherited_times(shell, release))
    return layout.Layout()


def weights(shell: Shell, build_dir: Path) -> dict[str, float]:
    """Object, as ninja names it -> estimated CPU seconds. The tree is ``src``, beside `build_dir`."""
    root = build_dir.parent
    recorded = _stored(shell, root).seconds
    return {c.object: recorded.get(_name(c.source, root)) or estimate(c.source, root) for c in commands.load(build_dir)}


def file_by_file(shell: Shell, build_dir: Path) -> dict[str, dict[Path, float]]:
    """Object -> its sources, each with its estimated CPU seconds when compiled alone."""
    root = build_dir.parent
    stored = _stored(shell, root)
    endings = {units.PREFIX + batch.name: batch.copies for batch in stored.batches}
    endings |= {units.PREFIX + proof.name: proof.copies for proof in stored.proofs}

    def alone(source: Path, ending: str | None) -> float:
        name = _name(source, root)
        recorded_as = f"{build_dir.name}/{name.removeprefix('src/')}{ending}" if ending else name
        return stored.seconds.get(recorded_as) or estimate(source, root)

    return {
        c.object: {source: alone(source, endings.get(c.source.stem)) for source in units.sources_of(c.source)}
        for c in commands.load(build_dir)
    }


def measured(build_dir: Path) -> dict[str, float]:
    """How long each unit and source took in the build at hand, as a layout records it."""
    took = ninjalog.durations(build_dir)
    found = {_name(c.source, build_dir.parent): took.get(c.object, 0) for c in commands.load(build_dir)}
    return {name: round(seconds, 1) for name, seconds in sorted(found.items()) if seconds >= _SHORTEST_RECORDED}
