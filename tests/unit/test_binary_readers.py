"""The readers of ELF, Mach-O, PE and fat binaries, on real files and on spoilt ones."""

import contextlib
import io

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import artifacts
from support.artifacts import mutated

from torchkiln.core.archives import Damaged
from torchkiln.devices.cuda import fatbin
from torchkiln.inspect.binaries import read_binary

pytestmark = pytest.mark.linux


@pytest.fixture(scope="module")
def samples(tmp_path_factory):
    folder = tmp_path_factory.mktemp("samples")
    return {
        "elf": artifacts.kernels(folder / "libtorch_cuda.so", "sm_80", "compute_80"),
        "macho": artifacts.dylib(folder / "libc10.dylib", "-rpath", "@loader_path"),
        "pe": artifacts.dll(folder / "c10.dll", artifacts.dll(folder / "other.dll")),
    }


EDITS = st.lists(st.tuples(st.integers(-2000, 1200), st.integers(0, 255)), min_size=1, max_size=20)


@pytest.mark.parametrize(
    ("kind", "read", "before", "after"),
    [
        ("elf", lambda binary: binary.soname, "libtorch_cuda.so", "libtorch_kiln.so"),
        ("macho", lambda binary: binary.rpath[0], "@loader_path", "/other/place"),
        ("pe", lambda binary: binary.needed[0], "other.dll", "third.dll"),
    ],
)
def test_an_edit_with_a_known_answer(samples, kind, read, before, after):
    data = samples[kind].read_bytes()
    assert read(read_binary(mutated(samples[kind], []))) == before
    assert read(read_binary(mutated(samples[kind], enumerate(after.encode(), data.index(before.encode()))))) == after
    cut = mutated(samples[kind], [])
    cut.write_bytes(data[: len(data) // 2])
    with pytest.raises(Damaged):
        read_binary(cut)


@pytest.mark.parametrize("kind", ["elf", "macho", "pe"])
@given(edits=EDITS)
def test_a_spoilt_binary_is_read_or_called_damaged(samples, kind, edits):
    with contextlib.suppress(Damaged):
        binary = read_binary(mutated(samples[kind], edits))
        assert binary is None or binary.format == kind


@given(padding=st.lists(st.integers(0, 5000), min_size=1, max_size=4), cut=st.integers(1, 500))
def test_fat_binaries_are_counted_whatever_lies_between(samples, padding, cut):
    data = samples["elf"].read_bytes()
    magic = b"\x50\xed\x55\xba"
    start = data.index(magic, data.index(magic) + 1)  # The first is nvlink's.
    one = data[start : start + 16 + int.from_bytes(data[start + 8 : start + 16], "little")]
    section = b"".join(bytes(gap) + one for gap in padding)
    (group,) = fatbin.read(io.BytesIO(section), 0, len(section))
    assert (group.count, *map(str, (*group.sass, *group.ptx))) == (len(padding), "8.0", "8.0")
    with pytest.raises(Damaged):
        fatbin.read(io.BytesIO(section), 0, len(section) - cut)
