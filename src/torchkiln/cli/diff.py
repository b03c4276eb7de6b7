"""``torchkiln diff``"""

import argparse
from pathlib import Path

from torchkiln import console
from torchkiln.audit import changes, subject
from torchkiln.audit.model import Policy
from torchkiln.cli import add_format
from torchkiln.inspect import artifact
from torchkiln.report import diff as report
from torchkiln.report import document


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("old", type=Path, metavar="OLD")
    parser.add_argument("new", type=Path, metavar="NEW")
    add_format(parser, "markdown", "html")


def run(arguments: argparse.Namespace) -> int:
    old, new = (subject.examine(artifact.read(path), Policy()) for path in (arguments.old, arguments.new))
    found = changes.between(old, new)
    if arguments.format == "json":
        console.print_json(found)
    else:
        print(document.render(report.blocks(found), arguments.format, report.TITLE))
    return 0
