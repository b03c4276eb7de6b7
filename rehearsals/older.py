"""Configure PyTorch 1.13.1, the oldest real tree at hand, through the back end for setup.py.

With `rehearse source --setuptools`, it brackets the shape of the releases from 2.7 to 2.13. Options go to the build.
"""

from rehearsals import trees
from torchkiln import cli

# This tree has no source for these, or none of its own time.
_LEFT_OUT = ("FBGEMM", "ITT", "KINETO", "MKLDNN", "NNPACK", "PYTORCH_QNNPACK", "QNNPACK", "TENSORPIPE", "XNNPACK")
OPTIONS = [f"USE_{name}=OFF" for name in _LEFT_OUT]


def main(argv: list[str]) -> int:
    tree = trees.Tree("older.toml")
    folder = tree.folder()
    tree.show_stand_ins()
    options = ["--stop-after=configure", "--out=dist/rehearsal-older", *(f"--set={option}" for option in OPTIONS)]
    return cli.main(["build", trees.TARGET, f"--source={folder}", *options, *argv])
