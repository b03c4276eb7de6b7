"""What is published stays as it is, and so does what the index did not write."""

import os
import shutil
import zipfile
from pathlib import Path

import pytest
from support.files import sha256, write

PUBLISHED = Path("site/default/other/other-1-py3-none-any.whl")
PAGE = PUBLISHED.with_name("index.html")
INDEX = ("index", "dist", "--out=site")


def wheel(version, content="answer = 42", folder="dist"):
    Path(folder).mkdir(exist_ok=True)
    path = Path(folder, f"other-{version}-py3-none-any.whl")
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("other.py", content)
        archive.writestr(f"other-{version}.dist-info/METADATA", "Name: other")
    return path


@pytest.fixture(params=["with notes", "without notes"])
def first(kiln, request):
    path = wheel(1)
    kiln(*INDEX)
    if request.param == "without notes":
        shutil.rmtree(Path("site", ".torchkiln-made"))
    return path


def test_a_write_to_the_source_does_not_reach_the_index(kiln, first):
    digest = sha256(first)
    wheel(1, "answer = 43")
    assert "with other contents" in kiln(*INDEX, status=1).err
    assert sha256(PUBLISHED) == digest and digest in PAGE.read_text()
    PUBLISHED.unlink()
    kiln(*INDEX, status=1)
    PAGE.unlink()
    kiln(*INDEX)
    assert sha256(first) in PAGE.read_text()


def test_a_published_wheel_that_is_a_hard_link_becomes_a_copy(kiln, first):
    PUBLISHED.unlink()
    os.link(first, PUBLISHED)
    kiln(*INDEX)
    assert not PUBLISHED.samefile(first) and not Path("site", "set-aside").exists()


def test_a_damaged_wheel_is_restored_or_named_and_never_vouched_for(kiln, first):
    page, whole = PAGE.read_text(), first.read_bytes()
    first.unlink()
    PUBLISHED.write_bytes(whole.replace(b"42", b"43"))
    wheel(2)
    assert PUBLISHED.name in kiln(*INDEX, status=1).err and PAGE.read_text() == page
    first.write_bytes(whole)
    assert "is restored" in kiln(*INDEX).err and PUBLISHED.read_bytes() == whole


def test_a_deleted_wheel_is_withdrawn(kiln, first):
    first.unlink()
    PUBLISHED.unlink()
    second = wheel(2)
    assert "no longer offers" in kiln(*INDEX).err
    assert first.name not in PAGE.read_text() and second.name in PAGE.read_text()


@pytest.mark.parametrize("name", ["index.html", "default/index.html", "default/other/index.html"])
def test_a_page_of_the_users_is_not_written_over(kiln, name):
    wheel(1)
    write(Path("site"), {name: "<h1>Home</h1>"})
    assert "not a page that torchkiln wrote" in kiln(*INDEX, status=2).err
    assert [path.read_text() for path in Path("site").rglob("*") if path.is_file()] == ["<h1>Home</h1>"]


def test_other_folders_of_the_site_are_left_alone(kiln):
    wheel(1)
    mine = {"files/old/index.html": "<h1>Old</h1>", "files/old/tool-1-py3-none-any.whl": "mine"}
    write(Path("site"), mine)
    kiln(*INDEX)
    assert {path.read_text() for path in Path("site/files").rglob("*") if path.is_file()} == set(mine.values())
