"""A lock that was written before locks named their torchkiln opens whole, and decides the source."""

import json
import shutil
from pathlib import Path

import msgspec

from torchkiln import api

STORED = Path(__file__).parent / "stored" / "torchkiln.lock"


def test_a_stored_lock_opens_whole(tmp_path):
    shutil.copy(STORED, tmp_path)
    written = json.loads(STORED.read_bytes())["targets"]["linux-cpu"]
    assert json.loads(msgspec.json.encode(api.read_lock(api.load(tmp_path), "linux-cpu"))) == written


def test_the_lock_keeps_its_release(kiln, tmp_path):
    lock = json.loads(STORED.read_bytes())
    lock["targets"]["linux-cpu"]["source"] |= {"kind": "submodule", "release": "2.6.0", "ref": None}
    (tmp_path / "torchkiln.lock").write_text(json.dumps(lock))
    plans = (
        json.loads(kiln("build", "linux-cpu", "--dry-run", "--format=json", *more).out) for more in ([], ["--locked"])
    )
    assert [plan["version"] for plan in plans] == ["2.14.1+cpu", "2.6.0+cpu"]
    stated = kiln("build", "linux-cpu", "--dry-run", "--format=json", "--locked", "--release=2.9")
    assert json.loads(stated.out)["version"] == "2.9.1+cpu"


def test_the_lock_keeps_its_blas_unless_another_is_chosen(kiln, tmp_path):
    shutil.copy(STORED, tmp_path)

    def blas(*more):
        return json.loads(kiln("build", "linux-cpu", "--dry-run", "--format=json", *more).out)["requested"]["BLAS"]

    assert [blas(), blas("--locked"), blas("--locked", "--set=BLAS=MKL")] == ["MKL", "OpenBLAS", "MKL"]
