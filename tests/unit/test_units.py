"""Durations, shards and the machine's limits."""

import string

import pytest
from hypothesis import given
from hypothesis import strategies as st

from torchkiln.api import UsageError
from torchkiln.core import resources, shards, units
from torchkiln.model import cpus


@given(st.integers(1, 10**6))
def test_durations_survive_being_written(seconds):
    assert abs(units.parse_duration(units.format_duration(seconds)) - seconds) < (60 if seconds >= 3600 else 1)


@given(st.text(string.digits + "hms./ -", max_size=8))
def test_durations_and_shards_are_sensible_or_refused(text):
    for parse, sensible in ((units.parse_duration, lambda s: s > 0), (units.parse_shard, lambda s: 1 <= s[0] <= s[1])):
        try:
            assert sensible(parse(text))
        except UsageError as problem:
            assert problem.remedy


@given(st.dictionaries(st.text(max_size=3), st.integers(0, 100), min_size=1), st.integers(1, 9))
def test_shards_cover_everything_once_and_are_balanced(weights, total):
    slices = shards.split(weights, total)
    loads = [sum(weights[name] for name in names) for names in slices]
    assert sorted(name for names in slices for name in names) == sorted(weights)
    assert max(loads) - min(loads) <= max(weights.values())
    assert slices == shards.split(dict(reversed(weights.items())), total)


@pytest.mark.parametrize(
    ("membership", "limits"),
    [
        ("0::/job/step", {"job/memory.max": "1000000", "job/step/memory.max": "max", "job/cpu.max": "50000 100000"}),
        (
            "4:memory:/job\n3:cpu:/",
            {"memory/job/memory.limit_in_bytes": "1000000", "cpu/cpu.cfs_quota_us": "9", "cpu/cpu.cfs_period_us": "9"},
        ),
    ],
)
def test_cgroup_limits_count(tmp_path, membership, limits):
    for name, text in {"own": membership, **limits}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert resources.memory_bytes(tmp_path, tmp_path / "own") == 1000000
    assert resources.cores(tmp_path, tmp_path / "own") == 1


@pytest.mark.parametrize(
    ("label", "level"),
    [
        ("cpu.x86.64.v3", "x86-64-v3"),
        ("acme.x86.64.v2.quick", "x86-64-v2"),
        ("x86.64.v4.acme", "x86-64-v4"),
        ("cu126.armv8.2.a", "armv8.2-a"),
    ],
)
def test_a_processor_level_is_read_back_from_a_version(label, level):
    assert cpus.in_version(f"2.14.1+{label}").name == level
