"""``torchkiln patches``"""

import argparse
from pathlib import Path
from typing import get_args

from torchkiln import api
from torchkiln.cli import add_command, add_format
from torchkiln.core import console
from torchkiln.plan import Profile


def add_arguments(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(dest="action", metavar="check|refresh", required=True)
    check = add_command(actions, "check", "try the series on the source; change nothing", "patches check linux-cpu")
    check.add_argument("targets", nargs="*", metavar="TARGET", help="whose patches to try; default: all")
    refresh = add_command(actions, "refresh", "turn a build's edited files into patches", "patches refresh --name fix")
    add = refresh.add_argument
    add(
        "target",
        nargs="?",
        default="linux-cpu",
        metavar="TARGET",
        help="of the build that was edited; default: linux-cpu",
    )
    add("--profile", type=str.lower, choices=get_args(Profile), default="release", help="of the build that was edited")
    add("--build-dir", type=Path, metavar="DIR", help="of the build that was edited")
    add("--name", help="put all edits into a new patch of this name")
    add("--file", action="append", default=[], metavar="PATH", help="a new or deleted file to take too; may repeat")
    for action in (check, refresh):
        action.add_argument(
            "--source", metavar="submodule|mirror|auto|PATH", help="where the tree comes from; default: submodule"
        )
        action.add_argument("--ref", help="the tag, branch or commit to check the submodule out at")
        action.add_argument(
            "--release", metavar="X.Y|X.Y.Z|latest", help="the PyTorch; default: that of the target or the source"
        )
        add_format(action)


def run(arguments: argparse.Namespace) -> int:
    return (_check if arguments.action == "check" else _refresh)(api.load(), arguments)


def _check(ctx: api.Context, arguments: argparse.Namespace) -> int:
    verdicts = api.check_patches(
        ctx, arguments.targets, source=arguments.source, ref=arguments.ref, release=arguments.release
    )
    conflicts = [verdict for verdict in verdicts if verdict.status == "conflict"]
    if arguments.format == "json":
        console.print_json({"schema": 1, "passed": not conflicts, "patches": verdicts})
    else:
        rows = [(v.patch, v.status.replace("upstream", "already upstream"), " ".join(v.targets)) for v in verdicts]
        console.print_text(console.table(("patch", "result", "for"), rows) if rows else "No patch is selected.")
    for verdict in conflicts:
        console.error(verdict.detail, verdict.remedy)
    return int(bool(conflicts))


def _refresh(ctx: api.Context, arguments: argparse.Namespace) -> int:
    written = api.refresh_patches(
        ctx,
        arguments.target,
        profile=arguments.profile,
        build_dir=arguments.build_dir,
        name=arguments.name,
        files=arguments.file,
        source=arguments.source,
        ref=arguments.ref,
        release=arguments.release,
    )
    if arguments.format == "json":
        console.print_json({"schema": 1, "written": written})
    else:
        console.print_text("\n".join(map(str, written)) or "Nothing was edited in the build's copy of the source")
    return 0
