"""Each reader of a stored file takes all of an earlier release's, and tells a later format from damage."""

import json
import shutil
from pathlib import Path

import pytest
from support.records import holds, plain

from torchkiln import api
from torchkiln.api import UsageError
from torchkiln.inputs import locking
from torchkiln.inputs.needs import Conda
from torchkiln.model import lockfile, record
from torchkiln.unity import layout
from torchkiln.verify.upstream import history, results

STORED = Path(__file__).parents[1] / "compat/stored"


@pytest.mark.parametrize(
    ("name", "reader"),
    [
        ("build.json", record.read),
        ("results.json", results.read),
        ("test-history.json", history.read),
        ("batches/2.7.0.json", layout.load),
    ],
)
def test_a_stored_file_opens_whole(name, reader):
    assert holds(json.loads((STORED / name).read_bytes()), plain(reader(STORED / name)))


@pytest.mark.parametrize("read", [record.read, results.read, history.read, layout.load])
def test_a_later_format_with_other_keys_asks_for_an_upgrade_and_damage_does_not(tmp_path, read):
    path = tmp_path / "stored.json"
    path.write_text('{"batches": 7, "files": 7, "target": 7, "schema": 2}')
    with pytest.raises(UsageError, match="has format 2") as later:
        read(path)
    assert later.value.remedy == "Upgrade torchkiln."
    path.write_text('{"schema": 1, "batch')
    with pytest.raises(UsageError, match="is not") as damaged:
        read(path)
    assert "Upgrade" not in damaged.value.remedy


def test_a_stored_lock_survives_another_targets_entry(tmp_path):
    shutil.copy((STORED / lockfile.FILE_NAME), tmp_path)
    lock = api.read_lock(api.load(tmp_path), "linux-cpu")
    lockfile.write(tmp_path / "torchkiln.lock", "other", lock)
    assert api.read_lock(api.load(tmp_path), "linux-cpu") == lock


def test_a_refusal_names_the_release_that_wrote_the_lock(tmp_path):
    shutil.copy((STORED / lockfile.FILE_NAME), tmp_path)
    ctx = api.load(tmp_path)
    with pytest.raises(api.UsageError) as refusal:
        locking.check_packages(ctx.obeying(lock=api.read_lock(ctx, "linux-cpu")), [Conda("absent", ["absent"])], [])
    assert "install torchkiln 0.1.0" in refusal.value.remedy
