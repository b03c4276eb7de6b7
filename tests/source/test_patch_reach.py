"""Patches that apply and do nothing, and patches whose project the source lacks."""

import json

import pytest
from support import diffs
from support.files import write
from support.miniature import git

SCIKIT_BUILD = """[build-system]
build-backend = "scikit_build_core.build"
[[tool.dynamic-metadata]]
provider = { path = "tools/wheel", module = "wheel_metadata" }
"""
PREPARE = ("build", "linux-cpu", "--source=tree", "--build-dir=work", "--stop-after=source")
CHECK = ("patches", "check", "--source=tree")


def patch(path, header="Why\n\nUpstream: no\n\n"):
    return header + diffs.unified(path, "old\n", "new\n")


@pytest.fixture
def lay(tmp_path):
    def lay(tree, patches):
        write(tmp_path / "tree", {"version.txt": "9.1.0a0", **tree})
        write(tmp_path / "patches/9.1", {"series": "\n".join(patches), **patches})

    return lay


@pytest.mark.parametrize(
    ("path", "project", "said"),
    [
        ("setup.py", SCIKIT_BUILD, "pyproject.toml and tools/wheel/wheel_metadata.py"),
        ("MANIFEST.in", SCIKIT_BUILD, "those that CMake installs"),
        ("tools/setup_helpers/cmake.py", "", "--set"),
        ("setup.py", "", None),
        ("third_party/onnx/setup.py", SCIKIT_BUILD, None),
    ],
)
def test_a_patch_to_a_file_that_the_build_does_not_read(kiln, lay, path, project, said):
    lay({"setup.py": "", "pyproject.toml": project, path: "old\n"}, {"pin.patch": patch(path)})
    for printed in (kiln(*CHECK).err, kiln(*PREPARE).err):
        assert printed.count(f"pin.patch changes {path}, which has no effect") == bool(said)
        assert said is None or said in printed


def test_a_later_patch_may_be_what_changes_the_back_end(kiln, lay):
    port = "Upstream: yes\n\n" + diffs.unified("pyproject.toml", None, SCIKIT_BUILD)
    lay({"setup.py": "old\n"}, {"pin.patch": patch("setup.py"), "port.patch": port})
    verdicts = json.loads(kiln(*CHECK, "--format=json").out)["patches"]
    assert [(one["patch"], "has no effect" in one["detail"]) for one in verdicts] == [
        ("pin.patch", True),
        ("port.patch", False),
    ]


@pytest.mark.parametrize(
    ("path", "tree", "lacking"),
    [
        ("third_party/fbgemm/src/a.cc", {}, "third_party/fbgemm"),
        ("third_party/fbgemm/src/a.cc", {"third_party/fbgemm/README": ""}, "third_party/fbgemm"),
        (
            "third_party/ideep/mkl-dnn/src/a.cc",
            {"third_party/ideep/ideep.hpp": "", "third_party/ideep/mkl-dnn/README": ""},
            "third_party/ideep/mkl-dnn",
        ),
        ("third_party/fbgemm/src/a.cc", {"third_party/fbgemm/CMakeLists.txt": ""}, None),
        ("third_party/fbgemm/src/a.cc", {"third_party/fbgemm/src/a.cc": "other\n"}, None),
        ("torch/csrc/a.cc", {}, None),
    ],
)
def test_an_absent_project_is_told_from_a_stale_patch(kiln, lay, path, tree, lacking):
    lay({"pyproject.toml": SCIKIT_BUILD, **tree}, {"fix.patch": patch(path)})
    for printed in (kiln(*CHECK, status=1).err, kiln(*PREPARE, status=1).err):
        assert ("up to date" in printed, "source=submodule" in printed) == (not lacking, bool(lacking))
        assert lacking is None or f"this source has no {lacking}\n" in printed


def test_patches_with_no_word_on_upstream_share_one_line(kiln, lay):
    names = [f"file{number}" for number in range(8)]
    lay(dict.fromkeys(names, "old\n"), {f"{name}.patch": patch(name, header="") for name in names})
    (line,) = kiln(*CHECK).err.splitlines()
    assert '8 patches have no "Upstream:" line' in line and line.endswith("file4.patch and 3 more")


def test_only_a_release_that_has_patches_is_fetched(kiln, tmp_path, monkeypatch):
    remote = tmp_path / "remote"
    write(remote, {"version.txt": "2.7.0a0\n", "a.txt": "old\n"})
    for words in (("init", "--quiet"), ("add", "."), ("commit", "--quiet", "--message=Only 2.7"), ("tag", "v2.7.0")):
        git(remote, *words)
    monkeypatch.setenv("TORCHKILN_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("TORCHKILN_PYTORCH_REMOTE", remote.as_uri())
    write(tmp_path, {"torchkiln.toml": '[targets.ours]\nextends = "linux-cpu"\nrelease = "2.7.0"\n'})
    write(tmp_path / "patches/2.7", {"series": "a.patch\n", "a.patch": patch("a.txt")})
    (verdict,) = json.loads(kiln("patches", "check", "--format=json").out)["patches"]
    assert (verdict["status"], verdict["targets"]) == ("applies", ["ours"])
