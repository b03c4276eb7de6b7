"""The command line. Each command is a module with ``add_arguments(parser)`` and ``run(arguments) -> int``."""

import argparse
import gc
import importlib
import io
import os
import shlex
import sys
import traceback
from collections.abc import Sequence
from typing import Any, NamedTuple, NoReturn

from torchkiln import __version__
from torchkiln.cli import signals
from torchkiln.core import console, secrets
from torchkiln.errors import KilnError, of_system


class Command(NamedTuple):
    summary: str
    example: str
    """The words after the command's name."""


COMMANDS = {
    "fix": Command("say what mends an environment, or mend it", ".venv --gpu native --apply"),
    "install": Command("install built wheels in an environment, and pin them", "--into .venv"),
    "targets": Command("list the targets", "--format json"),
    "releases": Command("list the PyTorch releases and what each needs", "--format json"),
    "doctor": Command("say what a build needs and this machine lacks", "linux-cuda --arch 8.6"),
    "build": Command("build a target's wheel", "linux-cuda --release 2.14 --arch 6.1 --with torchvision"),
    "lock": Command("pin a build's source and packages in torchkiln.lock", "linux-cpu --python 3.12"),
    "fetch": Command("fill the cache for a machine that has no network", "linux-cpu --locked --suite smoke"),
    "cache": Command("list or clean the cache", "clean --older-than 30d"),
    "extension": Command(
        "build flash-attn, torchvision or any extension for a torch", "flash-attn --torch .venv --arch native"
    ),
    "audit": Command("check wheels, conda packages, libtorch archives or environments", ".venv --gpu native"),
    "diff": Command("say what changed between two artifacts", "old/torch-*.whl new/torch-*.whl"),
    "probe": Command("use a wheel as its consumers would", "torch-*.whl --require-device cuda"),
    "test": Command("run upstream's tests against a wheel", "torch-*.whl --suite core --shard 1/4"),
    "package": Command("turn wheels into conda packages, a module or a libtorch archive", "torch-*.whl --as conda"),
    "index": Command("write a static package index over built wheels", "dist --out public"),
    "patches": Command("check or refresh the patch series", "check linux-cpu --release 2.14"),
    "batches": Command("prove which sources may be compiled together", "BUILD_DIR --only 'aten/*'"),
    "matrix": Command("print the CI matrix", "linux-cuda --stage compile"),
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        super().error(console.printable(message))


def parser_for(chosen: str | None) -> argparse.ArgumentParser:
    """Return the parser with the arguments of one command. Only that is imported, which keeps start-up short."""
    parser = _Parser(
        prog="torchkiln",
        description="Build PyTorch from source and check it.",
        epilog="`torchkiln COMMAND --help` explains a command.",
    )
    parser.add_argument("--version", action="version", version=f"torchkiln {__version__}")
    commands = parser.add_subparsers(dest="command", title="commands", metavar="COMMAND", required=True)
    for name, (summary, example) in COMMANDS.items():
        command = add_command(commands, name, summary, f"{name} {example}")
        if name == chosen:
            module = importlib.import_module(f"torchkiln.cli.{name}")
            module.add_arguments(command)
            command.set_defaults(run=module.run)
    return parser


def add_command(
    commands: "argparse._SubParsersAction[Any]", name: str, summary: str, example: str
) -> argparse.ArgumentParser:
    """Add a command, or its second word, such as the ``clean`` of ``cache clean``."""
    added: argparse.ArgumentParser = commands.add_parser(
        name,
        help=summary,
        description=summary,
        epilog=f"example:\n  torchkiln {example}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    return added


def add_format(parser: argparse.ArgumentParser, *extra: str, default: str = "text") -> None:
    choices = ("text", "json", *extra)
    parser.add_argument(
        "--format", type=str.lower, choices=choices, default=default, help=f"of the result; default: {default}"
    )


def positive(text: str) -> int:
    if not (text.isascii() and text.isdigit() and len(text) < 5 and int(text) > 0):
        raise argparse.ArgumentTypeError(f"{text!r} is not a number from 1 to 9999")
    return int(text)


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    secrets.learn(*words)
    gc.set_threshold(100_000)  # An audit keeps millions of names, and would spend an eighth of its time scanning them.
    try:
        with signals.handled():
            return _run(words)
    except KeyboardInterrupt:
        return signals.report()


def _run(words: list[str]) -> int:
    try:
        if not words:
            parser_for(None).print_help()
            return 0
        arguments = parser_for(words[0]).parse_args(words)
        status: int = arguments.run(arguments)
        sys.stdout.flush()
        return status
    except KilnError as problem:
        console.error(problem.message, _remedy(problem, words))
        return problem.exit_code
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except OSError as problem:
        failure = of_system(problem)
        console.error(failure.message, failure.remedy)
        return failure.exit_code
    except Exception:
        console.info(traceback.format_exc().rstrip())  # Python's own report of a bug would not be scrubbed.
        return 1


def _remedy(problem: KilnError, words: list[str]) -> str | None:
    if not problem.other_options:
        return problem.remedy
    command, given = ["torchkiln"], iter(words)
    for word in given:
        if word in problem.other_options:
            next(given, None)
        elif word.partition("=")[0] not in problem.other_options:
            command.append(secrets.scrub(word))
    for option, value in problem.other_options.items():
        if value is not None:
            command += [option, value]
    return f"{problem.remedy} The command for that is:\n  {shlex.join(command)}"
