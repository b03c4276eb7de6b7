"""AMD's formats, read as clang-offload-bundler and llvm-readelf read them."""

import json
import re
import struct
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import artifacts, binaries, offload, tools
from support.running import run_program

from torchkiln import api

TARGETS = ["gfx1030", "gfx90a:xnack-", "gfx90a:xnack+", "gfx942:sramecc+", "gfx10-3-generic"]
IDS = st.lists(st.sampled_from(TARGETS), min_size=1, unique=True)


def packed(targets, version):
    return (
        offload.compressed(offload.plain(targets), version, method=version > 1) if version else offload.plain(targets)
    )


def audited(folder, data):
    (folder / "k.co").write_bytes(data)
    return binaries.audited(folder / "k.co")


def targets_in(folder, data):
    """How many bundles of the file have code for each target."""
    return audited(folder, data).subject.facts.gpu_code["k.co"]["amdgpu"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("bundles")


@pytest.mark.linux
@pytest.mark.parametrize("version", [None, 2, 3])
def test_bundles_of_the_real_bundler(tmp_path, audit, version):
    bundle = offload.bundled(tmp_path / "kernels.co", TARGETS, version)
    listing = run_program(
        [tools.offload_tool("clang-offload-bundler"), "--list", "--type=o", f"--input={bundle}"]
    ).stdout
    listed = re.findall(r"--(gfx\S+)", listing)
    assert bundle.read_bytes().startswith(b"CCOB" + bytes([version]) if version else b"__CLANG")
    library = artifacts.holding(tmp_path / "libk.so", ".hip_fatbin", offload.section(*[bundle.read_bytes()] * 3))
    assert audit(bundle)["facts"]["gpu_code"] == {"kernels.co": {"amdgpu": dict.fromkeys(listed, 1)}}
    assert audit(library)["facts"]["gpu_code"] == {"libk.so": {"amdgpu": dict.fromkeys(TARGETS, 3)}}


@pytest.mark.linux
@pytest.mark.parametrize("target", ["gfx1030", "gfx90a", "gfx90a:sramecc+:xnack-", "gfx906:sramecc-", "gfx11-generic"])
def test_code_objects_of_the_real_compiler(tmp_path, audit, target):
    made = offload.code_object(tmp_path / "k.hsaco", target, 6 if "generic" in target else 5)
    assert audit(made)["facts"]["gpu_code"] == {"k.hsaco": {"amdgpu": {target: 1}}}


@pytest.mark.linux
def test_each_processor_has_the_number_that_llvm_gives_it(tmp_path, kiln):
    data = bytearray(offload.code_object(tmp_path / "k.co", "gfx11-generic", 6).read_bytes())
    paths = [tmp_path / f"{number}.co" for number in range(256)]
    for path in paths:
        data[48] = int(path.stem)
        path.write_bytes(data)
    flags = re.findall(r"Flags: +0x\w+(.*)", run_program([tools.offload_tool("llvm-readelf"), "-h", *paths]).stdout)
    results = json.loads(kiln("audit", *paths, "--format=json").out)["artifacts"]
    agrees = {}
    for path, result, said in zip(paths, results, flags, strict=True):
        for ours in result["facts"]["gpu_code"].get(path.name, {}).get("amdgpu", ()):
            agrees[ours] = ours in said.split(", ")
    assert agrees["gfx1030"] and agrees["gfx12-generic"]
    # LLVM 20 dropped these two.
    assert sorted(name for name in agrees if not agrees[name]) == ["gfx940", "gfx941"]


@given(bundles=st.lists(st.tuples(IDS, st.integers(0, 3)), min_size=1, max_size=5))
def test_bundles_of_any_form_are_counted(folder, bundles):
    data = offload.section(*(packed(targets, version) for targets, version in bundles))
    assert targets_in(folder, data) == Counter(target for targets, _ in bundles for target in targets)


@given(targets=IDS, version=st.sampled_from([0, 2, 3]), cut=st.integers(1, 60))
def test_a_bundle_that_is_cut_short_is_refused(folder, targets, version, cut):
    assert isinstance(audited(folder, packed(targets, version)[:-cut]), api.UsageError)


@given(targets=IDS, version=st.integers(0, 3), edits=st.lists(st.tuples(st.integers(0, 300), st.integers(0, 255))))
def test_a_spoilt_bundle_is_read_or_refused(folder, targets, version, edits):
    data = bytearray(packed(targets, version))
    for place, value in edits:
        data[place % len(data)] = value
    result = audited(folder, data)
    if not isinstance(result, api.UsageError):
        assert all(set(code["amdgpu"].values()) <= {1} for code in result.subject.facts.gpu_code.values())


@pytest.mark.parametrize(
    ("data", "said"),
    [
        (b"__CLANG_OFFLOAD_BUNDLE__" + struct.pack("<Q", 2**60), "over the limit of 256 entries"),
        (struct.pack("<4sHHQQ8x", b"CCOB", 3, 1, 40, 2**50) + bytes(8), "over the limit of 64 GiB"),
        (struct.pack("<4sHHII8x", b"CCOB", 2, 1, 32, 99) + b"not zstd", "cannot be inflated"),
        (offload.plain(["gfx1030"]) * 10_001, "over the limit of 10000 offload bundles"),
    ],
    ids=["entries", "size", "stream", "bundles"],
)
def test_enormous_and_damaged_bundles_get_a_clear_error(kiln, tmp_path, data, said):
    (tmp_path / "k.co").write_bytes(data)
    assert said in kiln("audit", "k.co", status=2).err
