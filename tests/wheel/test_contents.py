"""The SBOM and the licences of a wheel."""

import email
import json
import shutil
import zipfile

import pytest
from cyclonedx.schema import SchemaVersion
from cyclonedx.validation.json import JsonStrictValidator
from packaging.metadata import Metadata
from support import miniature
from support import small_wheels as small
from support.files import sha256, write

from torchkiln import api

GCC = "GPL-3.0-only WITH GCC-exception-3.1"
MIT = "Permission is hereby granted, free of charge,\nto any person obtaining a copy of this software"
ZLIB = "This software is provided 'as-is'. Altered source versions must be plainly marked as such."
BSD = "Redistributions in binary form must reproduce the above copyright notice."
LINKING = """
target_sources(c10 PRIVATE c10/Extra.cpp)
target_link_libraries(c10 PRIVATE -L{site}/lib -lsite)
"""
EXTRA = '#include "../third_party/outer/inner/inner.h"\nextern "C" int site();\nint extra() { return site() + INNER; }'


def repository(folder, contents, **submodules):
    """Commit `folder` with the repositories that lie in it as submodules. Each is given as a path and an address."""
    listed = "".join(f'[submodule "{name}"]\npath = {path}\nurl = {url}\n' for name, (path, url) in submodules.items())
    write(folder, contents | ({".gitmodules": listed} if listed else {}))
    for command in (["init", "--quiet"], ["add", "."], ["commit", "--quiet", "--message=All"]):
        miniature.git(folder, *command)
    return miniature.git(folder, "rev-parse", "HEAD").strip()


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """The miniature with nested submodules, a patch and a site's static library."""
    folder = tmp_path_factory.mktemp("provenance")
    project, tree, site = miniature.make_project(folder), folder / "tree", folder / "site"
    shutil.copytree(miniature.MINIATURE, tree)
    write(site, {"LICENSE": BSD})
    small.library(site / "site.o", "int site(void) { return 1; }", "-c")
    (site / "lib").mkdir()
    project.run("ar", "rcs", site / "lib/libsite.a", site / "site.o")
    commits = {
        "inner": repository(tree / "third_party/outer/inner", {"inner.h": "#define INNER 1\n", "COPYING": ZLIB}),
        "outer": repository(
            tree / "third_party/outer", {"LICENSE": MIT}, a=("inner", "https://me:hunter2@git.example.org/inner")
        ),
        "idle": repository(tree / "third_party/idle", {"LICENSE": "Boost Software License - Version 1.0"}),
    }
    lists = (tree / "CMakeLists.txt").read_text() + LINKING.format(site=site)
    public = "https://github.com/example/outer.git"
    contents = {"CMakeLists.txt": lists, "c10/Extra.cpp": EXTRA}
    repository(tree, contents, a=("third_party/outer", public), b=("third_party/idle", str(folder / "idle")))
    patch = "Add a note\n\n--- /dev/null\n+++ b/note.txt\n@@ -0,0 +1 @@\n+note\n"
    write(project.path / miniature.SERIES.parent, {"series": "note.patch\n", "note.patch": patch})
    project.torchkiln("build", "linux-cpu", "--source", tree)
    with zipfile.ZipFile(project.wheels("linux-cpu")[0]) as archive:
        info = {name.partition("/")[2]: archive.read(name) for name in archive.namelist() if ".dist-info/" in name}
    return project, info, commits


@pytest.mark.linux
def test_the_sbom_is_valid_and_names_no_machine_or_server(built):
    project, info, _ = built
    text = info["sboms/torch.cdx.json"].decode()
    assert JsonStrictValidator(SchemaVersion.V1_6).validate_str(text) is None
    private = (str(project.path.parent), str(api.load().cache_dir), "hunter2", "example.org", "https:", "file:")
    assert [word for word in private if word in text] == []


@pytest.mark.linux
def test_the_sbom_lists_source_submodules_patches_and_libraries(built):
    project, info, commits = built
    listed = {one["name"]: one for one in json.loads(info["sboms/torch.cdx.json"])["components"]}
    assert {name: listed[name]["version"] for name in commits} == commits
    assert listed["outer"]["purl"] == f"pkg:github/example/outer@{commits['outer']}"
    assert [listed[name]["scope"] for name in commits] == ["required", "required", "excluded"]
    (patch,) = listed["pytorch"]["components"]
    assert patch["hashes"][0]["content"] == sha256(project.path / miniature.SERIES.with_name("note.patch"))
    assert listed["libsite.a"]["hashes"][0]["content"] == sha256(project.path.parent / "site/lib/libsite.a")
    assert listed["libstdc++.a"]["purl"].startswith("pkg:conda/libstdcxx-devel_linux-64@")
    assert listed["libgomp.so.1"]["licenses"] == [{"expression": GCC}]
    assert [name for name, one in listed.items() if name.endswith(".a") and not one.get("licenses")] == []


@pytest.mark.linux
def test_the_expression_and_the_texts_cover_what_is_in_the_wheel(built):
    _, info, _ = built
    metadata = Metadata.from_email(info["METADATA"], validate=True)
    terms = metadata.license_expression.split(" AND ")
    assert {"MIT", "Zlib", "BSD-2-Clause", GCC} <= set(terms)
    assert "BSL-1.0" not in terms
    assert len(terms) == len(set(terms))
    texts = {name.removeprefix("licenses/") for name in info if name.startswith("licenses/")}
    assert texts == set(email.message_from_bytes(info["METADATA"]).get_all("License-File"))
    assert {"third_party/outer/inner/COPYING", "static/libsite/LICENSE"} <= texts
    assert b"GNU GENERAL PUBLIC LICENSE" in info["licenses/bundled/libgomp/GPL-3.0-only.txt"]
    assert b"RUNTIME LIBRARY EXCEPTION" in info["licenses/static/libstdc++/GCC-exception-3.1.txt"]


@pytest.mark.linux
def test_the_wheel_knows_its_commit(built):
    project = built[0]
    commit = miniature.git(project.path.parent / "tree", "rev-parse", "HEAD").strip()
    with zipfile.ZipFile(project.wheels("linux-cpu")[0]) as archive:
        assert f"git_version = '{commit}'" in archive.read("torch/version.py").decode()
