"""What stands in for upstream's other files, beside the miniature: a torchaudio, and an official wheel."""

import re

from package import samples
from support import indexes, miniature, venvs
from support.editing import unpacked
from support.files import write

from torchkiln import api
from torchkiln.cache import pypi

UNLISTED = "2.7.2"
"""PyPI has no wheel of this release, so its official wheels are sought on upstream's own index."""
TENSOR_PATCH = """Give the miniature what a build needs to try torchaudio

--- a/torch/__init__.py
+++ b/torch/__init__.py
@@ -20,2 +20,5 @@
 __version__ = version.__version__
 call = _C._call
+VENDOR = "acme"
+manual_seed = __import__("random").seed
+tensor = lambda values: __import__("array").array("d", values)
"""
SMOKE = """
[suites.smoke]
files = ["test_operators.py"]
select = ["*"]
"""
SETUP = """
import torch
from setuptools import Extension, setup
home = torch.__path__[0]
linked = dict(library_dirs=[home + "/lib"], libraries=["torch_cpu"])
module = Extension("{name}._C", ["module.cpp"], [home + "/include"], **linked)
setup(name="{name}", version="{version}", packages=["{name}"], ext_modules=[module])
"""
# A build tries torchaudio with this filter, on what TENSOR_PATCH gives for a tensor.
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


def torchaudio(folder):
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


def prepare(project):
    """Give the project's miniature what torchaudio's probe calls, and a smoke suite of its own one test file."""
    write(project.path / miniature.SERIES.parent, {"series": "own.patch\n", "own.patch": TENSOR_PATCH})
    with (project.path / "torchkiln.toml").open("a") as settings:
        settings.write(SMOKE)


def official(wheel, project, folder):
    """Have `project` build UNLISTED, with a CUDA 12.6 wheel as its official one. Return that, and the variable."""
    settings = project.path / "torchkiln.toml"
    settings.write_text(settings.read_text().replace(miniature.RELEASE, UNLISTED).replace('blas = "openblas"', ""))
    version, pages = f"{UNLISTED}+cu126", folder / "index/cu126/torch"
    pages.mkdir(parents=True)
    with unpacked(wheel) as opened:
        stated = opened.torch / "version.py"
        stated.write_text(re.sub(r"(?m)^__version__ = .*", f"__version__ = {version!r}", stated.read_text()))
        opened.set_version(version)
        served = opened.pack(pages)
    # A cache holds such a wheel to the first that it saw, which would be an earlier test's.
    pypi.choice_file(api.load(), "base", version, venvs.VERSION, "linux-x86_64").unlink(missing_ok=True)
    (pages / "index.html").write_text(
        f'<a href="{served.as_uri()}#sha256={indexes.sha256(served.read_bytes())}">it</a>'
    )
    return served, {"TORCHKILN_TORCH_INDEX": str(folder / "index")}
