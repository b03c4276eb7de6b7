import pytest
import torch


@pytest.mark.parametrize(("end", "total"), [(0, 0), (4, 10), (100, 5050)])
def test_sum(end, total):
    assert torch.call("sum_up_to", end) == total


def test_an_unknown_operator_is_refused():
    with pytest.raises(KeyError):
        torch.call("unknown", 1)
