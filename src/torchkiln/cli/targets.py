"""``torchkiln targets``"""

import argparse

from torchkiln import api
from torchkiln.cli import add_format
from torchkiln.core import console


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_format(parser)


def run(arguments: argparse.Namespace) -> int:
    targets = api.targets(api.load())
    if arguments.format == "json":
        console.print_json({"schema": 1, "targets": targets})
        return 0
    rows = [
        (t.name, t.platform.name, t.release, t.cuda or "-", " ".join(t.arch) or "-", t.cupti, t.description)
        for t in targets
    ]
    console.print_text(console.table(("target", "platform", "PyTorch", "CUDA", "architectures", "CUPTI", ""), rows))
    return 0
