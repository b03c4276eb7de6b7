"""Our wheel and a peer's, each in a fresh environment."""

import argparse
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from benchmarks import corpus
from torchkiln.cli import add_format
from torchkiln.formats import record
from torchkiln.verify import installation

OFFICIAL = "torch-2.6.0-cp311-cp311-manylinux1_x86_64.whl"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("wheel", nargs="?", type=Path, help="default: the last build of linux-cpu")
    parser.add_argument("--peer", type=Path, help=f"default: {OFFICIAL}")
    add_format(parser)


@contextmanager
def installed(arguments: argparse.Namespace) -> Iterator[list[installation.Installation]]:
    wheels = (arguments.wheel or record.last_built("linux-cpu")[0], arguments.peer or corpus.fetch(OFFICIAL))
    with ExitStack() as stack:
        yield [stack.enter_context(installation.of_wheel(wheel, None, ["numpy"])) for wheel in wheels]
