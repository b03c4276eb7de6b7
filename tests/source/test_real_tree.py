"""PyTorch 2.6.0 itself, from the mirror."""

import json

import pytest

pytestmark = pytest.mark.linux


def test_the_series_applies_for_every_target(kiln):
    printed = kiln("patches", "check", "--source=mirror", "--format=json")
    assert {verdict["status"] for verdict in json.loads(printed.out)["patches"]} == {"applies"}
    assert "warning" not in printed.err
