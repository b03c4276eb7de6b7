from torchkiln.build.compiling import Progress
from torchkiln.core.units import format_duration


def test_cache_hits_at_the_start_do_not_shorten_the_time_left():
    progress = Progress({str(number): 1 for number in range(100)})
    for hit in range(60):
        progress.tick(str(hit))
    progress.line(5)
    for minute in range(1, 11):
        progress.tick(str(59 + minute))
        line = progress.line(5 + 60 * minute)
    assert line.startswith("70/100 objects, 70%")
    assert line.endswith(f"about {format_duration(30 * 60)} left")


def test_no_time_is_promised_before_anything_has_finished():
    assert "left" not in Progress({"a": 1, "b": 1}).line(30)
