"""What one more GPU architecture costs, on a random sample of the real tree's ``.cu`` objects.

The peer is plain nvcc, for the added architecture alone. Ours goes through ccache as a build does, with an empty cache:
first for the target's architecture, then for both, then for the first again, and last for the added one alone.

An object that includes CUB's device-wide algorithms is compiled again for every architecture, and the others are not.
So a third of the draws are of the first kind, and each kind counts by its share of the tree's expected time.
"""

import argparse
import random
import re
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks import configured, measure
from torchkiln.build import compiling
from torchkiln.build.ninja import cached_value
from torchkiln.cli import positive
from torchkiln.core import console, process
from torchkiln.core.shell import Shell
from torchkiln.devices import backends
from torchkiln.errors import UsageError
from torchkiln.model.sections import CacheSettings
from torchkiln.unity import commands

_READS_THE_LIST = "cub/util_device.cuh"
_GENCODE = re.compile(r"-gencode|arch=compute_\w+,code=\w+")


def for_architectures(words: list[str], architectures: list[str]) -> list[str]:
    """An nvcc command with machine code for `architectures` in place of its own."""
    numbers = sorted(int(name.replace(".", "")) for name in architectures)
    wanted = [word for number in numbers for word in ("-gencode", f"arch=compute_{number},code=sm_{number}")]
    return [*(word for word in words if not _GENCODE.fullmatch(word)), *wanted]


def _row(command: commands.Command, first: str, added: str, ccache: str, env: dict[str, str]) -> dict:
    def seconds(launcher: list[str], *architectures: str) -> float:
        output = Path(command.directory, f"{command.source.name}.benchmark.o")
        words = [*command.words_for(command.source, output), "-MD", "-MT", str(output), "-MF", f"{output}.d"]
        call = [*launcher, *for_architectures(words, list(architectures))]
        spent = measure.cost(call, cwd=command.directory, env=env).cpu_seconds
        output.unlink()
        Path(f"{output}.d").unlink()
        return spent

    row = {"object": command.source.name, "peer": seconds([], added), "first": seconds([ccache], first)}
    row |= {
        "both": seconds([ccache], first, added),
        "back": seconds([ccache], first),
        "other": seconds([ccache], added),
    }
    console.info(" ".join(map(str, row.values())))
    return row


def _has_cub(command: commands.Command, env: dict[str, str]) -> bool:
    with tempfile.TemporaryDirectory() as folder:
        headers = Path(folder, "headers.d")
        words = [word for word in command.words_for(command.source, headers) if word != "-c"]
        process.run(Shell.here(), [*words, "-M"], cwd=Path(command.directory), env=env)
        return _READS_THE_LIST in headers.read_text()


def shares(rows: list[dict]) -> dict[str, float]:
    """Each step's time over the peer's. A row's `part` is the share of the tree that objects of its kind take."""
    kinds = [kind for cub in (False, True) if (kind := [row for row in rows if row["cub"] == cub])]

    def share(kind: list[dict], step: str) -> float:
        return kind[0]["part"] * sum(row[step] for row in kind) / sum(row["peer"] for row in kind)

    return {step: round(sum(share(kind, step) for kind in kinds), 2) for step in ("first", "both", "back", "other")}


def _sample(build: configured.Build, arguments: argparse.Namespace, first: str) -> list[dict]:
    opened = build.workspace
    listed = [one for one in build.commands.values() if one.source.suffix == ".cu"]
    build.generate(listed)
    with ThreadPoolExecutor(build.jobs) as pool:
        has_cub = dict(zip(listed, pool.map(lambda one: _has_cub(one, build.env), listed), strict=True))
    chance, few, drawn = random.Random(arguments.seed), max(1, arguments.objects // 3), {}
    for cub, count in ((True, few), (False, max(1, arguments.objects - few))):
        kind = [one for one in listed if has_cub[one] == cub]
        part = sum(build.weights[one.object] for one in kind) / sum(build.weights[one.object] for one in listed)
        drawn |= {one: {"cub": cub, "part": round(part, 3)} for one in chance.sample(kind, min(count, len(kind)))}
    ccache = cached_value(opened.build, "CMAKE_CUDA_COMPILER_LAUNCHER")
    with tempfile.TemporaryDirectory() as empty, ThreadPoolExecutor(build.jobs) as pool:
        env = build.env | {"CCACHE_DIR": empty, "CCACHE_REMOTE_STORAGE": ""}
        env = compiling.with_launchers(build.ctx, backends.ALL["cuda"].tools, CacheSettings(), opened, env)
        return list(pool.map(lambda one: _row(one, first, arguments.add, ccache, env) | drawn[one], drawn))


def _capability(text: str) -> str:
    if not re.fullmatch(r"\d+\.\d", text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a capability such as 8.0")
    return text


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(prog="nox -s bench -- architectures", description=__doc__)
    parser.add_argument("--add", type=_capability, default="8.0", help="the second architecture; default: 8.0")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--objects", type=positive, default=6, help="how many to draw; default: 6")
    configured.add_arguments(parser)
    arguments = parser.parse_args(argv)
    ctx, plan = configured.plan("linux-cuda", arguments)
    if not re.fullmatch(r"\d+\.\d", first := " ".join(plan.target.arch)) or first == arguments.add:
        raise UsageError(f"the benchmark starts from one other architecture, not from {first}", "Give --arch 9.0.")
    with configured.build(ctx, plan, arguments) as build:
        rows = _sample(build, arguments, first)
    found = shares(rows)
    if arguments.format == "json":
        console.print_json({"seed": arguments.seed, "machine": measure.machine(), "sample": rows, "shares": found})
    else:
        console.print_text(console.table(list(rows[0]), [list(map(str, row.values())) for row in rows]))
        console.print_text(f"of the peer's CPU time: {', '.join(f'{step} {share}' for step, share in found.items())}")
    return 0
