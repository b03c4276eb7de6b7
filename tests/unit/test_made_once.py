import os
import shutil

import psutil
import pytest

from torchkiln import api
from torchkiln.cache import folders, manifest


class Folder:
    def __init__(self, path):
        self.path, self.fills = path, 0

    def fill(self, into):
        self.fills += 1
        (into / "sub" / "empty").mkdir(parents=True)
        (into / "sub" / "a").write_text("content")
        (into / "sound").write_text("other")
        folders.make_link(into / "link", "sub/a")

    def make(self):
        return folders.made_once(api.load(), self.path, self.fill)


@pytest.fixture
def folder(cache):
    made = Folder(cache / "sources" / "tar-01234567")
    made.make()
    return made


def contents(path):
    return {name: item.content for name, item in manifest.scan(path).items()}


def overwrite(path, text):
    before = path.stat()
    path.write_text(text)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


DAMAGE = {
    "gone": lambda path: (path / "sub/a").unlink(),
    "cut short": lambda path: overwrite(path / "sub/a", "con"),
    "folder gone": lambda path: shutil.rmtree(path / "sub"),
    "empty folder gone": lambda path: (path / "sub/empty").rmdir(),
    "file for folder": lambda path: (shutil.rmtree(path / "sub"), (path / "sub").touch()),
    "folder for file": lambda path: ((path / "sub/a").unlink(), (path / "sub/a/b").mkdir(parents=True)),
    "link gone": lambda path: (path / "link").unlink(),
    "other content": lambda path: (path / "sub/a").write_text("\0" * 7) and os.utime(path / "sub/a", (1, 1)),
    "manifest cut short": lambda path: (os.truncate(manifest.path_of(path), 9), (path / "sub/a").unlink()),
    "no manifest": lambda path: (manifest.path_of(path).unlink(), (path / "stray").touch()),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_damage_is_mended_and_sound_files_are_left_alone(folder, damage):
    whole, sound = contents(folder.path), (folder.path / "sound").stat()
    DAMAGE[damage](folder.path)
    assert contents(folder.make()) == whole
    assert os.path.samestat((folder.path / "sound").stat(), sound)
    folder.make()
    assert folder.fills == 2


def test_new_times_and_bytecode_are_no_damage(folder):
    os.utime(folder.path / "sound", (1, 1))
    (folder.path / "__pycache__").mkdir()
    folder.make()
    assert folder.fills == 1


def test_after_a_restart_every_file_is_read(folder, monkeypatch):
    # A power cut changes a file with no change to its times: here the manifest is changed instead.
    items = manifest.scan(folder.path)
    manifest._write(folder.path, "", items | {"sound": manifest.Item("5 0 0", items["sound"].stamp)})
    assert manifest.fault(folder.path) is None
    monkeypatch.setattr(psutil, "boot_time", lambda: float("inf"))
    assert manifest.fault(folder.path) == "sound is cut short or changed"


def test_a_failed_repair_takes_nothing_away(folder):
    (folder.path / "sub/a").unlink()
    with pytest.raises(ZeroDivisionError):
        folders.made_once(api.load(), folder.path, lambda into: 1 / 0)
    assert (folder.path / "sound").is_file() and manifest.fault(folder.path) == "sub/a is missing"


@pytest.mark.parametrize("name", ["sub/a", "sub/added", "new/added"])
def test_an_edit_or_a_new_file_is_set_aside(folder, cache, capsys, name):
    whole = contents(folder.path)
    (folder.path / name).parent.mkdir(exist_ok=True)
    (folder.path / name).write_text("my work")
    assert contents(folder.make()) == whole
    (kept,) = (path for path in cache.glob("set-aside/**/*") if path.is_file())
    assert kept.read_text() == "my work" and str(kept) in capsys.readouterr().err


def test_what_was_made_for_another_key_is_no_edit(folder, cache):
    folders.made_once(api.load(), folder.path, lambda into: (into / "sound").write_text("new"), "another key")
    assert list(contents(folder.path)) == ["sound"] and not (cache / "set-aside").exists()
