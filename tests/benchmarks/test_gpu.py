import math

import pytest

from benchmarks import gpu


def test_the_worst_step_decides_and_not_the_last():
    assert gpu.largest_difference([2.0, 1.5, 0.5], [2.0, 1.0, 0.5]) == 0.5


@pytest.mark.parametrize("step", range(3))
def test_a_loss_that_is_no_number_never_agrees(step):
    ours = [math.nan if number == step else 1.0 for number in range(3)]
    assert gpu.largest_difference(ours, [1.0] * 3) == math.inf


def test_each_case_counts_with_its_own_fastest_round():
    first = {"torch": "2.6.0", "microseconds": {"add": 46.0, "sort": 910.0}}
    second = {"torch": "2.6.0", "microseconds": {"add": 48.0, "sort": 903.0}}
    assert gpu.fastest([first, second]) == {"torch": "2.6.0", "microseconds": {"add": 46.0, "sort": 903.0}}
