"""Gather a release's files, and publish them."""

import shutil
import subprocess
from pathlib import Path

from ci import github
from ci.github import DIST
from ci.steps import setting
from torchkiln.core import files
from torchkiln.errors import KilnError
from torchkiln.formats import record
from torchkiln.package import index
from torchkiln.verify.upstream import results

FOLDER = Path("release")
ASSET_BYTES = 2**31


def _tested_wheels(folder: Path) -> list[Path]:
    built = record.read(folder / record.FILE_NAME)
    if not results.read(folder / "test-merged" / "results.json").passed:
        raise KilnError(f"the tests of {built.target} did not pass", "Correct that before releasing it.")
    return [folder / wheel.file for wheel in built.wheels]


def gather() -> int:
    records = sorted(DIST.glob(f"*/{record.FILE_NAME}"))
    if not records:
        raise KilnError(f"{DIST} holds no build", "Download the run's artifacts into it.")
    wheels = [wheel for path in records for wheel in _tested_wheels(path.parent)]
    index.write(wheels, DIST / "index")  # This also holds each wheel to its record's hash.
    assets = {
        **{path.name: path for path in (*wheels, *DIST.glob("libtorch/*.zip"))},
        **{f"{path.parent.name}-{path.name}": path for path in (*records, *DIST.glob("conda/*/*.conda"))},
    }
    for name, path in assets.items():
        if path.stat().st_size >= ASSET_BYTES:
            raise KilnError(f"{name} is over GitHub's limit of 2 GiB", "Build for fewer architectures.")
    shutil.rmtree(FOLDER, ignore_errors=True)
    for name, path in assets.items():
        github.link_or_copy(path, FOLDER / name)
    sums = "".join(f"{files.sha256(FOLDER / name)}  {name}\n" for name in sorted(assets))
    files.write_if_changed(FOLDER / "SHA256SUMS", sums)
    github.summarise(f"The release holds:\n\n```text\n{sums}```", [])
    github.hand_over([DIST / "index"])
    return 0


def publish() -> int:
    command = ["gh", "release", "create", "--verify-tag", "--generate-notes", "--", setting("TAG")]
    return subprocess.run([*command, *sorted(FOLDER.iterdir())], check=False).returncode
