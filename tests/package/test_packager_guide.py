"""docs/guides/packager.md, followed to its end on the miniature."""

import os
import re
import shutil
import sys
from pathlib import Path

import pytest
from package import samples
from support import miniature, stand_ins
from support.files import write

pytestmark = [pytest.mark.linux, pytest.mark.slow]

# The miniature is release 2.7.0. It lacks fmt, and has too little of torch for most probes, for upstream's tests
# and for the operators with which a build tries torchvision.
FITTED = {
    "2.6.0": miniature.RELEASE,
    "torchvision,": "",
    "pytorch torchvision": "pytorch",
    "third_party/fmt": "third_party/gloo",
    "torchkiln probe": "torchkiln probe --only import --only pip-check",
}
MORE_CONFIG = f'blas = "openblas"{stand_ins.SMOKE}'
PATCHES = {
    "acme-defaults.patch": stand_ins.TENSOR_PATCH,
    "fmt-12.patch": "Theirs\n\n--- /dev/null\n+++ b/NEWS\n@@ -0,0 +1 @@\n+12\n",
}


def blocks(language):
    page = (miniature.REPOSITORY / "docs/guides/packager.md").read_text()
    for written, fitted in FITTED.items():
        assert written in page
        page = page.replace(written, fitted)
    return re.findall(rf"(?s)```{language}\n(.*?)```", page)


def test_the_page_ends_with_an_environment_that_has_the_packagers_torch(project, tmp_path):
    (config,) = blocks("toml")
    write(project.path, {"torchkiln.toml": config + MORE_CONFIG, miniature.SERIES: blocks("text")[1]})
    write(project.path / miniature.SERIES.parent, PATCHES)
    env = stand_ins.torchaudio(tmp_path)
    programs = [Path(sys.executable).parent, samples.micromamba_program().parent, os.environ["PATH"]]
    env |= {"PATH": os.pathsep.join(map(str, programs)), "MAMBA_ROOT_PREFIX": str(tmp_path / "mamba")}
    build, publish, use = blocks("sh")

    project.run("bash", "-ec", build, env=env)
    shutil.copytree(project.path / "dist/linux-cpu", project.path / "published")
    project.run("bash", "-ec", publish, env=env)
    assert project.run("bash", "-ec", use, env=env).stdout.endswith("\n2.7.0+acme1\n")

    made = sorted(path.name.partition("-")[0] for path in project.path.glob("dist/conda/linux-64/*.conda"))
    assert made == ["libtorch", *["pytorch"] * 2, *["torchaudio"] * 2]
    code = "import torch, torchaudio; print(torch.VENDOR, torchaudio.answer)"
    assert project.run("env/bin/python", "-I", "-c", code).stdout == "acme 42\n"
    assert len(list(project.path.glob("dist/libtorch/*.zip"))) == 1
    assert len(list(project.path.glob("dist/index/acme1/*/*.whl"))) == 4
