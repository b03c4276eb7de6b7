"""The small ones of the published packages whose contents are known. ``nox -s corpus`` tries them all."""

import pytest

from benchmarks import corpus


@pytest.mark.network
@pytest.mark.parametrize("row", [r for r in corpus.rows() if r["bytes"] < corpus.SMALL_BYTES], ids=lambda r: r["file"])
@pytest.mark.slow
def test_known_answers(row):
    assert corpus.check(row) == []
