"""``torchkiln patches``"""

import argparse
from pathlib import Path
from typing import get_args

from torchkiln import config, console, source
from torchkiln.build import workspace
from torchkiln.build.request import Profile
from torchkiln.cli import add_format
from torchkiln.source import upkeep


def add_arguments(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(dest="action", metavar="check|refresh", required=True)
    check = actions.add_parser("check", help="try the series on the source; change nothing", allow_abbrev=False)
    check.add_argument("targets", nargs="*", metavar="TARGET", help="default: all")
    refresh = actions.add_parser("refresh", help="turn a working copy's edits into patches", allow_abbrev=False)
    add = refresh.add_argument
    add("target", nargs="?", default="linux-cpu", metavar="TARGET", help="default: linux-cpu")
    add("--profile", type=str.lower, choices=get_args(Profile), default="release", help="of the build that was edited")
    add("--build-dir", type=Path, metavar="DIR", help="of the build that was edited")
    add("--name", help="put all edits into a new patch of this name")
    add("--file", action="append", default=[], metavar="PATH", help="a new or deleted file to take too; may repeat")
    for action in (check, refresh):
        action.add_argument("--source", default="auto", metavar="auto|submodule|mirror|PATH", help="default: auto")
        action.add_argument("--ref", help="the tag, branch or commit to check the submodule out at")
        add_format(action)


def run(arguments: argparse.Namespace) -> int:
    return (_check if arguments.action == "check" else _refresh)(config.load(), arguments)


def _check(settings: config.Config, arguments: argparse.Namespace) -> int:
    by_release: dict[str, list[config.Target]] = {}
    for target in map(settings.target, arguments.targets or settings.targets):
        by_release.setdefault(target.release, []).append(target)
    verdicts: list[upkeep.Verdict] = []
    for targets in by_release.values():
        origin = source.obtain(arguments.source, targets[0], arguments.ref)
        verdicts += upkeep.check(origin, targets)
        for remark in upkeep.remarks(origin.release):
            console.warn(remark)
    conflicts = [verdict for verdict in verdicts if verdict.status == "conflict"]
    if arguments.format == "json":
        console.print_json({"schema": 1, "passed": not conflicts, "patches": verdicts})
    else:
        rows = [(v.patch, v.status.replace("upstream", "already upstream"), " ".join(v.targets)) for v in verdicts]
        console.print_text(console.table(("patch", "result", "for"), rows) if rows else "No patch is selected.")
    for verdict in conflicts:
        console.error(verdict.detail, "Bring the patch up to date; docs/patches.md says how.")
    return int(bool(conflicts))


def _refresh(settings: config.Config, arguments: argparse.Namespace) -> int:
    target = settings.target(arguments.target)
    origin = source.obtain(arguments.source, target, arguments.ref)
    root = arguments.build_dir or workspace.default_root(target.name, arguments.profile, origin.key)
    copy = workspace.Workspace(root.expanduser().resolve()).source
    written = upkeep.refresh(origin, target, copy, arguments.file, arguments.name)
    if arguments.format == "json":
        console.print_json({"schema": 1, "written": written})
    else:
        console.print_text("\n".join(map(str, written)) or f"Nothing was edited in {copy}")
    return 0
