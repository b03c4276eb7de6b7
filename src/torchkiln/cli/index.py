"""``torchkiln index``"""

import argparse
from pathlib import Path

from torchkiln import console
from torchkiln.cli import add_format, check_folder
from torchkiln.errors import UsageError
from torchkiln.package import index


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", nargs="?", type=Path, default=Path("dist"), metavar="DIR", help="default: dist")
    parser.add_argument("--out", type=Path, metavar="DIR", help="default: DIR/index")
    add_format(parser)


def run(arguments: argparse.Namespace) -> int:
    found = sorted([*arguments.folder.glob("*.whl"), *arguments.folder.glob("*/*.whl")])
    if not found:
        raise UsageError(f"{arguments.folder} and its subfolders hold no wheel", "Build one, or name another folder.")
    backends = index.write(found, check_folder(arguments.out or arguments.folder / "index"))
    if arguments.format == "json":
        console.print_json({"schema": 1, "indexes": {folder.name: folder for folder in backends}})
    else:
        console.print_text(console.table(("backend", "index"), [(b.name, b.resolve().as_uri()) for b in backends]))
    return 0
