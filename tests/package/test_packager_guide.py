"""docs/guides/packager.md, followed to its end on the miniature."""

import os
import re
import shutil
import sys
from pathlib import Path

import pytest
from package import samples
from support import miniature
from support.small_wheels import write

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
MORE_CONFIG = """blas = "openblas"
[suites.smoke]
files = ["test_operators.py"]
select = ["*"]
"""
PATCHES = {
    "acme-defaults.patch": """Ours

--- a/torch/__init__.py
+++ b/torch/__init__.py
@@ -20,2 +20,4 @@
 __version__ = version.__version__
 call = _C._call
+VENDOR = "acme"
+tensor = lambda values: __import__("array").array("d", values)
""",
    "fmt-12.patch": "Theirs\n\n--- /dev/null\n+++ b/NEWS\n@@ -0,0 +1 @@\n+12\n",
}
SETUP = """
import torch
from setuptools import Extension, setup
home = torch.__path__[0]
linked = dict(library_dirs=[home + "/lib"], libraries=["torch_cpu"])
module = Extension("{name}._C", ["module.cpp"], [home + "/include"], **linked)
setup(name="{name}", version="{version}", packages=["{name}"], ext_modules=[module])
"""
# A build tries torchaudio with this filter, on what the first patch gives for a tensor.
FUNCTIONAL = """
import torch
def lfilter(signal, a, b):
    out = [0.0]
    for now, before in zip(signal, [0.0, *signal]):
        out.append((b[0] * now + b[1] * before - a[1] * out[-1]) / a[0])
    return torch.tensor(out[1:])
"""
# What torchkiln looks for in torchaudio, to see that its default options were obeyed.
SHOWN = 'char shown[] = "GOMP_";'


def blocks(language):
    page = (miniature.REPOSITORY / "docs/guides/packager.md").read_text()
    for written, fitted in FITTED.items():
        assert written in page
        page = page.replace(written, fitted)
    return re.findall(rf"(?s)```{language}\n(.*?)```", page)


def stand_in(folder):
    """A repository for torchaudio, and the variable that names it."""
    name, version = "torchaudio", miniature.RELEASE
    contents = {
        "src/torchaudio/__init__.py": "",
        "setup.py": SETUP.format(name=name, version=version),
        "module.cpp": samples.MODULE + SHOWN,
        f"{name}/__init__.py": "from . import functional\nfrom ._C import answer\n",
        f"{name}/functional.py": FUNCTIONAL,
        "version.txt": version,
    }
    write(folder / name, contents)
    for command in ("init --quiet", "add .", "commit --quiet --message=All", f"tag v{version}"):
        miniature.git(folder / name, *command.split())
    return {f"TORCHKILN_{name.upper()}_REMOTE": str(folder / name)}


def test_the_page_ends_with_an_environment_that_has_the_packagers_torch(project, tmp_path):
    (config,) = blocks("toml")
    write(project.path, {"torchkiln.toml": config + MORE_CONFIG, miniature.SERIES: blocks("text")[1]})
    write(project.path / miniature.SERIES.parent, PATCHES)
    env = stand_in(tmp_path)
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
