"""``torchkiln index``"""

import argparse
from pathlib import Path

from torchkiln import api
from torchkiln.cli import add_format
from torchkiln.core import console


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "folder",
        nargs="?",
        type=Path,
        default=Path("dist"),
        metavar="DIR",
        help="the folder that holds the wheels; default: dist",
    )
    parser.add_argument("--out", type=Path, metavar="DIR", help="where the index goes; default: index in that folder")
    parser.add_argument(
        "--variants",
        action="store_true",
        help="publish all builds in one index as wheel variants, a draft standard, for uv to choose by the GPU",
    )
    add_format(parser)


def run(arguments: argparse.Namespace) -> int:
    backends = api.index(api.load(), arguments.folder, out=arguments.out, variants=arguments.variants)
    if arguments.format == "json":
        console.print_json({"schema": 1, "indexes": {folder.name: folder for folder in backends}})
    else:
        console.print_text(console.table(("backend", "index"), [(b.name, b.resolve().as_uri()) for b in backends]))
    return 0
