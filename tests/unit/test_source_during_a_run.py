"""Files that appear in the copy of the source while a build runs, and runs that are killed."""

import pytest
from support.files import write

from torchkiln import api, source
from torchkiln.model import config
from torchkiln.source import tree

TEXT = "first = 1\nsecond = 2\n"


FILES = {"version.txt": "9.1.0", "setup.py": "\n", "a.py": TEXT}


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
