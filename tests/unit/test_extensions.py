"""Extensions under conditions that the miniature and this machine cannot give by themselves."""

import json
import re
import zipfile

import pytest
from support import miniature
from support.files import sha256, write
from support.tiny_extension import MODULE, TINY, torch_here

from torchkiln import api
from torchkiln.build import backends
from torchkiln.build.extension import planned, source
from torchkiln.core.shell import Shell


@pytest.mark.linux
@pytest.mark.network
def test_with_delivers_and_records_what_it_built(kiln, tmp_path_factory, tmp_path, monkeypatch):
    project = miniature.built(tmp_path_factory)
    write(tmp_path / "tiny", TINY)
    # The probe of a known extension needs real tensors, which the miniature lacks.
    tiny = source.obtain(api.load(), source.wanted(Shell.here(), str(tmp_path / "tiny"), "auto", ""))
    monkeypatch.setattr(planned, "sources", lambda *_: [tiny])
    monkeypatch.setenv("TORCHKILN_BUILDS", str(project.path.with_name("builds")))
    monkeypatch.chdir(project.path)
    done = kiln("build", "linux-cpu", "--with", "torchaudio", "--out", tmp_path / "out", "--format=json")
    (listed,) = json.loads(done.out)["extensions"]
    assert listed["file"].startswith("tinyext-1.0+cpu-")
    assert sha256(tmp_path / "out" / listed["file"]) == listed["sha256"]


@pytest.mark.linux
@pytest.mark.network
def test_a_header_outside_the_folder_is_an_input(kiln, tmp_path_factory, tmp_path, monkeypatch):
    torch = torch_here(tmp_path_factory, tmp_path, "linux-cpu")
    monkeypatch.setenv("TORCHKILN_BUILDS", str(tmp_path / "builds"))
    # As under Debian's Python, whose own header is found through CPATH too.
    monkeypatch.setattr(backends, "header_env", lambda *_: {"CPATH": str(tmp_path / "first")})
    monkeypatch.setenv("CPATH", str(tmp_path / "site"))
    module = "#include <tuning.h>\n" + MODULE.replace("__VERSION__", "TUNING")
    passing = '[targets.linux-cpu]\ntoolchain = { variables = ["CPATH"] }'
    write(tmp_path, {"tiny/module.cpp": module, "first/other.h": "", "torchkiln.toml": passing})

    def build():
        said = kiln("extension", "tiny", "--torch", torch)
        with zipfile.ZipFile(said.out.strip()) as archive:
            code = b"".join(map(archive.read, archive.namelist()))
        return re.search(rb"tuned for (\w+)", code)[1], "Nothing has changed" in said.err

    write(tmp_path, {"site/tuning.h": '#define TUNING "tuned for speed"'})
    assert [build(), build()] == [(b"speed", False), (b"speed", True)]
    write(tmp_path, {"first/tuning.h": '#define TUNING "tuned for size"'})
    assert build() == (b"size", False)
