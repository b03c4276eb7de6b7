"""Where the libraries that get bundled or linked in come from, and their licences."""

import csv
import importlib.metadata
import shutil
from collections.abc import Mapping
from pathlib import Path

import msgspec

from torchkiln.cache import conda
from torchkiln.core import console, files, process
from torchkiln.core.shell import Shell
from torchkiln.model.sbom import Component, Role, purl
from torchkiln.wheel import spdx
from torchkiln.wheel.archive import Wheel


class _CondaRecord(msgspec.Struct):
    name: str
    version: str
    build: str = ""
    subdir: str = ""
    sha256: str | None = None
    files: list[str] = []
    license: str | None = None
    extracted_package_dir: str | None = None


class _Package(msgspec.Struct, frozen=True, kw_only=True):
    texts: dict[str, Path]
    label: str = "-"
    version: str | None = None
    purl: str | None = None
    sha256: str | None = None
    licence: str | None = None


def add(shell: Shell, wheel: Wheel, bundled: Mapping[str, Path], role: Role = "bundled") -> None:
    """Copy each library's licence into the wheel, and list where the libraries came from."""
    if not bundled:
        return
    folder = wheel.dist_info / "licenses" / role
    folder.mkdir(parents=True, exist_ok=True)
    rows = []
    for name, library in sorted(bundled.items()):
        real, stem = library.resolve(), name.partition(".")[0]
        package = _from_conda(real) or _from_wheel(real) or _from_debian(shell, real) or _Package(texts=_nearby(real))
        licence = spdx.licence_of(stem, package.licence, package.texts)
        if licence is None:
            console.warn(f"found no licence for {library}; put a LICENSE file in its folder or the one above")
        rows.append((name, package.label, licence or "not known"))
        copy_texts(package.texts | spdx.common_texts(licence), folder / stem)
        wheel.components.append(
            Component(
                role=role,
                name=name,
                path=(wheel.lib / name).relative_to(wheel.root).as_posix() if role == "bundled" else "",
                version=package.version,
                purl=package.purl,
                sha256=files.sha256(real),
                licence=licence,
                notes=(("package-sha256", package.sha256 or ""),),
            )
        )
    with (folder / "README.txt").open("ab") as listing:
        listing.write(console.table(("library", "origin", "licence"), rows).encode() + b"\n")


def copy_texts(texts: Mapping[str, Path], folder: Path) -> None:
    for name, text in texts.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(text, folder / name)


def _from_conda(library: Path) -> _Package | None:
    prefix = next((parent for parent in library.parents if (parent / "conda-meta").is_dir()), None)
    if prefix is None:
        return None
    wanted = library.relative_to(prefix).as_posix()
    for path in sorted(prefix.glob("conda-meta/*.json")):
        record = msgspec.json.decode(path.read_bytes(), type=_CondaRecord)
        if wanted not in record.files:
            continue
        texts = {Path(name).name: prefix / name for name in record.files if "share/licenses/" in name}
        store = prefix / conda.LICENCES / record.name
        if not store.is_dir() and record.extracted_package_dir:  # The user's own environment.
            store = Path(record.extracted_package_dir, "info", "licenses")
        texts |= {text.relative_to(store).as_posix(): text for text in store.rglob("*")}
        return _Package(
            texts={name: text for name, text in texts.items() if text.is_file()},
            label=f"conda package {record.name} {record.version}",
            version=record.version,
            purl=purl("conda", record.name, record.version, build=record.build, subdir=record.subdir),
            sha256=record.sha256,
            licence=record.license,
        )
    return None


def _from_wheel(library: Path) -> _Package | None:
    """NVIDIA's and Intel's libraries may come from wheels. An installer's RECORD can lead out of its folder."""
    for info in (info for folder in library.parents for info in sorted(folder.glob("*.dist-info"))):
        found = importlib.metadata.Distribution.at(info)
        names = (
            row[0].rpartition("../")[2] for row in csv.reader((found.read_text("RECORD") or "").splitlines()) if row
        )
        if any(library.as_posix().endswith(f"/{name}") for name in names):
            stated = [line for field in ("License-Expression", "License") for line in found.metadata.get_all(field, [])]
            return _Package(
                texts=spdx.distribution_texts(info),
                label=f"wheel {found.name} {found.version}",
                version=found.version,
                purl=purl("pypi", found.name, found.version),
                licence=next(iter(stated), None),
            )
    return None


def _from_debian(shell: Shell, library: Path) -> _Package | None:
    if not library.is_relative_to("/usr") or not shell.which("dpkg-query"):
        return None
    # Debian lists some files under /lib, which is a link to /usr/lib.
    search = ["dpkg-query", "--search", str(library), str(library).removeprefix("/usr")]
    owner = process.run(shell, search, check=False).stdout.partition(": ")[0]
    name = owner.partition(":")[0]
    text = Path("/usr/share/doc", name, "copyright")
    if not (name and text.is_file()):
        return None
    version = process.run(shell, ["dpkg-query", "--show", "--showformat=${Version}", owner], check=False).stdout or None
    return _Package(
        texts={text.name: text},
        label=f"Debian package {name}",
        version=version,
        purl=purl("deb", f"debian/{name}", version),
    )


def _nearby(library: Path) -> dict[str, Path]:
    """Licence files beside a library or its ``lib`` folder, or the EULA of the toolkit that holds it."""
    found = {name: path for folder in library.parents[:2] for name, path in spdx.texts_in(folder).items()}
    return found | {path.name: path for folder in library.parents[2:4] if (path := folder / "EULA.txt").is_file()}
