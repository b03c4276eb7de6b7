import re

import pytest

CONFIGURE = ("build", "linux-cpu", "--stop-after=configure")


@pytest.mark.linux
def test_options_that_cmake_drops_stop_the_build_with_upstreams_reason(project, tmp_path):
    wanted = ("--set=USE_MPS=ON", "--set=USE_NUMA=ON", "--build-dir", tmp_path / "build")
    said = project.torchkiln("build", "linux-cpu", *wanted, status=1).stderr
    assert re.search(r"USE_MPS +ON +OFF +upstream allows it only if MPS_FOUND", said)
    assert re.search(r"USE_NUMA +ON +OFF +third_party/numa is missing", said)
    assert "USE_NUMA:BOOL=ON" in (tmp_path / "build/build/CMakeCache.txt").read_text()
    assert not list(tmp_path.glob("build/**/*.o"))
    assert not project.wheels("linux-cpu")


@pytest.mark.linux
def test_a_misspelt_option_gets_a_suggestion(project):
    assert "Did you mean USE_MKLDNN?" in project.torchkiln(*CONFIGURE, "--set=USE_MKLDN=ON", status=2).stderr


@pytest.mark.linux
def test_a_withdrawn_option_does_not_linger_and_the_rebuild_is_announced(project):
    project.torchkiln("build", "linux-cpu", "--set=USE_OBSERVERS=ON")
    assert project.record("linux-cpu").effective["USE_OBSERVERS"] == "ON"
    said = project.torchkiln("build", "linux-cpu").stderr
    assert project.record("linux-cpu").effective["USE_OBSERVERS"] == "OFF"
    assert "is rebuilt after a change to USE_OBSERVERS (ON -> unset)" in said
