"""The licences of libraries that get bundled."""

import re
import shutil
from collections.abc import Mapping
from pathlib import Path

import msgspec

from torchkiln.core import _ambient, console, process
from torchkiln.rewrite.wheel import Wheel

_LICENCE_FILE = re.compile(r"licen[cs]e|copying|copyright|eula", re.IGNORECASE)


class _CondaRecord(msgspec.Struct):
    name: str
    version: str
    files: list[str] = []
    license: str | None = None
    extracted_package_dir: str | None = None


def add(wheel: Wheel, bundled: Mapping[str, Path]) -> None:
    """Copy each library's licence into the wheel and list where the libraries came from."""
    if not bundled:
        return
    folder = wheel.dist_info / "licenses" / "bundled"
    folder.mkdir(parents=True, exist_ok=True)
    rows = []
    for name, library in sorted(bundled.items()):
        real, own = library.resolve(), folder / name.partition(".")[0]
        origin, texts = _from_conda(real) or _from_debian(real) or ("-", _nearby(real))
        rows.append((name, origin))
        if not texts and origin == "-":
            console.warn(f"found no licence for {library}; put a LICENSE file in its folder or the one above")
        for relative, text in texts.items():
            (own / relative).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(text, own / relative)
    with (folder / "README.txt").open("ab") as listing:
        listing.write(console.table(("library", "origin"), rows).encode() + b"\n")


def _from_conda(library: Path) -> tuple[str, dict[str, Path]] | None:
    prefix = next((parent for parent in library.parents if (parent / "conda-meta").is_dir()), None)
    if prefix is None:
        return None
    wanted = library.relative_to(prefix).as_posix()
    for path in sorted(prefix.glob("conda-meta/*.json")):
        record = msgspec.json.decode(path.read_bytes(), type=_CondaRecord)
        if wanted in record.files:
            texts = {Path(name).name: prefix / name for name in record.files if "share/licenses/" in name}
            if record.extracted_package_dir:
                store = Path(record.extracted_package_dir, "info", "licenses")
                texts |= {text.relative_to(store).as_posix(): text for text in store.rglob("*")}
            origin = f"conda package {record.name} {record.version}, {record.license or 'licence not stated'}"
            return origin, {name: text for name, text in texts.items() if text.is_file()}
    return None


def _from_debian(library: Path) -> tuple[str, dict[str, Path]] | None:
    if not library.is_relative_to("/usr") or not _ambient.which("dpkg-query"):
        return None
    package = process.run(["dpkg-query", "--search", library], check=False).stdout.partition(":")[0]
    text = Path("/usr/share/doc", package, "copyright")
    return (f"Debian package {package}", {text.name: text}) if package and text.is_file() else None


def _nearby(library: Path) -> dict[str, Path]:
    """Licence files beside a library or its ``lib`` folder, or the EULA of the toolkit that holds it."""
    close = (path for folder in library.parents[:2] for path in sorted(folder.iterdir()))
    found = [path for path in close if _LICENCE_FILE.match(path.name)]
    found += [folder / "EULA.txt" for folder in library.parents[2:4]]
    return {path.name: path for path in found if path.is_file()}
