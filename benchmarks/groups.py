"""Give every unity group of a configured tree to the compiler's front end, which takes a fraction of a build's time.

A refused group falls back if the file at fault passes alone, since a build then takes that file out and goes on.
"""

import argparse
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks import configured
from torchkiln.core import console, process
from torchkiln.toolchain import failures
from torchkiln.unity import commands, refusals, units

PASSES, FALLS_BACK, FAILS = "passes", "falls back", "fails alone too"


def check(unit: commands.Command, tree: Path, launcher: list[Path], env: dict[str, str]) -> dict:
    def complaint(file: Path) -> str:
        words = [*launcher, *unit.words_for(file, Path(os.devnull)), "-fsyntax-only", "-fdiagnostics-color=never"]
        done = process.run(words, cwd=Path(unit.directory), env=env, check=False)
        return done.stderr if done.returncode else ""

    members = refusals._members(unit, tree)
    row = {"group": unit.source.name, "files": len(members), "result": PASSES, "why": ""}
    if said := complaint(unit.source):
        suspect = next(iter(refusals.suspects(said, members) or members))
        alone = complaint(tree / suspect)
        why = failures.first_error(alone or said).partition("\n")[0].partition("error: ")[2]
        row |= {"result": FAILS if alone else FALLS_BACK, "why": f"{suspect}: {why}"}
    console.info(f"{row['group']} {row['result']} {row['why']}")
    return row


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(prog="nox -s bench -- groups", description=__doc__)
    configured.add_arguments(parser)
    arguments = parser.parse_args(argv)
    with configured.build(*configured.plan("linux-cpu", arguments), arguments.build_dir) as build:
        groups = [one for one in build.commands.values() if units.sources_of(one.source) != [one.source]]
        build.generate(groups)
        launcher = build.launcher()
        with ThreadPoolExecutor(build.jobs) as pool:
            rows = list(pool.map(lambda unit: check(unit, build.workspace.source, launcher, build.env), groups))
    counts = {result: sum(row["result"] == result for row in rows) for result in (PASSES, FALLS_BACK, FAILS)}
    if arguments.format == "json":
        console.print_json({"groups": rows, "counts": counts})
    else:
        console.print_text(console.table(("result", "groups"), [(name, str(count)) for name, count in counts.items()]))
    return int(not rows or bool(counts[FAILS]))
