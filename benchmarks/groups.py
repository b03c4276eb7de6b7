"""Give every unproved unity group of a tree to the compiler's front end, which takes a fraction of a build's time.

A refused group falls back if the file at fault passes alone, since a build then takes that file out and goes on.
Such files are stored with the build, as a build stores them, so a second run checks the groups without them.
"""

import argparse
import shlex
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from msgspec.structs import replace

from benchmarks import configured
from torchkiln.core import console, process
from torchkiln.core.shell import Shell
from torchkiln.toolchain import failures
from torchkiln.unity import commands, refusals, units

PASSES, FALLS_BACK, FAILS = "passes", "falls back", "fails alone too"


def check(unit: commands.Command, tree: Path, launcher: list[Path], env: dict[str, str]) -> dict:
    shell = Shell.here()
    words = [*map(str, launcher), *unit.words(), "-fsyntax-only", "-fdiagnostics-color=never"]
    row = {"group": unit.source.name, "files": len(units.sources_of(unit.source)), "result": PASSES, "why": ""}
    done = process.run(shell, words, cwd=Path(unit.directory), env=env, check=False)
    if done.returncode:
        refused = refusals.at_fault(shell, replace(unit, command=shlex.join(words)), done.stderr, tree, env)
        why = "; ".join(f"{source}: {why}" for source, why in refused.items())
        row |= {"result": FALLS_BACK if refused else FAILS, "refused": refused}
        row["why"] = why or failures.first_error(done.stderr).partition("\n")[0]
    console.info(f"{row['group']} {row['result']} {row['why']}")
    return row


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(prog="nox -s bench -- groups", description=__doc__)
    configured.add_arguments(parser)
    parser.set_defaults(unproved_batches=True)
    arguments = parser.parse_args(argv)
    with configured.build(*configured.plan("linux-cpu", arguments), arguments) as build:
        groups = [one for one in build.commands.values() if units.sources_of(one.source) != [one.source]]
        build.generate(groups)
        launcher = build.launcher()
        with ThreadPoolExecutor(build.jobs) as pool:
            rows = list(pool.map(lambda unit: check(unit, build.workspace.source, launcher, build.env), groups))
        for row in rows:
            refusals.remember(build.workspace.root, row.get("refused", {}))
    counts = {result: sum(row["result"] == result for row in rows) for result in (PASSES, FALLS_BACK, FAILS)}
    if arguments.format == "json":
        console.print_json({"groups": rows, "counts": counts})
    else:
        console.print_text(console.table(("result", "groups"), [(name, str(count)) for name, count in counts.items()]))
    return int(not rows or bool(counts[FAILS]))
