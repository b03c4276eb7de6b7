"""A lock that was written before locks named their torchkiln opens whole, and decides the source."""

import json
import shutil
from pathlib import Path

import msgspec
import pytest

from torchkiln import api
from torchkiln.inputs import locking
from torchkiln.inputs.needs import Conda
from torchkiln.model import lockfile

STORED = Path(__file__).parent / "stored" / lockfile.FILE_NAME


def test_a_stored_lock_opens_whole_and_survives_another_targets_entry(tmp_path):
    shutil.copy(STORED, tmp_path)
    written = json.loads(STORED.read_bytes())["targets"]["linux-cpu"]
    lock = api.read_lock(api.load(tmp_path), "linux-cpu")
    assert json.loads(msgspec.json.encode(lock)) == written
    lockfile.write(tmp_path / lockfile.FILE_NAME, "other", lock)
    assert api.read_lock(api.load(tmp_path), "linux-cpu") == lock


def test_the_lock_keeps_its_release(kiln, tmp_path):
    lock = json.loads(STORED.read_bytes())
    lock["targets"]["linux-cpu"]["source"] |= {"kind": "submodule", "release": "2.6.0", "ref": None}
    (tmp_path / "torchkiln.lock").write_text(json.dumps(lock))
    plans = (
        json.loads(kiln("build", "linux-cpu", "--dry-run", "--format=json", *more).out) for more in ([], ["--locked"])
    )
    assert [plan["version"] for plan in plans] == ["2.14.1+cpu", "2.6.0+cpu"]
    ctx = api.load(tmp_path)
    assert locking.keeping_release(ctx, "linux-cpu", api.Overrides()).release == "2.6.0"
    assert locking.keeping_release(ctx, "linux-cpu", api.Overrides(release="2.9")).release == "2.9"


def test_the_lock_keeps_its_blas_unless_another_is_chosen(kiln, tmp_path):
    shutil.copy(STORED, tmp_path)

    def blas(*more):
        return json.loads(kiln("build", "linux-cpu", "--dry-run", "--format=json", *more).out)["requested"]["BLAS"]

    assert [blas(), blas("--locked"), blas("--locked", "--set=BLAS=MKL")] == ["MKL", "OpenBLAS", "MKL"]


def test_a_refusal_names_the_release_that_wrote_the_lock(tmp_path):
    shutil.copy(STORED, tmp_path)
    ctx = api.load(tmp_path)
    with pytest.raises(api.UsageError) as refusal:
        locking.check_packages(ctx.obeying(lock=api.read_lock(ctx, "linux-cpu")), [Conda("absent", ["absent"])], [])
    assert "install torchkiln 0.1.0" in refusal.value.remedy
