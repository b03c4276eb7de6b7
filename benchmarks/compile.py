"""Compile a random sample of the real tree both ways, with the same compiler and no cache.

Upstream's way is each file alone, without the macro that turns on our patch for compile time. Ours is its batch, if it
has one, behind the launcher that builds use, plus what a build spends on checking the proofs of its batches.
A quarter of the draws are of files left unbatched. A drawn batch is compiled whole, and some of its files alone:
those stand for the others in proportion to their times in a recorded build, or else to a guess from their sizes.
"""

import argparse
import random
import statistics
import tempfile
from bisect import bisect
from concurrent.futures import ThreadPoolExecutor
from itertools import accumulate
from pathlib import Path

from benchmarks import configured, measure
from torchkiln.cli import positive
from torchkiln.core import console
from torchkiln.core.shell import Shell
from torchkiln.errors import KilnError
from torchkiln.unity import commands, cost, units

OUR_FLAGS = ("-DTORCH_FEWER_COPIES",)


def draw(sizes: dict[str, float], weights: dict[str, float], count: int, chance: random.Random) -> dict[str, float]:
    """Name -> how many like it it stands for. Draws are at even steps through `sizes`, from a random start."""
    names, ends, start = list(sizes), list(accumulate(sizes.values())), chance.random()
    shares: dict[str, float] = {}
    for step in range(count if sizes else 0):
        name = names[bisect(ends, (start + step) / count * ends[-1])]
        shares[name] = shares.get(name, 0) + 1 / sizes[name]
    drawn = sum(weights[name] * share for name, share in shares.items())
    return {name: share * sum(weights[other] for other in names) / drawn for name, share in shares.items()}


def choose(weights: dict[str, float], saved: dict[str, float], count: int, chance: random.Random) -> dict[str, float]:
    """`saved` has, for each batch, how much longer its files are expected to take alone.

    Each draw counts by the inverse of its odds, so the odds decide only how much seeds differ. They favour cheap
    single files, and the batches that hold most of the file-by-file time.
    """
    shuffled = chance.sample(sorted(weights), len(weights))
    singles = {name: weights[name] ** 0.5 for name in shuffled if name not in saved}
    by_gain = sorted((name for name in shuffled if name in saved), key=lambda name: saved[name] / weights[name])
    batches = {name: weights[name] + 0.3 * saved[name] for name in by_gain}
    few = max(1, count // 4) if batches else count
    return draw(singles, weights, few, chance) | draw(batches, weights, max(1, count - few), chance)


def _totals(rows: list[dict], checks: float = 0) -> dict[str, float]:
    totals = {way: sum(row[way] * row["stands_for"] for row in rows) for way in ("file_by_file", "batched")}
    return totals | {"batched": totals["batched"] + checks}


def interval(rows: list[dict], chance: random.Random, checks: float = 0) -> tuple[float, float]:
    """Where nine speedups in ten fall when the sample's single files and its batches are each drawn again."""
    kinds = [[row for row in rows if (row["files"] > 1) == batched] for batched in (False, True)]
    samples = ([row for kind in kinds for row in chance.choices(kind, k=len(kind))] for _ in range(2000))
    again = (_totals(sample, checks) for sample in samples)
    twentieths = statistics.quantiles((one["file_by_file"] / one["batched"] for one in again), n=20)
    return round(twentieths[0], 2), round(twentieths[-1], 2)


def cost_of(
    command: commands.Command, file: Path, launcher: list[Path], without: tuple[str, ...], env: dict[str, str]
) -> measure.Cost:
    with tempfile.TemporaryDirectory() as folder:
        words = [word for word in command.words_for(file, Path(folder, "object.o")) if word not in without]
        spent = measure.cost([*launcher, *words], cwd=command.directory, env=env)
    console.info(f"{spent.cpu_seconds:7.1f} s  {file.name}")
    return spent


def our_cost(command: commands.Command, launcher: list[Path], env: dict[str, str]) -> measure.Cost | None:
    """None for a batch that the compiler refuses. A build would part it and go on."""
    try:
        return cost_of(command, command.source, launcher, (), env)
    except KilnError:
        if units.sources_of(command.source) == [command.source]:
            raise
    console.warn(f"{command.source.name} is refused, and counts as gaining nothing; `bench groups` says why")
    return None


def sample(build: configured.Build, arguments: argparse.Namespace) -> list[dict]:
    chance = random.Random(arguments.seed)
    weights, listed, env = build.weights, build.commands, build.env
    members = cost.file_by_file(Shell.here(), build.workspace.build)
    saved = {name: max(sum(members[name].values()) - weights[name], 0) for name in listed if len(members[name]) > 1}
    drawn = choose(weights, saved, arguments.objects, chance)
    alone = {name: chance.sample(list(members[name]), min(arguments.files, len(members[name]))) for name in drawn}

    build.generate(listed[name] for name in drawn)
    launcher = build.launcher()
    without = () if arguments.equal_flags else OUR_FLAGS
    with ThreadPoolExecutor(build.jobs) as pool:
        ours, theirs = {}, {}
        # The two ways take turns, so that a machine whose speed drifts favours neither.
        for name in sorted(drawn, key=lambda name: -weights[name]):
            ours[name] = pool.submit(our_cost, listed[name], launcher, env)
            theirs[name] = [pool.submit(cost_of, listed[name], file, [], without, env) for file in alone[name]]

    def row(name: str) -> dict:
        whole, part = (sum(members[name][file] for file in files) for files in (members[name], alone[name]))
        file_by_file = round(sum(job.result().cpu_seconds for job in theirs[name]) * whole / part, 1)
        batched = ours[name].result()
        return {
            "object": Path(name).name,
            "files": len(members[name]),
            "batched": batched.cpu_seconds if batched else file_by_file,
            "file_by_file": file_by_file,
            "stands_for": round(drawn[name], 2),
            "peak_bytes": batched.peak_bytes if batched else 0,
        }

    return list(map(row, drawn))


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--objects", type=positive, default=8, help="how many to draw; default: 8")
    parser.add_argument("--files", type=positive, default=3, help="how many of a batch to compile alone; default: 3")
    parser.add_argument("--equal-flags", action="store_true", help="give the single files our macro too")
    configured.add_arguments(parser)


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(prog="nox -s bench -- compile", description=__doc__)
    parser.add_argument("--target", default="linux-cpu")
    add_arguments(parser)
    arguments = parser.parse_args(argv)
    ctx, plan = configured.plan(arguments.target, arguments)
    checks = round(configured.cost_of_proofs(ctx, plan, arguments))
    with configured.build(ctx, plan, arguments) as build:
        rows = sample(build, arguments)
    totals = {way: round(seconds) for way, seconds in _totals(rows, checks).items()}
    speedup = round(totals["file_by_file"] / totals["batched"], 2)
    low, high = interval(rows, random.Random(arguments.seed), checks)
    if arguments.format == "json":
        about = {"target": plan.target.name, "seed": arguments.seed, "machine": measure.machine()}
        figures = {"tree_cpu_seconds": totals, "check_cpu_seconds": checks, "speedup": speedup, "interval": [low, high]}
        console.print_json({**about, "sample": rows, **figures})
    else:
        console.print_text(console.table(list(rows[0]), [list(map(str, row.values())) for row in rows]))
        console.print_text(f"speedup {speedup}: about {totals['file_by_file']} CPU seconds against {totals['batched']}")
        console.print_text(f"of which {checks} are for choosing the groups: checking proofs and configuring again")
        console.print_text(f"90% interval, by resampling: {low} to {high}; more --objects narrow it")
    return 0
