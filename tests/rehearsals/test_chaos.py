import pytest
from filelock import FileLock

from rehearsals import chaos
from rehearsals import chaos_arena as arena
from rehearsals import chaos_faults as faults
from torchkiln import api

pytestmark = pytest.mark.linux


@pytest.fixture(scope="module")
def ready():
    folder = api.load().cache_dir / "chaos"
    with FileLock(folder / "chaos.lock"):
        yield arena.Arena(folder)


@pytest.mark.slow
def test_a_few_seeded_rounds_and_one_that_must_fail(ready, monkeypatch):
    for seed, kind in enumerate(("signal", "power-cut", "damage")):
        outcome, story = chaos.play(ready, seed, [kind])
        assert outcome in ("right", "remedied"), story

    assert chaos.play(ready, seed, [kind]) == (outcome, story)

    def lose_the_wheel(played, _):
        next(played.out.glob("*.whl")).unlink()
        played.check_disturbed(1)

    monkeypatch.setitem(faults.KINDS, "loss", faults.Kind(lose_the_wheel, 1))
    outcome, story = chaos.play(ready, 0, ["loss"])
    assert (outcome, "the last good wheel is lost" in story) == ("WRONG", True)
