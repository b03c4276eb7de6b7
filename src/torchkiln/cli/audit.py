"""``torchkiln audit``"""

import argparse
from pathlib import Path

from torchkiln import api
from torchkiln.cli import add_format
from torchkiln.core import console
from torchkiln.errors import KilnError
from torchkiln.report import audit as report
from torchkiln.report import document


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "artifacts",
        nargs="*",
        type=Path,
        metavar="ARTIFACT",
        help="a wheel, package, archive or environment; default: the last build, or else the active environment",
    )
    add("--target", help="judge against this target, or against the build.json of a build of it")
    add(
        "--expect",
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="such as USE_MKLDNN=ON, cupti=shared or arch=9.0; may repeat",
    )
    add("--gpu", action="append", default=[], metavar="NAME", help="a GPU that must be served, or native; may repeat")
    add("--strict", action="store_true", help="fail on warnings too")
    add_format(parser, "markdown", "html")


def run(arguments: argparse.Namespace) -> int:
    done = api.audit(
        api.load(),
        arguments.artifacts,
        target=arguments.target,
        expect=arguments.expect,
        gpus=arguments.gpu,
        strict=arguments.strict,
    )
    if arguments.format == "json":
        console.print_json(report.as_json(done.outcomes, done.strict))
    else:
        print(document.render(report.blocks(done.outcomes, done.strict), arguments.format, report.TITLE))
    for _, result in done.outcomes:
        if isinstance(result, KilnError):
            console.error(result.message, result.remedy)
    return done.status
