"""``torchkiln fix``"""

import argparse
from pathlib import Path

from torchkiln import api
from torchkiln.cli import add_format
from torchkiln.core import console
from torchkiln.report import document
from torchkiln.report import steps as report


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "environment",
        nargs="?",
        type=Path,
        metavar="ENV",
        help="a venv, a conda environment or a Python; default: the active one",
    )
    add(
        "--gpu",
        action="append",
        default=[],
        metavar="NAME",
        help="a GPU that it must run on; may repeat; default: those of this machine",
    )
    add("--apply", action="store_true", help="carry the steps out, and put the earlier packages back if they fail")
    add_format(parser, "markdown", "html")


def run(arguments: argparse.Namespace) -> int:
    done = api.fix(api.load(), arguments.environment, gpus=arguments.gpu, apply=arguments.apply)
    if arguments.format == "json":
        faults = [report.stated(fault) for fault in done.faults]
        stated = {"environment": done.environment, "gpus": done.gpus, "passed": done.passed, "faults": faults}
        console.print_json({"schema": 1, **stated, "steps": done.steps, "left": done.left})
    else:
        blocks = report.of_fix(done.environment, done.gpus, done.faults, done.steps, done.left)
        print(document.render(blocks, arguments.format, report.TITLE))
    return int(not done.passed)
