"""Compile a random sample of the real tree in batches and file by file, with the same flags and no cache.

Objects are drawn in proportion to their estimated cost, at even steps through the tree sorted by batch size,
so that files left unbatched get their share. A drawn batch is compiled whole, and some of its files alone.
"""

import argparse
import os
import random
import re
import tempfile
from bisect import bisect
from concurrent.futures import ThreadPoolExecutor
from itertools import accumulate
from pathlib import Path

from msgspec.structs import replace

from benchmarks import measure
from torchkiln import config, console, process, source, venvs
from torchkiln.build import backend, batching, compiling, environment, pipeline, workspace
from torchkiln.build.batching import commands
from torchkiln.build.ninja import Ninja
from torchkiln.cli import add_format, build, positive


def draw(weights: dict[str, float], count: int, chance: random.Random) -> list[str]:
    names, ends = list(weights), list(accumulate(weights.values()))
    start = chance.random()
    return [names[bisect(ends, (start + step) / count * ends[-1])] for step in range(count)]


def _seconds(command: commands.Command, file: Path, env: dict[str, str]) -> float:
    with tempfile.TemporaryDirectory() as folder:
        words = command.words_for(file, Path(folder, "object.o"))
        seconds = measure.cost(words, cwd=command.directory, env=env).cpu_seconds
    console.info(f"{seconds:7.1f} s  {file.name}")
    return seconds


def _sample(root: Path, arguments: argparse.Namespace, jobs: int) -> list[dict]:
    folder = root / "build"
    program = re.search(r"CMAKE_MAKE_PROGRAM:\w+=(.+)", (folder / "CMakeCache.txt").read_text())[1]
    env = environment.inherited(os.environ) | backend.header_env(venvs.find_python(venvs.RUNNING_VERSION))
    weights, chance = compiling.objects(Ninja(Path(program), folder, env)), random.Random(arguments.seed)
    listed = {command.object: command for command in commands.load(folder) if command.object in weights}
    members = {name: batching.sources_of(command.source) for name, command in listed.items()}
    order = sorted(chance.sample(sorted(listed), len(listed)), key=lambda name: len(members[name]))
    drawn = draw({name: weights[name] for name in order}, arguments.objects, chance)

    console.step("Generating the sources and headers that the sample needs")
    needed = {f"cmake_object_order_depends_target_{listed[name].target}" for name in drawn}
    process.run([program, f"-j{jobs}", *sorted(needed)], cwd=folder, env=env)
    alone = {name: chance.sample(members[name], min(arguments.files, len(members[name]))) for name in drawn}
    work = dict.fromkeys([*((n, listed[n].source) for n in drawn[::-1]), *((n, f) for n in drawn for f in alone[n])])
    with ThreadPoolExecutor(jobs) as pool:
        seconds = dict(zip(work, pool.map(lambda job: _seconds(listed[job[0]], job[1], env), work), strict=True))

    def row(name: str) -> dict:
        whole, part = (sum(batching.estimate(file, root) for file in files) for files in (members[name], alone[name]))
        return {
            "object": Path(name).name,
            "files": len(members[name]),
            "batched": seconds[name, listed[name].source],
            "file_by_file": round(sum(seconds[name, file] for file in alone[name]) * whole / part, 1),
            "stands_for": round(sum(weights.values()) / len(drawn) / weights[name], 2),
        }

    return list(map(row, drawn))


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(prog="nox -s bench -- compile", description=__doc__)
    parser.add_argument("--target", default="linux-cpu")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--objects", type=positive, default=8, help="how many to draw; default: 8")
    parser.add_argument("--files", type=positive, default=3, help="how many of a batch to compile alone; default: 3")
    build.add_target_options(parser)
    add_format(parser)
    arguments = parser.parse_args(argv)
    request = build.target_request(config.load(), arguments.target, arguments)
    origin = source.obtain(request.source, request.target, request.ref)
    root = request.build_dir or workspace.default_root(request.target.name, request.profile, origin.key)
    with tempfile.TemporaryDirectory() as out:
        pipeline.build(replace(request, build_dir=root, out=Path(out), stop_after="configure"))
    with workspace.opened(root):
        rows = _sample(root, arguments, compiling.jobs_for(request))
    totals = {way: round(sum(row[way] * row["stands_for"] for row in rows)) for way in ("file_by_file", "batched")}
    speedup = round(totals["file_by_file"] / totals["batched"], 2)
    if arguments.format == "json":
        about = {"target": request.target.name, "seed": arguments.seed, "machine": measure.machine()}
        console.print_json({**about, "sample": rows, "tree_cpu_seconds": totals, "speedup": speedup})
    else:
        console.print_text(console.table(list(rows[0]), [list(map(str, row.values())) for row in rows]))
        console.print_text(f"speedup {speedup}: about {totals['file_by_file']} CPU seconds against {totals['batched']}")
    return 0
