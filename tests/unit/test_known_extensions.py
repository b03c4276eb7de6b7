import ast
import json
import shutil

import pytest
from support.files import write
from support.miniature import git

from torchkiln import api
from torchkiln.api import UsageError
from torchkiln.build.extension import source
from torchkiln.core import files
from torchkiln.model import extensions, releases


@pytest.fixture
def third(tmp_path, monkeypatch):
    """The package's data, with one more file."""
    remote = tmp_path / "remote"
    write(remote, {"setup.py": "", "third/__init__.py": "", "version.txt": "1.5.0"})
    for command in ("init --quiet", "add .", "commit --quiet --message=First", "tag v1.5.0"):
        git(remote, *command.split())
    data = shutil.copytree(files.DATA, tmp_path / "data")
    row = f'remote = "{remote.as_uri()}"\nmarker = "third/__init__.py"\nversions = {{ "2.9.1" = "1.5.0" }}\n'
    write(data, {"extensions/third.toml": row})
    monkeypatch.setattr(files, "DATA", data)
    monkeypatch.setenv("TORCHKILN_CACHE", str(tmp_path / "cache"))
    extensions.table.cache_clear()
    yield
    extensions.table.cache_clear()


def test_one_file_of_data_makes_an_extension_known(third, kiln):
    ctx = api.load()
    planned = kiln("build", "linux-cpu", "--release=2.9", "--with=third", "--dry-run", "--format=json").out
    assert json.loads(planned)["extensions"] == ["third"]
    found = source.obtain(ctx, source.wanted(ctx, "third", source.DEFAULT, "2.9.1"))
    assert (found.name, found.version) == ("third", "1.5.0")
    with pytest.raises(UsageError, match=r"no version of third for PyTorch 2\.10\.0"):
        source.obtain(ctx, source.wanted(ctx, "third", source.DEFAULT, "2.10.0"))
    assert "the source of third, not of PyTorch" in kiln("build", "linux-cpu", "--source=remote", status=2).err


@pytest.mark.parametrize("name", extensions.table().extensions)
def test_each_has_a_probe_and_a_version_for_every_release(name):
    row = extensions.table().extensions[name]
    assert ast.parse(row.probe).body
    assert all(row.version_for(release.version) for release in releases.listed())
