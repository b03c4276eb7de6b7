"""``torchkiln extension``"""

import argparse
from pathlib import Path

from torchkiln import api
from torchkiln.cli import add_format, options, positive
from torchkiln.commands.extension import carry_out
from torchkiln.commands.extension_lock import lock_extension
from torchkiln.commands.extension_plan import ExtensionPlan, plan_extension
from torchkiln.core import console, files
from torchkiln.errors import UsageError
from torchkiln.model import extensions, lockfile
from torchkiln.plan.cmake_options import parse_assignments
from torchkiln.report import extension as report


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "name",
        metavar="EXTENSION",
        help=f"one of {', '.join(extensions.table().extensions)}; NAME==VERSION; a folder; an sdist; or git+URL",
    )
    add("--torch", type=Path, required=True, metavar="WHEEL|ENV", help="the torch to build against")
    add("--arch", metavar="LIST", help="GPUs, capabilities or native; default: those of that torch")
    add(
        "--source",
        default="submodule",
        metavar="submodule|mirror|auto|PATH",
        help="where a NAME is taken from; default: submodule",
    )
    add("--set", action="append", default=[], metavar="NAME=VALUE", help="a variable of its build; may repeat")
    add("--target", help="take the toolchain of this target; default: that of torch's build")
    add("--cuda-home", type=Path, metavar="DIR", help="use this installed toolkit")
    add("--jobs", type=positive, metavar="N", help="how many run at once; default: what the cores and the memory allow")
    add(
        "--out",
        type=Path,
        metavar="DIR",
        help="for the wheel; default: beside a torch that was built here, or dist/extensions",
    )
    locks = parser.add_mutually_exclusive_group()
    locks.add_argument("--lock", action="store_true", help="build nothing; pin all its inputs, and fetch them")
    locks.add_argument("--locked", action="store_true", help="install exactly what --lock wrote into torchkiln.lock")
    add("--offline", action="store_true", help="use only what --lock, an earlier run or `fetch --with` has cached")
    options.add_budget_and_shard(parser)
    add("--dry-run", action="store_true", help="show the plan; download and write nothing")
    add_format(parser)


def run(arguments: argparse.Namespace) -> int:
    ctx = api.load()
    plan = plan_extension(
        ctx,
        arguments.name,
        arguments.torch,
        source=arguments.source,
        options=parse_assignments(arguments.set),
        arch=arguments.arch,
        target=arguments.target,
        cuda_home=arguments.cuda_home,
        jobs=arguments.jobs,
        out=arguments.out,
    )
    if arguments.dry_run:
        if arguments.format == "json":
            console.print_json({"schema": 1, **plan.described()})
        else:
            console.print_text(report.as_text(plan.described()))
        return 0
    if arguments.lock:
        return _lock(ctx, plan, arguments)
    made = carry_out(
        ctx,
        plan,
        offline=arguments.offline,
        locked=arguments.locked,
        time_budget=arguments.time_budget,
        shard=arguments.shard,
    )
    if arguments.format == "json":
        described = {"path": made.wheel, "sha256": files.sha256(made.wheel), "options": made.options} if made else {}
        console.print_json({"schema": 1, **described})
    elif made:
        console.print_text(str(made.wheel))
    return 0


def _lock(ctx: api.Context, plan: ExtensionPlan, arguments: argparse.Namespace) -> int:
    if arguments.offline:
        raise UsageError("--lock needs the network", "Leave --offline out, or give --locked in place of --lock.")
    entry = lock_extension(ctx, plan)
    if arguments.format == "json":
        console.print_json({"schema": lockfile.SCHEMA, "lock": entry})
    else:
        console.print_text(str(ctx.folder / lockfile.FILE_NAME))
    return 0
