"""``torchkiln build``"""

import argparse
from pathlib import Path

from torchkiln import api
from torchkiln.cli import add_format, options, positive
from torchkiln.commands.build import out_of
from torchkiln.commands.plan import forecast, lacking_here
from torchkiln.core import console
from torchkiln.inputs.locking import before_planning
from torchkiln.report import plan as plan_report


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("target", metavar="TARGET", help="one that `torchkiln targets` lists, such as linux-cpu")
    options.add_target_options(parser)
    add("--jobs", type=positive, metavar="N", help="how many run at once; default: what the cores and the memory allow")
    options.add_budget_and_shard(parser)
    add("--stop-after", type=str.lower, choices=("source", "configure", "generate"), help="end early, with no wheel")
    add("--no-batch", dest="batch", action="store_false", help="compile file by file")
    add("--unproved-batches", action="store_true", help="use unity groups that no compiler has proved")
    add("--keep-going", action="store_true", help="after an error, compile all that can be")
    add("--locked", action="store_true", help="install exactly what torchkiln.lock names")
    add("--offline", action="store_true", help="use only what `torchkiln fetch` put in the cache")
    add("--dry-run", action="store_true", help="show the plan; download and write nothing")
    add("--verbose", action="store_true", help="with --dry-run, also show the patches and all that CMake is told")
    add("--out", type=Path, metavar="DIR", help="for the wheels and reports; default: dist/TARGET")
    add_format(parser)


def run(arguments: argparse.Namespace) -> int:
    ctx = api.load()
    overrides = options.overrides(arguments)
    if arguments.locked:
        overrides = before_planning(ctx, arguments.target, overrides)
    plan = api.plan(ctx, arguments.target, overrides)
    asked = api.Run(**{name: getattr(arguments, name) for name in api.Run.__struct_fields__})
    if arguments.dry_run:
        for warning in (*plan.warnings, *lacking_here(ctx, plan)):
            console.warn(warning)
        if arguments.format == "json":
            console.print_json(plan_report.as_json(plan, out_of(ctx, plan, asked)))
        else:
            console.print_text(plan_report.as_text(plan, forecast(ctx, plan, asked), verbose=arguments.verbose))
        return 0
    done = api.build(ctx, plan, asked)
    if arguments.format == "json":
        so_far = {"schema": 1, "version": done.version, "source": done.source, "wheels": []}
        console.print_json(done.record or so_far)
    elif done.wheels:
        console.print_text("\n".join(map(str, (*done.wheels, *done.extensions))))
    return 0
