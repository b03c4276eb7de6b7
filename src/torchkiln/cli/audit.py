"""``torchkiln audit``"""

import argparse
from pathlib import Path

from msgspec.structs import replace

from torchkiln import auditing, config, console, record
from torchkiln.audit import policy as policies
from torchkiln.audit.model import Policy
from torchkiln.cli import add_format
from torchkiln.errors import KilnError
from torchkiln.report import audit as report
from torchkiln.report import document


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("artifacts", nargs="*", type=Path, metavar="ARTIFACT", help="default: what was last built")
    add("--target", help="judge against this target, or against the build.json of a build of it")
    add(
        "--expect",
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="a feature, cupti or arch; may repeat",
    )
    add("--gpu", action="append", default=[], metavar="NAME", help="a GPU that must be served; may repeat")
    add("--strict", action="store_true", help="fail on warnings too")
    add_format(parser, "markdown", "html")


def run(arguments: argparse.Namespace) -> int:
    settings = config.load()
    target = settings.target(arguments.target) if arguments.target is not None else None
    stated = policies.of_target(target) if target else Policy()

    def policy_for(built: record.BuildRecord | None) -> Policy:
        policy = stated
        # The record also knows what the command line changed in that target.
        if built and (target is None or target.name == built.target):
            policy = policies.of_record(built, settings.platforms.get(built.platform))
            policy = replace(policy, waivers=target.waivers) if target else policy
        return policies.with_expectations(policy, arguments.expect, arguments.gpu)

    policy_for(None)  # Bad options are refused before gigabytes are read.
    outcomes = auditing.audit(arguments.artifacts or record.last_built(target.name if target else None), policy_for)
    if arguments.format == "json":
        console.print_json(report.as_json(outcomes, arguments.strict))
    else:
        print(document.render(report.blocks(outcomes, arguments.strict), arguments.format, report.TITLE))
    for _, result in outcomes:
        if isinstance(result, KilnError):
            console.error(result.message, result.remedy)
    return auditing.status(outcomes, arguments.strict)
