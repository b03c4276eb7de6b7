"""``torchkiln cache``"""

import argparse
import time
from collections.abc import Sequence

from torchkiln import api
from torchkiln.cli import add_command, add_format
from torchkiln.core import console, units


def add_arguments(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(dest="action", metavar="ACTION", required=True)
    add_format(add_command(actions, "list", "show each part's size and last use", "cache list"))
    clean = add_command(actions, "clean", "remove what no running command uses", "cache clean --older-than 30d")
    clean.add_argument(
        "--older-than",
        type=units.parse_duration,
        default=0,
        metavar="30d",
        help="only what has not been used for this long",
    )
    clean.add_argument("--dry-run", action="store_true", help="show what would be removed")
    add_format(clean)


def run(arguments: argparse.Namespace) -> int:
    ctx = api.load()
    if arguments.action == "list":
        entries = api.list_cache(ctx)
        summary = f"{_size(entries)} in {ctx.cache_dir}"
    else:
        entries = api.clean_cache(ctx, older_than=arguments.older_than, dry_run=arguments.dry_run)
        verb = "Would remove" if arguments.dry_run else "Removed"
        summary = f"{verb} {_size([entry for entry in entries if not entry.kept])} from {ctx.cache_dir}"
    if arguments.format == "json":
        console.print_json({"schema": 1, "cache": ctx.cache_dir, "entries": entries})
    else:
        console.print_text(f"{_table(entries)}\n{summary}" if entries else summary)
    return 0


def _size(entries: Sequence[api.CacheEntry]) -> str:
    return units.format_size(sum(entry.bytes for entry in entries))


def _table(entries: Sequence[api.CacheEntry]) -> str:
    """Downloads are many and small, so they share a row."""
    groups: dict[tuple[str, str, str], list[api.CacheEntry]] = {}
    for entry in entries:
        name = "" if entry.part in ("downloads", entry.path.name) else entry.path.name
        groups.setdefault((entry.part, name, f"kept: {entry.kept}" if entry.kept else ""), []).append(entry)
    rows = [
        (part, name, _size(group), time.strftime("%Y-%m-%d", time.localtime(max(e.last_used for e in group))), note)
        for (part, name, note), group in groups.items()
    ]
    return console.table(("part", "name", "size", "last used", ""), rows)
