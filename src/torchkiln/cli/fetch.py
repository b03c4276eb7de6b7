"""``torchkiln fetch``"""

import argparse

from torchkiln import api
from torchkiln.cli import add_format, options
from torchkiln.core import console
from torchkiln.inputs.locking import before_planning


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("target", metavar="TARGET", help="one that `torchkiln targets` lists, such as linux-cpu")
    options.add_target_options(parser)
    add("--suite", action="append", default=[], metavar="NAME", help="also get what this suite needs; may repeat")
    add("--locked", action="store_true", help="get exactly what torchkiln.lock names")
    add("--offline", action="store_true", help="only check the cache, and name all that it lacks")
    add_format(parser)


def run(arguments: argparse.Namespace) -> int:
    ctx = api.load()
    overrides = options.overrides(arguments)
    if arguments.locked:
        overrides = before_planning(ctx, arguments.target, overrides)
    plan = api.plan(ctx, arguments.target, overrides)
    lock = api.read_lock(ctx, plan.target.name) if arguments.locked else None
    plan = api.fetch(ctx, plan, lock=lock, offline=arguments.offline, suites=arguments.suite)
    name, cache = plan.target.name, ctx.cache_dir
    if arguments.format == "json":
        console.print_json({"schema": 1, "target": name, "cache": cache, "suites": arguments.suite})
    else:
        tests = f", and to test it with {', '.join(arguments.suite)}" if arguments.suite else ""
        console.print_text(f"{cache} holds what is needed to build and probe {name} {plan.version}{tests}.")
    return 0
