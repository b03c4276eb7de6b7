"""``torchkiln doctor``"""

import argparse

from torchkiln import config, console
from torchkiln.build import diagnosis
from torchkiln.cli import add_format, build
from torchkiln.errors import KilnError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("target", nargs="?", metavar="TARGET", help="default: those that this machine can build")
    build.add_target_options(parser)
    add_format(parser)


def run(arguments: argparse.Namespace) -> int:
    settings = config.load()
    host = settings.host()
    here = [
        name
        for name, target in settings.targets.items()
        if host and host.name in (target.platform.name, *target.platform.cross_from)
    ]
    names = here if arguments.target is None else [settings.target(arguments.target).name]
    if not names:
        raise KilnError("no target is built on this kind of machine", "`torchkiln targets` lists their platforms.")
    found = {name: diagnosis.examine(build.target_request(settings, name, arguments)) for name in names}
    ready = {name: all(need.status != "missing" for need in needs) for name, needs in found.items()}
    if arguments.format == "json":
        rows = [{"target": name, "ready": ready[name], "needs": needs} for name, needs in found.items()]
        console.print_json({"schema": 1, "targets": rows})
    else:
        console.print_text("\n\n".join(_as_text(name, needs, ready[name]) for name, needs in found.items()))
    return int(not all(ready.values()))


def _as_text(target: str, needs: list[diagnosis.Need], ready: bool) -> str:
    table = console.table(("need", "status", ""), [(n.name, n.status, n.detail) for n in needs], "  ")
    remedies = [f"  remedy for {need.name}: {need.remedy}" for need in needs if need.remedy]
    return "\n".join([f"{target}: {'ready to build' if ready else 'NOT READY'}", table, *remedies])
