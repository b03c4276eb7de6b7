"""``torchkiln install``"""

import argparse
from pathlib import Path

from torchkiln import api
from torchkiln.cli import add_format
from torchkiln.core import console, process
from torchkiln.errors import UsageError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "wheels",
        nargs="*",
        type=Path,
        metavar="WHEEL",
        help="a wheel or a folder of them; default: the last build, with its extensions",
    )
    add("--into", type=Path, required=True, metavar="ENV", help="a venv, a conda environment or a Python")
    add("--unpin", action="store_true", help="install nothing, and let installers replace the wheels again")
    add_format(parser)


def run(arguments: argparse.Namespace) -> int:
    if arguments.unpin and arguments.wheels:
        raise UsageError("--unpin takes out all pins, and installs nothing", "Name no wheel with it.")
    ctx = api.load()
    done = (
        api.unpin(ctx, arguments.into) if arguments.unpin else api.install(ctx, arguments.wheels, into=arguments.into)
    )
    undo = ["torchkiln", "install", "--unpin", "--into", str(done.environment)]
    if arguments.format == "json":
        stated = {"environment": done.environment, "wheels": done.wheels, "written": done.written}
        console.print_json({"schema": 1, **stated, "undo": [] if arguments.unpin else undo})
        return 0
    lines = [f"Installed {wheel.name} in {done.environment}" for wheel in done.wheels]
    lines += [f"  {path} {what}" for path, what in done.written.items()]
    if done.wheels:
        lines.append(f"Installers will keep these wheels. To undo that, run: {process.quote(undo)}")
    console.print_text("\n".join(lines) or f"Nothing is pinned in {done.environment}")
    return 0
