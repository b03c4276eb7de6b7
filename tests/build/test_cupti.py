import json
import zipfile

import pytest
from support import miniature, tools
from support.running import run_program

pytestmark = pytest.mark.linux
QUICK = ("build", "linux-cuda", *miniature.build_arguments("cuda"))
VERSION = "import torch; print(torch._C._cupti_version())"


def check(project, tmp_path, linkage):
    """The wheel's requirements and file names, once it is seen to pass the audit and to import with no driver."""
    (wheel,) = project.wheels("linux-cuda")
    (audited,) = json.loads(project.torchkiln("audit", wheel, "--strict", "--format=json").stdout)["artifacts"]
    assert audited["facts"]["cupti"] == linkage
    version = run_program([miniature.install(wheel, tmp_path / "venv"), "-I", "-c", VERSION]).stdout
    assert (int(version) > 0) == (linkage != "none")
    with zipfile.ZipFile(wheel) as archive:
        return " ".join(audited["facts"]["requirements"]), archive.namelist()


def test_shared(tmp_path_factory, tmp_path):
    project = miniature.built(tmp_path_factory, "linux-cuda")
    requirements, names = check(project, tmp_path, "shared")
    assert "nvidia-cuda-cupti-cu12>=12.6,<12.7" in requirements
    assert not [name for name in names if "cupti" in name]
    assert project.record("linux-cuda").version == "2.7.0+cu126.quick"
    assert "2 passed" in project.torchkiln("probe", "--only=import,decoys").stdout


@pytest.mark.parametrize(("mode", "linkage"), [("bundled", "bundled"), ("static", "static"), ("off", "none")])
def test_the_other_modes(project, tmp_path, mode, linkage):
    options = []
    if mode == "static":
        library, include = tools.static_cupti(), tools.cuda_lib().with_name("include")
        options = [f"--cuda-home={tools.cuda_prefix()}", f"--set=CUPTI_LIBRARY_PATH={library}"]
        options.append(f"--set=CUPTI_INCLUDE_DIR={include}")
    project.torchkiln(*QUICK, "--cupti", mode, *options)
    requirements, names = check(project, tmp_path, linkage)
    assert "cupti" not in requirements
    assert ("torch/lib/libcupti.so.12" in names) == (mode == "bundled")


def test_asked_for_and_absent_is_an_error(project):
    said = project.torchkiln(*QUICK, "--cupti=static", "--cuda-home", tools.cuda_prefix(), status=1).stderr
    assert "no CUPTI libcupti_static.a" in said
