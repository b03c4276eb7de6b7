"""Gather what passed and fits, list the rest, and publish."""

import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path

from ci import choices, github, verdicts
from ci.github import DIST
from torchkiln import api
from torchkiln.core import files
from torchkiln.errors import KilnError
from torchkiln.model import record, targets
from torchkiln.wheel import index

FOLDER = Path("release")
NOTES = DIST / "release-notes.md"


def _candidates(target: targets.Target) -> Iterator[tuple[str, Path, str | None]]:
    """The name in the release, the file, and any reason to leave it out. Only wheels that passed have packages."""
    folder, wheels = DIST / target.name, verdicts.of_wheels(target)
    yield from ((wheel.name, wheel, reason) for wheel, reason in wheels.items())
    if None in wheels.values():
        yield from ((path.name, path, None) for path in sorted(folder.glob("libtorch/*.zip")))
        for path in (*sorted(folder.glob("conda/*/*.conda")), folder / record.FILE_NAME):
            yield f"{path.parent.name}-{path.name}", path, None


def _described(built: record.BuildRecord) -> str:
    commit = f" at `{built.source.commit}`" if built.source.commit else ""
    commit += " with local changes" if built.source.modified else ""
    gpus = f", with CUDA {built.cuda} for {' '.join(built.arch)}" if built.cuda else ""
    return f"- `{built.target}`: torch {built.version} from the {built.source.kind}{commit}{gpus}"


def gather() -> int:
    assets: dict[str, Path] = {}
    included, left_out = [], []
    for target in choices.targets():
        folder = DIST / target.name
        if not (folder / record.FILE_NAME).is_file():
            left_out.append(f"- `{target.name}`: it was not built")
            continue
        for name, path, objection in _candidates(target):
            clash = f"{assets[name].parts[1]} has a file of that name" if name in assets else None
            if reason := objection or verdicts.too_large(path) or clash:
                left_out.append(f"- `{name}` of `{target.name}`: {reason}")
            else:
                assets[name] = path
        if folder / record.FILE_NAME in assets.values():
            included.append(_described(record.read(folder / record.FILE_NAME)))
            packages = {"conda package": "conda/*/*.conda", "libtorch archive": "libtorch/*.zip"}
            absent = (kind for kind, pattern in packages.items() if not any(folder.glob(pattern)))
            left_out += [f"- the {kind} of `{target.name}`: it could not be made" for kind in absent]
    if all(path.name == record.FILE_NAME for path in assets.values()):
        raise KilnError("\n".join(["there is nothing to release:", *left_out]), "Look at the logs of the failed jobs.")
    # This also holds each wheel to its record's hash.
    index.write(api.load(), [path for path in assets.values() if path.suffix == ".whl"], DIST / "index")
    shutil.rmtree(FOLDER, ignore_errors=True)
    for name, path in assets.items():
        github.link_or_copy(path, FOLDER / name)
    sums = "".join(f"{files.sha256(FOLDER / name)}  {name}\n" for name in sorted(assets))
    files.write_if_changed(FOLDER / "SHA256SUMS", sums)
    rest = ["", "## Left out", "", *left_out] if left_out else []
    files.write_if_changed(NOTES, "\n".join(["## Builds", "", *included, *rest, ""]))
    github.summarise(f"The release holds:\n\n```text\n{sums}```", [NOTES])
    github.hand_over([DIST / "index"])
    return 0


def publish() -> int:
    """When failed jobs are run again, the release exists already, and gains what has passed since."""
    tag, assets, notes = choices.setting("TAG"), sorted(FOLDER.iterdir()), f"--notes-file={NOTES}"
    if _gh("view", "--", tag):
        return _gh("create", "--verify-tag", "--generate-notes", notes, "--", tag, *assets)
    return _gh("upload", "--clobber", "--", tag, *assets) or _gh("edit", notes, "--", tag)


def _gh(*words: str | Path) -> int:
    return subprocess.run(["gh", "release", *words], check=False).returncode
