"""A CUDA build on a base, beside upstream's recipe for the same architectures and features. Both are sampled.

The objects that both ways compile are drawn and timed as in `bench compile`. Those that only upstream's way compiles
are drawn from a second tree, configured with no base and no batches, and each is compiled alone.
With --tree, that is the rehearsal's, which compiles oneDNN as upstream does. The official wheel is no base for a
rehearsal's commit, so the objects of both ways then come from the mirror.
"""

import argparse
import random
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from msgspec.structs import replace

from benchmarks import compile as sampling
from benchmarks import configured, measure
from torchkiln import api
from torchkiln.core import console
from torchkiln.inspect import ninja
from torchkiln.inspect.ninja import target_of


def _skipped_in(build: Path) -> set[str]:
    """Return the targets whose objects a configured folder does not compile."""
    rules = (build / "CMakeFiles" / "rules.ninja").read_text("utf-8", "replace").split("\nrule ")
    skipping = {rule.partition("\n")[0] for rule in rules if "touch $out && :" in rule}
    return {target_of(step.outputs[0]) for step in ninja.steps(build) if step.rule in skipping}


def _only_upstreams(build: configured.Build, compiled: set[str], arguments: argparse.Namespace) -> list[dict]:
    chance = random.Random(arguments.seed)
    names = sorted(name for name in build.commands if target_of(name) not in compiled)
    sizes = {name: build.weights[name] ** 0.5 for name in chance.sample(names, len(names))}
    drawn = sampling.draw(sizes, build.weights, arguments.objects, chance)
    build.generate(build.commands[name] for name in drawn)

    def row(name: str) -> dict:
        command = build.commands[name]
        spent = sampling.cost_of(command, command.source, [], sampling.OUR_FLAGS, build.env)
        about = {"object": Path(name).name, "files": 1, "batched": 0, "file_by_file": spent.cpu_seconds}
        return about | {"stands_for": round(drawn[name], 2), "peak_bytes": 0}

    with ThreadPoolExecutor(build.jobs) as pool:
        return list(pool.map(row, drawn))


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(prog="nox -s bench -- base", description=__doc__)
    parser.add_argument("--target", default="linux-cuda")
    sampling.add_arguments(parser)
    parser.set_defaults(base="official", arch="6.1")
    arguments = parser.parse_args(argv)
    ctx, plan = configured.plan(arguments.target, arguments)
    asked = plan.overrides
    if arguments.tree:
        plan = api.plan(ctx, arguments.target, replace(asked, source="mirror", ref=None))
    same = replace(asked, base=None, cuda=plan.target.cuda, cupti=None)
    with configured.build(ctx, plan, arguments) as build:
        needless = _skipped_in(build.workspace.build)
        build.weights = {name: weight for name, weight in build.weights.items() if target_of(name) not in needless}
        build.commands = {name: one for name, one in build.commands.items() if name in build.weights}
        beside = build.workspace.root.with_name(f"{build.workspace.root.name}-whole")
        run = api.Run(build_dir=beside, stop_after="configure", batch=False)
        with configured.opened(ctx, api.plan(ctx, arguments.target, same), run) as whole:
            spared = _only_upstreams(whole, set(map(target_of, build.weights)), arguments)
        rows = sampling.sample(build, arguments) + spared
    theirs, ours = (round(sum(row[way] * row["stands_for"] for row in rows)) for way in ("file_by_file", "batched"))
    speedup = round(theirs / ours, 2)
    if arguments.format == "json":
        about = {"target": plan.target.name, "arch": plan.target.arch, "seed": arguments.seed}
        figures = {"tree_cpu_seconds": {"upstream": theirs, "on_base": ours}, "speedup": speedup}
        console.print_json({**about, "machine": measure.machine(), "sample": rows, **figures})
    else:
        console.print_text(console.table(list(rows[0]), [list(map(str, row.values())) for row in rows]))
        console.print_text(f"speedup {speedup}: about {theirs} CPU seconds against {ours}")
    return 0
