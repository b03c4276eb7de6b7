"""Build real PyTorch by the submodule route, from a local remote, then audit and test the wheel."""

import os
import subprocess
import sys

from rehearsals import remote
from torchkiln import config
from torchkiln.core import console


def main(argv: list[str]) -> int:
    repository = remote.ensure(config.load().target("linux-cpu"))
    console.info(console.table(("no source is served for", "stand-in"), list(remote.additions().stand_ins.items())))
    env = {**os.environ, **remote.ALLOW_LOCAL_SUBMODULES, "TORCHKILN_PYTORCH_REMOTE": repository.as_uri()}
    source = ["--source", "submodule", "--ref", remote.git(repository, "rev-parse", "HEAD")]
    command = [sys.executable, "-m", "torchkiln", "build", "linux-cpu", *source, "--out", "dist/rehearsal-source"]
    return subprocess.call([*command, *argv], env=env)
