"""Hold each release's facts against its official wheels: ``nox -s official -- [RELEASE ...]``

The wheels of all four platforms are downloaded into the cache, which takes about 1.2 GB for each release.
"""

import argparse
from collections.abc import Callable, Iterator
from functools import partial

from rehearsals.oracle import binaries, extensions, facts, index, pins
from torchkiln import api
from torchkiln.core import console, temporary
from torchkiln.errors import KilnError
from torchkiln.model import releases as known_releases
from torchkiln.wheel.archive import unpacked

Check = Callable[[], Iterator[str]]
"""It yields what is wrong."""

TARGETS = ("linux-cuda", "linux-aarch64-cuda", "osx-mps", "win-cuda")
PARTS = ("pins", "extensions", "wheels")


def _of_wheel(plan: api.Plan) -> Iterator[tuple[str, Check]]:
    platform = plan.target.platform
    path = index.wheel_of("torch", plan.target.release, platform)
    with temporary.folder(api.load().cache_dir / "sources", "official") as folder, unpacked(path, near=folder) as wheel:
        yield f"the facts of {platform.name}", partial(facts.check, plan, wheel)
        yield f"repair for {platform.name}", partial(binaries.repair, plan, wheel)
        if platform.name == "linux-x86_64":
            yield "a CMake project", partial(binaries.consume, plan, wheel, folder)


def _checks(ctx: api.Context, release: str, arguments: argparse.Namespace) -> Iterator[tuple[str, Check]]:
    plans = [api.plan(ctx, target, api.Overrides(release=release)) for target in TARGETS]
    if "pins" in arguments.only:
        yield "the Pythons", partial(facts.check_pythons, plans[0])
        yield "the list of wheels", partial(facts.check_list_of_wheels, plans[0])
        yield "the pins of every plan", partial(pins.check, ctx, release, every_channel=arguments.all_conda)
    if "extensions" in arguments.only:
        yield "the extensions", partial(extensions.check, plans[0])
    if "wheels" in arguments.only:
        for plan in plans:
            yield from _of_wheel(plan)


def _faults(check: Check) -> list[str]:
    try:
        return list(dict.fromkeys(check()))
    except KilnError as problem:
        return [problem.message]


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(prog="nox -s official --", description=__doc__)
    parser.add_argument("releases", nargs="*", metavar="RELEASE", help="default: the newest of each series")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS, help="default: all")
    parser.add_argument(
        "--all-conda",
        action="store_true",
        help="solve conda's packages for every platform and toolkit, and not only for x86-64 Linux and the default",
    )
    arguments = parser.parse_args(argv)
    releases = [*map(known_releases.resolve, arguments.releases)] or known_releases.newest_of_each_series()
    wrong = 0
    with temporary.folder(api.load().cache_dir / "sources", "no-project") as empty:
        ctx = api.load(empty)
        for release in releases:
            for name, check in _checks(ctx, release, arguments):
                found = _faults(check)
                wrong += bool(found)
                console.print_text("\n    ".join([f"{'WRONG' if found else 'ok   '} {release}: {name}", *found]))
    if "pins" in arguments.only and not arguments.all_conda:
        console.info("conda's packages for other platforms and toolkits were not solved; --all-conda does that")
    return int(wrong > 0)
