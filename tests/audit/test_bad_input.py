import io
import json
import zipfile

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import artifacts
from support.artifacts import mutated, wheel
from support.binaries import audited

from torchkiln import api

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
        archive.filelist *= 1_000_001
    assert "over the limit" in kiln("audit", "many.whl", status=2).err


def test_a_stated_size_past_the_limit_is_refused(tmp_path, kiln):
    with zipfile.ZipFile(tmp_path / "huge.whl", "w") as archive:
        archive.writestr("torch/lib/libtorch_cpu.so", "x")
        archive.filelist[0].file_size = 64 * 2**30 + 1
    assert "over the limit" in kiln("audit", "huge.whl", status=2).err


@pytest.fixture(scope="module")
def samples(tmp_path_factory):
    tree = artifacts.linux(tmp_path_factory.mktemp("samples") / "tree")
    return {"wheel": wheel(tree), "conda": artifacts.conda_package(tree)}


EDITS = st.lists(st.tuples(st.integers(-2000, 1200), st.integers(0, 255)), min_size=1, max_size=20)


@pytest.mark.parametrize("kind", ["wheel", "conda"])
def test_an_archive_is_read_until_a_byte_of_its_contents_changes(samples, kind):
    assert len(audited(mutated(samples[kind], [])).subject.facts.library_bytes) == 6
    data = samples[kind].read_bytes()
    position = data.index(b"libc10.so") + 200 if kind == "wheel" else len(data) // 2
    assert "damaged" in audited(mutated(samples[kind], [(position, data[position] ^ 0xFF)])).message


@pytest.mark.parametrize("kind", ["wheel", "conda"])
@given(edits=EDITS)
def test_a_spoilt_archive_is_read_or_refused(samples, kind, edits):
    result = audited(mutated(samples[kind], edits))
    assert isinstance(result, api.UsageError) or result.subject.facts.kind == kind
