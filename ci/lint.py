"""Check the workflows with actionlint and zizmor."""

import shutil
import subprocess
import sys

from ci.checkout import ROOT
from torchkiln import api
from torchkiln.cache import conda


def main() -> int:
    prefix = conda.ensure(api.load(), "actionlint", ["actionlint=1.7.12"]).path
    actionlint = shutil.which("actionlint", path=prefix / "bin") or str(prefix / "Library/bin/actionlint")
    workflows = sorted(map(str, ROOT.glob(".github/workflows/*.yml")))
    commands = ([actionlint, *workflows], ["zizmor", "--offline", "--quiet", ".github"])
    return max(subprocess.run(command, cwd=ROOT, check=False).returncode for command in commands)


if __name__ == "__main__":
    sys.exit(main())
