"""The files of a build folder are written by hand here. Chaos damages those of real builds."""

import os
import shutil
import struct
from contextlib import suppress

import pytest
from msgspec.structs import replace
from support.files import write

from torchkiln import api
from torchkiln.api import KilnError, UsageError
from torchkiln.build import guard, workspace
from torchkiln.build import ledger as ledgers

LOG = "# ninja log v7\n1\t2\t3\ta.o\tff\n2\t3\t4\tlib.so\tee\n"
# ninja's list of what the compiles read: a header, and a record for each path.
DEPS = "# ninjadeps\n\4\0\0\0" + struct.pack("=I", 16).decode() + "../src/a.cpp" + "\0" * 4
PRODUCTS = {"build/a.o": "object", "build/lib.so": "library", "build/.ninja_log": LOG, "src/made.h": "generated"}


def run(root, products=None, *, cleanly=True):
    """One run of a build. Returns the state as the guard left it for that run."""
    ctx = api.load()
    with workspace.opened(ctx, root) as opened, suppress(OSError), guard.guarded(ctx, opened):
        found = opened.state.configured
        write(root, products or {})
        opened.state.configured = "yes"
        opened.save()
        if not cleanly:
            raise OSError
    return found


def rewrite(path, content):
    """As a power cut or ``cp -p`` does it: under the old time."""
    status = path.stat()
    path.write_text(content)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


@pytest.fixture
def root(tmp_path):
    with workspace.opened(api.load(), tmp_path / "b"):
        write(tmp_path / "b", {"src/a.cpp": "source"})
    run(tmp_path / "b", PRODUCTS | {"build/.ninja_deps": DEPS})
    return tmp_path / "b"


def test_a_sound_folder_and_a_copy_of_it_are_trusted(root, tmp_path):
    for folder in (root, shutil.copytree(root, tmp_path / "copy")):
        assert run(folder) == "yes"
        assert {name: (folder / name).read_text() for name in PRODUCTS} == PRODUCTS


@pytest.mark.parametrize("content", ["obj", "\0" * len("object")])
def test_a_damaged_object_goes_alone(root, content):
    rewrite(root / "build/a.o", content)
    assert run(root) == "yes"
    assert sorted(path.name for path in root.glob("build/*")) == [".ninja_deps", ".ninja_log", "lib.so"]


@pytest.mark.parametrize("name", ["build/lib.so", "src/made.h"])
def test_other_damage_repeats_every_step_but_the_compiles(root, name):
    rewrite(root / name, "")
    assert run(root) == ""
    assert (root / "build/.ninja_log").read_text() == LOG.rpartition("2\t3\t4")[0]
    assert (root / "build/a.o").exists()
    assert (root / name).exists() == name.startswith("src")


def test_what_an_unclean_run_wrote_is_not_trusted(root):
    run(root, {"build/b.o": "half", "build/.ninja_log": f"{LOG}3\t4\t5\tb.o\tdd\n"}, cleanly=False)
    run(root)
    assert sorted(path.name for path in root.glob("build/*")) == [".ninja_deps", ".ninja_log", "a.o", "lib.so"]


def test_an_edit_with_an_old_time_becomes_newer_than_its_object(root):
    (root / "src/a.cpp").write_text("edited")
    os.utime(root / "src/a.cpp", (1000, 1000))
    assert run(root) == "outdated"
    assert (root / "src/a.cpp").stat().st_mtime >= (root / "build/a.o").stat().st_mtime


def test_a_folder_that_has_lost_its_ledger_is_not_trusted(root):
    workspace.Workspace(root).ledger.unlink()
    assert (run(root), (root / "build/a.o").exists()) == ("", False)


@pytest.mark.skipif(os.name == "nt", reason="Windows' tools take these")
@pytest.mark.parametrize("name", ["a,b", "12:30", "copy (1)", "back\\slash"])
def test_a_path_that_the_linker_or_the_shell_would_split_is_refused(tmp_path, name):
    with pytest.raises(UsageError, match="whose path holds"):
        workspace.check_for_compilers(tmp_path / name, "--build-dir")


def test_a_sound_folder_has_no_damage_and_looking_mends_nothing(root):
    opened = workspace.Workspace(root)
    (root / "src/a.cpp").write_text("an edit")
    os.utime(root / "src/a.cpp", (1000, 1000))
    assert guard.damage(opened) is None
    rewrite(root / "build/a.o", "")
    assert guard.damage(opened) == f"{root / 'build/a.o'} is missing or has changed"
    assert (root / "build/a.o").exists()


