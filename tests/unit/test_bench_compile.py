import os
import random

import pytest
from support.files import write

from benchmarks.compile import choose, interval, our_cost
from torchkiln.api import KilnError
from torchkiln.unity.commands import Command

# Half of the time is in files left alone. Batches would take from 1.5 to 6 times as long file by file.
WEIGHTS = {f"object{n}": 5.0 + n % 17 * 6 for n in range(120)}
GAINS = {name: 1.5 + n % 10 / 2 for n, name in enumerate(list(WEIGHTS)[::2])}


def speedup(gains, saved, seed):
    drawn = choose(WEIGHTS, saved, 8, random.Random(seed))
    ours = sum(WEIGHTS[name] * times for name, times in drawn.items())
    assert ours == pytest.approx(sum(WEIGHTS.values()))
    return sum(WEIGHTS[name] * gains.get(name, 1) * times for name, times in drawn.items()) / ours


@pytest.mark.parametrize("guess", [lambda name: WEIGHTS[name] * (GAINS[name] - 1), lambda name: 100])
def test_seeds_average_to_the_whole_trees_speedup_however_good_the_guesses(guess):
    whole = sum(weight * GAINS.get(name, 1) for name, weight in WEIGHTS.items()) / sum(WEIGHTS.values())
    results = [speedup(GAINS, {name: guess(name) for name in GAINS}, seed) for seed in range(300)]
    assert sum(results) / len(results) == pytest.approx(whole, rel=0.03)


def test_a_tree_without_batches_gains_nothing():
    assert speedup({}, {}, 0) == pytest.approx(1)


def test_the_interval_is_as_wide_as_the_batches_differ():
    def of(*gains):
        rows = [{"files": 9, "batched": 10, "file_by_file": 10 * gain, "stands_for": 3} for gain in gains]
        return interval(rows, random.Random(0))

    assert of(2, 2, 2, 2) == (2, 2)
    assert of(1, 1, 3, 3) == (1, 3)
    assert of(*[1, 3] * 32) == pytest.approx((1.8, 2.2), abs=0.03)


@pytest.mark.linux
def test_a_refused_batch_does_not_end_the_run_but_a_single_file_that_fails_does(tmp_path):
    def cost(text, name):
        write(tmp_path, {f"build/{name}": text, "build/compile_commands.json": "[]"})
        command = Command(str(tmp_path / "build"), f"g++ -o unit.o -c {name}", name, "unit.o")
        return our_cost(command, [], dict(os.environ))

    write(tmp_path, {"src/a.cpp": "static int n;\n", "src/b.cpp": "static int n;\n", "src/c.cpp": "static int m;\n"})
    assert cost('#include "../src/a.cpp"\n#include "../src/c.cpp"\n', "batch-x-1.cpp").peak_bytes > 0
    assert cost('#include "../src/a.cpp"\n#include "../src/b.cpp"\n', "batch-x-2.cpp") is None
    with pytest.raises(KilnError, match="was not declared"):
        cost("int n = missing;\n", "single.cpp")
