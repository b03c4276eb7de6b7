"""Our torch and a peer's: wheels, each in a fresh environment, or interpreters that have one installed."""

import argparse
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path

from benchmarks import corpus
from torchkiln import api
from torchkiln.cli import add_format
from torchkiln.core.shell import Shell
from torchkiln.model import record
from torchkiln.verify import installation

OFFICIAL = "torch-2.6.0-cp311-cp311-manylinux1_x86_64.whl"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("wheel", nargs="?", type=Path, help="or an interpreter; default: the last build of linux-cpu")
    parser.add_argument("--peer", type=Path, help=f"a wheel or an interpreter; default: {OFFICIAL}")
    add_format(parser)


def _opened(path: Path) -> AbstractContextManager[installation.Installation]:
    ctx = api.load()
    if path.suffix.lower() == ".whl":
        return installation.of_wheel(ctx, path, None, ["numpy"])
    return installation.of_interpreter(ctx, str(path))


@contextmanager
def installed(arguments: argparse.Namespace) -> Iterator[list[installation.Installation]]:
    wheels = (
        arguments.wheel or record.last_built(Shell.here(), "linux-cpu")[0],
        arguments.peer or corpus.fetch(OFFICIAL),
    )
    with ExitStack() as stack:
        yield [stack.enter_context(_opened(wheel)) for wheel in wheels]