def test_a_source_that_is_edited_during_a_run_is_built_again(root):
    run(root, {"src/a.cpp": "edited while it was compiled"})
    assert [run(root), run(root)] == ["outdated", "yes"]
    run(root, {"src/made.h": "generated anew"})
    assert run(root) == "yes"


def test_an_added_file_counts_and_so_does_the_target_of_a_link(root, tmp_path):
    (own := tmp_path / "own.h").write_text("first")
    (root / "src/own.h").symlink_to(own)
    assert [run(root), run(root)] == ["", "yes"]
    assert "a.o" not in (root / "build/.ninja_log").read_text()
    rewrite(own, "other")
    assert run(root) != "yes"


def test_a_header_that_comes_during_a_run_and_may_hide_another_has_all_compiled_again(root):
    run(root, {"src/first/a.cpp": "on the include path, and never read"})
    assert [run(root), run(root)] == ["", "yes"]
    assert "a.o" not in (root / "build/.ninja_log").read_text()


def test_a_file_of_the_users_among_the_products_stays_when_they_are_made_anew(root):
    for text in ("first", "edited"):
        write(root, {"build/notes.txt": text, "src/exports.map": text})
        assert run(root) == ""
        assert ((root / "build/notes.txt").read_text(), (root / "build/lib.so").exists()) == (text, False)


@pytest.mark.parametrize(("name", "compiled_again"), [("blob.bin", True), ("ignored.txt", True), ("notes.txt", False)])
def test_a_file_that_code_embeds_or_a_flag_names_has_all_compiled_again(root, name, compiled_again):
    write(root, {"src/a.cpp": 'asm(".incbin \\"blob.bin\\"");'})
    run(root, {"build/build.ninja": "  FLAGS = -fsanitize-ignorelist=../src/ignored.txt\n"})
    write(root, {f"src/{name}": "new"})
    run(root)
    assert ("a.o" not in (root / "build/.ninja_log").read_text()) == compiled_again


def test_the_scratch_files_of_the_compiler_cache_do_not_outlive_a_run(root):
    run(root, {"ccache-temp/inode-cache-64.v3": "cut sh"}, cleanly=False)
    run(root)
    assert not (root / "ccache-temp").exists()


@pytest.mark.parametrize(
    ("name", "line"),
    [
        ("CMakeCache.txt", "CMAKE_SHARED_LINKER_FLAGS:STRING="),
        ("build.ninja", "build a.so: CXX_SHARED_LIBRARY_LINKER__a_Release a.o\n  LINK_FLAGS = "),
    ],
    ids=["in CMake's cache", "in a step"],
)
def test_a_file_that_a_flag_names_counts(root, tmp_path, name, line):
    (script := tmp_path / "order.ld").write_text("first")
    flags = f"{line}-s -Wl,-T,{script.as_posix()}\n"
    run(root, {"build/CMakeCache.txt": "", f"build/{name}": flags, "build/.ninja_log": LOG * 2})
    assert run(root) == "yes"
    rewrite(script, "other")
    assert (run(root), (root / "build/.ninja_log").exists()) == ("", False)


def test_a_young_file_is_read_again_though_its_status_is_the_same(root):
    """Only a power cut leaves even the time of the last change, so the ledger is given the new one."""
    path = workspace.Workspace(root).ledger
    ledger = ledgers.read(path)
    rewrite(root / "build/a.o", "\0" * len("object"))
    ledger.build["a.o"] = replace(ledger.build["a.o"], changed=(root / "build/a.o").stat().st_ctime_ns)
    ledgers.write(path, ledger)
    run(root)
    assert not (root / "build/a.o").exists()


def test_a_library_that_repair_could_bundle_counts(tmp_path):
    ctx = api.load()
    write(tmp_path, {"libsite.so.3": "first", "notes.txt": "first"})
    before = ledgers.bundleable(ctx, [tmp_path])
    rewrite(tmp_path / "notes.txt", "another")
    assert ledgers.bundleable(ctx, [tmp_path]) == before
    rewrite(tmp_path / "libsite.so.3", "another")
    assert ledgers.bundleable(ctx, [tmp_path]) != before


def test_any_failure_on_a_full_disk_is_named_so_and_its_files_are_not_trusted(root, monkeypatch):
    def fail():
        with workspace.opened(api.load(), root) as opened, guard.guarded(api.load(), opened):
            write(root, {"build/made.h": "struct Ha"})
            raise KilnError("expected '}'", "Correct that.")

    monkeypatch.setattr(guard, "_NO_ROOM", float("inf"))
    with pytest.raises(KilnError, match="expected") as caught:
        fail()
    assert "is full" in caught.value.remedy
    assert (run(root), (root / "build/made.h").exists()) == ("", False)
