"""``torchkiln batches``"""

import argparse
from pathlib import Path

from torchkiln import api
from torchkiln.cli import add_format
from torchkiln.core import console


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("build_dir", type=Path, metavar="BUILD_DIR", help="a configured build's folder")
    parser.add_argument(
        "--afresh", action="store_true", help="regroup all sources; BUILD_DIR must come from `build --no-batch`"
    )
    parser.add_argument("--times", action="store_true", help="also store how long a cold build's compiles took")
    parser.add_argument("--out", type=Path, metavar="FILE", help="default: batches/RELEASE.json")
    add_format(parser)


def run(arguments: argparse.Namespace) -> int:
    done = api.batches(
        api.load(), arguments.build_dir, afresh=arguments.afresh, times=arguments.times, out=arguments.out
    )
    if arguments.format == "json":
        console.print_json(done.layout)
        return 0
    if done.new_clashes:
        console.print_text(console.table(("source", "clash"), done.new_clashes.items()))
    groups, clashes = done.layout.batches, len(done.layout.clashes)
    count = sum(len(group.sources) for group in groups)
    console.print_text(f"{done.path}: {count} sources in {len(groups)} batches, {clashes} clashes")
    return 0
