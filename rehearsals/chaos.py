"""Disturb builds of the miniature at random, and check that the same command then gives the right wheel.

Round K uses the seed N + K, so ``--seed S --rounds 1`` repeats the round that was printed with seed S.
"""

import argparse
import random
import sys
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from rehearsals import chaos_faults as faults
from rehearsals.chaos_arena import STARTS, Arena, Broken
from torchkiln import api
from torchkiln.core import files


def play(arena: Arena, seed: int, kinds: Sequence[str]) -> tuple[str, str]:
    """The outcome of one round, and what was done in it."""
    dice = random.Random(seed)
    kind = dice.choices(kinds, [faults.KINDS[kind].weight for kind in kinds])[0]
    arena.reset(dice.choices(STARTS, faults.KINDS[kind].starts)[0])
    try:
        faults.KINDS[kind].cause(arena, dice)
        outcome = arena.recover()
    except Broken as problem:
        (report := arena.folder / f"seed-{seed}.log").write_text(arena.transcript, encoding="utf-8")
        return "WRONG", f"{'; '.join(arena.events)}: {problem} (see {report})"
    finally:
        arena.undo_damage()
    return outcome, "; ".join(arena.events)


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="nox -s chaos --", description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--rounds", type=int, default=20)
    parser.add_argument("--kind", action="append", choices=faults.KINDS, help="only such faults; may repeat")
    parser.add_argument("--folder", type=Path, help="for the builds and their own cache; default: chaos in the cache")
    arguments = parser.parse_args(argv)
    if sys.platform != "linux" or arguments.rounds < 1:
        parser.error("chaos runs on Linux, for one round or more")
    folder = (arguments.folder or api.load().cache_dir / "chaos").resolve()
    if folder.is_dir() and any(folder.iterdir()) and not (folder / "chaos.lock").exists():
        parser.error(f"{folder} holds other files, which chaos would delete")
    kinds = arguments.kind or [*faults.KINDS]
    if "full-disk" in kinds and not faults.can_mount():
        print("This machine allows no private mounts, so the size limit stands in for the full disk.")
        kinds = ["size-limit" if kind == "full-disk" else kind for kind in kinds]
    if "site-variable" in kinds and not Path("/usr/bin/g++").is_file():
        parser.error("site-variable needs /usr/bin/g++; install it, or choose other faults with --kind")
    outcomes: Counter[str] = Counter()
    with files.locked(folder / "chaos.lock", str(folder)):
        arena = Arena(folder)
        for seed in range(arguments.seed, arguments.seed + arguments.rounds):
            outcome, story = play(arena, seed, kinds)
            outcomes[outcome] += 1
            print(f"{outcome:<10}seed {seed}: {story}", flush=True)
    print(f"{arguments.rounds} rounds: {', '.join(f'{count} {name}' for name, count in sorted(outcomes.items()))}")
    return int("WRONG" in outcomes)
