"""What a purge or a power cut did is repaired, and what the user did is kept and recorded."""

import os
import shutil

import pytest
from support.miniature import git
from support.small_wheels import write

from torchkiln import api, source
from torchkiln.errors import KilnError
from torchkiln.model import config
from torchkiln.source import tree

TEXT = "first = 1\nsecond = 2\n"
FILES = {"version.txt": "9.1.0", "setup.py": "\n", "a.py": TEXT}
REMNANTS = {"cut short": TEXT[:10], "emptied": "", "zeroed": "\0" * len(TEXT)}


@pytest.fixture
def target(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TORCHKILN_CACHE", str(tmp_path / "cache"))
    return config.load().target("linux-cpu")


@pytest.fixture
def prepare(target, tmp_path):
    """One run on a small tree, which generates `generated`. Returns the digest of the source."""
    write(tmp_path / "tree", FILES)

    def run(generated=(), *, killed=False):
        tree = source.prepare(api.load(), source.obtain(api.load(), "./tree", target), target, tmp_path / "src")
        write(tree.path, dict.fromkeys(generated, "generated"))
        if not killed:
            source.end_run(api.load(), tree.path)
        return tree.record.sha256

    return run


@pytest.fixture
def obtain(target, tmp_path, monkeypatch):
    """Gives the cached checkout of a remote that has one submodule."""
    for name, value in {"COUNT": "1", "KEY_0": "protocol.file.allow", "VALUE_0": "always"}.items():
        monkeypatch.setenv(f"GIT_CONFIG_{name}", value)
    for name in ("inner", "remote"):
        write(tmp_path / name, FILES)
        git(tmp_path / name, "init", "--quiet")
        if name == "remote":
            git(tmp_path / name, "submodule", "--quiet", "add", (tmp_path / "inner").as_uri())
        git(tmp_path / name, "add", ".")
        git(tmp_path / name, "commit", "--quiet", "--message=Start")
    monkeypatch.setenv("TORCHKILN_PYTORCH_REMOTE", (tmp_path / "remote").as_uri())
    commit = git(tmp_path / "remote", "rev-parse", "HEAD").strip()
    return lambda: source.obtain(api.load(), "submodule", target, commit).path


def rewrite(path, text, later=0):
    status = path.stat()
    path.write_text(text)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns + later * 10**9))


@pytest.mark.parametrize("how", REMNANTS)
def test_a_damaged_file_of_the_copy_is_restored(prepare, tmp_path, how):
    sound = prepare()
    rewrite(tmp_path / "src/a.py", REMNANTS[how])
    assert prepare() == sound
    assert (tmp_path / "src/a.py").read_text() == TEXT


@pytest.mark.parametrize(("text", "later"), [(TEXT[:10], 5), (TEXT.replace("2", "3"), 0)], ids=["shorter", "old time"])
def test_an_edit_is_not_taken_for_damage(prepare, tmp_path, text, later):
    sound = prepare()
    rewrite(tmp_path / "src/a.py", text, later)
    assert prepare() == prepare() != sound
    assert (tmp_path / "src/a.py").read_text() == text


def test_without_its_notes_a_damaged_copy_is_refused(prepare, tmp_path):
    sound = prepare()
    rewrite(tmp_path / "src/a.py", "")
    shutil.rmtree(tmp_path / "src/.torchkiln")
    with pytest.raises(KilnError) as refusal:
        prepare()
    assert f"delete {tmp_path / 'src'}." in refusal.value.remedy
    shutil.rmtree(tmp_path / "src")
    assert prepare() == sound


def test_added_files_count_as_source_and_generated_ones_do_not(prepare, tmp_path, capsys):
    ctx = api.load()
    plain = prepare(["torch/version.py"])
    assert prepare(["torch/csrc/generated/later.h"], killed=True) == prepare() == prepare() == plain
    assert not tree.holds_edits(ctx, tmp_path / "src")
    write(tmp_path / "src", {"Fix.h": "first"})
    assert tree.holds_edits(ctx, tmp_path / "src")
    first = prepare(killed=True)
    assert "files added in" in capsys.readouterr().err
    assert prepare() == first != plain
    write(tmp_path / "src", {"Fix.h": "second"})
    assert prepare() not in (first, plain)
    (tmp_path / "src/Fix.h").unlink()
    assert prepare() == plain


@pytest.mark.parametrize("ending", ["ended", "killed", "no notes"])
def test_a_file_that_appears_during_a_run_is_the_users_unless_the_build_writes_it(prepare, tmp_path, ending):
    ctx = api.load()
    script = 'file(WRITE "${CMAKE_CURRENT_SOURCE_DIR}/stamp.txt" "")\n'
    write(tmp_path / "tree", {"lib/CMakeLists.txt": script, "lib/Config.h.in": ""})
    plain = prepare(["lib/stamp.txt", "lib/Config.h", "torch/version.py"])
    assert not tree.holds_edits(ctx, tmp_path / "src")
    assert prepare(["lib/Kernel.h"], killed=ending == "killed") == plain
    if ending == "no notes":
        (tmp_path / "src/.torchkiln/added.json").unlink()
    assert tree.holds_edits(ctx, tmp_path / "src")
    assert prepare() != plain
    (tmp_path / "src/lib/Kernel.h").unlink()
    assert prepare() == plain


@pytest.mark.parametrize("name", ["a.py", "Kernel.h"])
def test_a_file_that_is_saved_during_a_run_marks_its_record(prepare, target, tmp_path, name):
    ctx = api.load()
    tree = source.prepare(ctx, source.obtain(ctx, "./tree", target), target, tmp_path / "src")
    write(tree.path, {"torch/version.py": "generated"})
    assert source.as_built(ctx, tree) == tree
    write(tree.path, {name: "saved"})
    built = source.as_built(ctx, tree).record
    assert (tree.record.modified, built.modified, built.sha256) == (False, True, prepare())


def test_a_cached_checkout_is_repaired_and_keeps_its_edits(obtain):
    checkout = obtain()
    rewrite(checkout / "a.py", REMNANTS["cut short"])
    rewrite(checkout / "inner/a.py", REMNANTS["zeroed"])
    (checkout / "inner/setup.py").unlink()
    rewrite(checkout / "setup.py", "", later=5)
    obtain()
    assert {name: (checkout / "inner" / name).read_text() for name in FILES} == FILES
    assert ((checkout / "a.py").read_text(), (checkout / "setup.py").read_text()) == (TEXT, "")


@pytest.mark.parametrize("lost", [".git/HEAD", ".git/index", ".git/modules/inner/index", "inner/.git"])
def test_a_checkout_that_git_cannot_read_is_refused(obtain, tmp_path, lost):
    git(tmp_path, "init", "--quiet")
    git(tmp_path, "commit", "--quiet", "--allow-empty", "--message=A repository around the cache")
    checkout = obtain()
    (checkout / lost).unlink()
    with pytest.raises(KilnError, match="git cannot read") as refusal:
        obtain()
    assert f"delete {checkout}," in refusal.value.remedy


def test_a_file_gone_from_the_users_checkout_is_named(obtain, target, tmp_path, capsys):
    ctx = api.load()
    (tmp_path / "remote/inner/a.py").unlink()
    source.prepare(ctx, source.obtain(ctx, "./remote", target), target, tmp_path / "src")
    assert "lacks: inner/a.py" in capsys.readouterr().err
    assert not (tmp_path / "remote/inner/a.py").exists()
