"""``torchkiln probe``"""

import argparse
from collections.abc import Sequence
from contextlib import AbstractContextManager
from pathlib import Path

from torchkiln import config, console, record, units
from torchkiln.audit import policy as policies
from torchkiln.audit.model import Policy
from torchkiln.cli import add_format
from torchkiln.errors import unknown
from torchkiln.report import document
from torchkiln.report import probes as report
from torchkiln.verify import installation, probes
from torchkiln.verify.installation import Installation

TIMEOUT = 600.0


def add_subject_options(parser: argparse.ArgumentParser) -> None:
    """What to examine; ``test`` takes these too."""
    add = parser.add_argument
    add("artifact", nargs="?", type=Path, metavar="ARTIFACT", help="a wheel; default: what was last built")
    add("--python", metavar="EXE", help="use the torch that this has; with a wheel, install it for this")
    add("--target", help="the target that the build is of")
    add("--require-device", type=str.lower, choices=("cuda", "mps", "none"), help="fail without this device")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_subject_options(parser)
    add = parser.add_argument
    add("--only", action="append", default=[], metavar="LIST", help=f"of {', '.join(probes.PROBES)}")
    add("--timeout", type=units.parse_duration, default=TIMEOUT, metavar="10m", help="for each probe")
    add_format(parser, "markdown", "html")


def wheels_of(arguments: argparse.Namespace, target: config.Target | None) -> list[Path | None]:
    """None stands for the torch that ``--python`` has."""
    if arguments.artifact or arguments.python is not None:
        return [arguments.artifact]
    return [*record.last_built(target.name if target else None)]


def opened(wheel: Path | None, python: str | None, extras: Sequence[str]) -> AbstractContextManager[Installation]:
    return installation.of_wheel(wheel, python, extras) if wheel else installation.of_interpreter(python or "")


def policy_for(installed: Installation, target: config.Target | None) -> Policy:
    if installed.built and (target is None or target.name == installed.built.target):
        return policies.of_record(installed.built, None)
    return policies.of_target(target) if target else Policy()


def run(arguments: argparse.Namespace) -> int:
    target = config.load().target(arguments.target) if arguments.target is not None else None
    names = [name.strip().lower() for listed in arguments.only for name in listed.split(",")]
    for name in set(names) - probes.PROBES.keys():
        raise unknown("probe", name, probes.PROBES)
    reports = []
    for wheel in wheels_of(arguments, target):
        with opened(wheel, arguments.python, probes.REQUIREMENTS) as installed:
            device = arguments.require_device or "none"
            reports.append(probes.run(installed, policy_for(installed, target), device, names, arguments.timeout))
    passed = all(one.passed for one in reports)
    if arguments.format == "json":
        console.print_json({"schema": 1, "passed": passed, "subjects": reports})
    else:
        print(document.render(report.blocks(reports), arguments.format, report.TITLE))
    return int(not passed)
