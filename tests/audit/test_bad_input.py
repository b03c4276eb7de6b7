import contextlib
import io
import json
import zipfile

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import artifacts
from support.artifacts import wheel

from torchkiln.core import archives
from torchkiln.core.archives import Damaged
from torchkiln.core.shell import Shell
from torchkiln.devices.cuda import fatbin
from torchkiln.errors import UsageError
from torchkiln.inspect import artifact
from torchkiln.inspect.binaries import read_binary

pytestmark = pytest.mark.linux


def zipped(members):
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return data.getvalue()


@pytest.mark.parametrize(
    ("spoil", "said"),
    [
        (lambda good: good[: len(good) // 2], "cut short"),
        (lambda _: b"\xef\xbb\xbf<!DOCTYPE html><title>404</title>", "error page"),
        (lambda _: b"", "empty"),
        (lambda _: zipped({"../x": "escaped"}), "outside"),
        (lambda _: zipped({"numpy/__init__.py": ""}), "not PyTorch"),
    ],
)
def test_an_unreadable_artifact_does_not_stop_the_others(tree, kiln, tmp_path, spoil, said):
    good, bad = wheel(tree), tmp_path / "bad.whl"
    bad.write_bytes(spoil(good.read_bytes()))
    before = sorted(tmp_path.rglob("*"))
    printed = kiln("audit", bad, good, "--format=json", status=2)
    assert said in printed.err
    assert "remedy" in printed.err
    assert [one["passed"] for one in json.loads(printed.out)["artifacts"]] == [False, True]
    assert sorted(tmp_path.rglob("*")) == before


def test_a_damaged_library_is_a_finding(tree, audit):
    library = tree / "torch/lib/libc10.so"
    library.write_bytes(library.read_bytes()[:2000])
    (finding,) = audit(wheel(tree))["findings"]
    assert (finding["check"], finding["file"]) == ("layout", "torch/lib/libc10.so")


def test_a_link_loop_is_a_finding(tree, audit):
    result = audit(artifacts.conda_package(tree, links={"lib/a.so": "b.so", "lib/b.so": "a.so"}))
    assert result["checks"] == {("layout", "error")}


def test_too_many_members_are_refused(tmp_path, kiln):
    with zipfile.ZipFile(tmp_path / "many.whl", "w") as archive:
        archive.writestr("one", "")
        archive.filelist *= archives.MAX_MEMBERS + 1
    assert "over the limit" in kiln("audit", "many.whl", status=2).err


def test_a_stated_size_past_the_limit_is_refused(tmp_path, kiln):
    with zipfile.ZipFile(tmp_path / "huge.whl", "w") as archive:
        archive.writestr("torch/lib/libtorch_cpu.so", "x")
        archive.filelist[0].file_size = archives.MAX_BYTES + 1
    assert "over the limit" in kiln("audit", "huge.whl", status=2).err


@pytest.fixture(scope="module")
def samples(tmp_path_factory, clean):
    folder = tmp_path_factory.mktemp("samples")
    return {
        "elf": artifacts.kernels(folder / "libtorch_cuda.so", "sm_80", "compute_80"),
        "macho": artifacts.dylib(folder / "libc10.dylib", "-rpath", "@loader_path"),
        "pe": artifacts.dll(folder / "c10.dll", artifacts.dll(folder / "other.dll")),
        "wheel": wheel(artifacts.linux(folder / "tree")),
        "conda": artifacts.conda_package(folder / "tree"),
    }


def mutated(path, edits):
    data = bytearray(path.read_bytes())
    for position, value in edits:
        data[position % len(data)] = value
    copy = path.parent / "mutated" / path.name
    copy.parent.mkdir(exist_ok=True)
    copy.write_bytes(data)
    return copy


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


@pytest.mark.parametrize("kind", ["wheel", "conda"])
def test_an_archive_is_read_until_a_byte_of_its_contents_changes(samples, kind):
    shell = Shell.here()
    assert len(artifact.read(shell, mutated(samples[kind], [])).binaries) == 6
    data = samples[kind].read_bytes()
    position = data.index(b"libc10.so") + 200 if kind == "wheel" else len(data) // 2
    with pytest.raises(UsageError, match="damaged"):
        artifact.read(shell, mutated(samples[kind], [(position, data[position] ^ 0xFF)]))


@pytest.mark.parametrize("kind", ["elf", "macho", "pe"])
@given(edits=EDITS)
def test_a_spoilt_binary_is_read_or_called_damaged(samples, kind, edits):
    with contextlib.suppress(Damaged):
        binary = read_binary(mutated(samples[kind], edits))
        assert binary is None or binary.format == kind


@pytest.mark.parametrize("kind", ["wheel", "conda"])
@given(edits=EDITS)
def test_a_spoilt_archive_is_read_or_refused(samples, kind, edits):
    with contextlib.suppress(UsageError):
        assert artifact.read(Shell.here(), mutated(samples[kind], edits)).members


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
