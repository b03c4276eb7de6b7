"""``torchkiln batches``"""

import argparse
from pathlib import Path

from torchkiln import console
from torchkiln.build.batching import cost, pack, refusals
from torchkiln.build.batching import layout as layouts
from torchkiln.build.batching.script import facts_cache
from torchkiln.cli import add_format
from torchkiln.errors import UsageError
from torchkiln.source.origin import release_of


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("build_dir", type=Path, metavar="BUILD_DIR", help="a configured build's folder")
    parser.add_argument("--afresh", action="store_true", help="drop the batches that exist; needs --no-batch")
    parser.add_argument("--times", action="store_true", help="also store how long a cold build's compiles took")
    parser.add_argument("--out", type=Path, metavar="FILE", help="default: batches/RELEASE.json")
    add_format(parser)


def run(arguments: argparse.Namespace) -> int:
    root = arguments.build_dir.resolve()
    root = root.parent if (root / "build.ninja").is_file() else root
    if not (root / "src").is_dir():
        raise UsageError(
            f"{root} is not a build's folder",
            "Give the one that `torchkiln build TARGET --stop-after configure` names.",
        )
    release = release_of(root / "src")
    out = arguments.out or layouts.local_path(release)
    existing = out if out.is_file() else layouts.find(release)
    before = layouts.load(existing) if existing else layouts.Layout()
    if arguments.afresh:
        before = layouts.Layout(excluded=before.excluded)
    if arguments.times:
        if not (took := cost.measured(root / "build")):
            raise UsageError(
                f"no compile in {root} took long enough to record", "Build there with an empty cache first."
            )
        before.seconds |= took
    refused = refusals.load(root)
    before.excluded |= refused
    after = pack.extend(before, root / "src", [root / "build"], facts_cache(release))
    layouts.save(after, out)
    if arguments.format == "json":
        console.print_json(after)
        return 0
    if fresh := [*refused.items(), *(row for row in after.clashes.items() if row[0] not in before.clashes)]:
        console.print_text(console.table(("source", "clash"), fresh))
    count = sum(len(batch.sources) for batch in after.batches)
    console.print_text(f"{out}: {count} sources in {len(after.batches)} batches, {len(after.clashes)} clashes")
    return 0
