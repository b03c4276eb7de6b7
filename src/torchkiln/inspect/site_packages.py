"""The folders that an environment's Python imports from, and their distributions. None of its code is run."""

import ast
import base64
import csv
import os
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import msgspec
from packaging.utils import canonicalize_name
from packaging.version import Version

from torchkiln.core import files
from torchkiln.core.archives import is_inside
from torchkiln.core.shell import Shell
from torchkiln.inspect import interpreter
from torchkiln.model.versions import version_of

SET_ASIDE = "~"
"""pip begins a folder's name with this while it replaces the folder. Nothing can import it."""
_MAX_TEXT_BYTES = 2**25
_SITES = (
    "lib/{python}/site-packages",
    "lib64/{python}/site-packages",
    "Lib/site-packages",
    "local/lib/{python}/dist-packages",
    "lib/{python}/dist-packages",
    "lib/python3/dist-packages",
)
_ADDED_SITE = re.compile(r"""addsitedir\(r?['"]([^'"]+)['"]\)""")
_FINDER = re.compile(r"import (__editable___\w+_finder)\b")
_MAPPING = re.compile(r"(?m)^MAPPING\b[^=\n]*= *(\{.*\})")


def text_of(path: Path) -> str:
    """Empty for what cannot be read, and for a pipe, which would never end."""
    with suppress(OSError):
        if path.is_file():
            with path.open(encoding="utf-8-sig", errors="replace") as stream:
                return stream.read(_MAX_TEXT_BYTES)
    return ""


@dataclass(frozen=True)
class Distribution:
    info: Path
    """Its ``.dist-info`` or ``.egg-info``."""
    name: str
    version: str

    @cached_property
    def record(self) -> str:
        return text_of(self.info / "RECORD")

    @cached_property
    def files(self) -> dict[str, tuple[str, str]]:
        """Those in its site-packages, each with the hash and the size that it was installed with."""
        with suppress(csv.Error):
            rows = ([*row, "", ""] for row in csv.reader(self.record.splitlines()) if row)
            return {row[0]: (row[1], row[2]) for row in rows if is_inside(row[0])}
        return {}

    def has_intact(self, name: str) -> bool:
        """Whether that file is as it was installed."""
        path, (stated, size) = self.info.parent / name, self.files.get(name, ("", ""))
        with suppress(OSError):
            if path.is_file() and size in ("", str(path.stat().st_size)):
                digest = base64.urlsafe_b64encode(bytes.fromhex(files.sha256(path))).decode().rstrip("=")
                return stated.rstrip("=") == f"sha256={digest}"
        return False

    @cached_property
    def requirements(self) -> tuple[str, ...]:
        """As written, for every platform and extra."""
        headers = text_of(self.info / "METADATA").partition("\n\n")[0]
        return tuple(re.findall(r"(?im)^Requires-Dist: *(.*)", headers))

    @property
    def requires_torch(self) -> bool:
        return any(re.match(r"(?i)torch(?![\w.-])(?!.*\bextra *==)", line) for line in self.requirements)

    @property
    def installer(self) -> str:
        return text_of(self.info / "INSTALLER").strip().lower()

    @property
    def origin(self) -> "Origin | None":
        """The file, folder or repository that it was installed from, if that was not an index."""
        with suppress(msgspec.DecodeError, RecursionError):
            return msgspec.json.decode(text_of(self.info / "direct_url.json"), type=Origin)
        return None


class Origin(msgspec.Struct, frozen=True):
    """``direct_url.json``"""

    url: str = ""
    dir_info: dict[str, bool] | None = None
    vcs_info: dict[str, str] | None = None

    @property
    def is_editable(self) -> bool:
        return bool(self.dir_info and self.dir_info.get("editable"))


def name_in(requirement: str) -> str:
    return canonicalize_name(re.split(r"[^\w.-]", requirement.strip())[0])


def listed(site: Path) -> dict[str, list[Distribution]]:
    """By name, all that have a record there. An installer may have put one version over another."""
    found = defaultdict(list)
    for info in sorted(site.glob("*-*.*-info")):
        name, version, *_ = *info.stem.split("-"), ""
        if not name.startswith(SET_ASIDE):
            found[str(canonicalize_name(name))].append(Distribution(info, name, version))
    return found


def installed(site: Path) -> dict[str, Distribution]:
    """By name. Where several versions are listed, it is the one that the files on disk bear out."""
    return {name: max(found, key=_likelihood) if found[1:] else found[0] for name, found in listed(site).items()}


def _likelihood(distribution: Distribution) -> tuple[bool, float, Version]:
    site, public = distribution.info.parent, distribution.version.partition("+")[0]
    stated = re.search(rf"""['"]{re.escape(public)}['"+]""", text_of(site / distribution.name / "version.py"))
    sizes = {name: size for name, (_, size) in distribution.files.items() if size and "-info/" not in name}
    fitting = sum(_size(site / name) == size for name, size in sizes.items())
    return bool(stated), fitting / max(len(sizes), 1), version_of(public)


def _size(path: Path) -> str | None:
    with suppress(OSError, ValueError):
        return str(path.stat().st_size)
    return None


class Place(NamedTuple):
    folder: Path
    link: Path | None = None
    """The ``.pth`` file that leads to a project's folder, or the folder itself if PYTHONPATH does."""
    only: str | None = None
    """The one package or module that is imported from there, if the others are not."""


def import_path(shell: Shell, folder: Path) -> list[Place]:
    """`folder` is an environment or its site-packages. The first place that has a package wins."""
    own = _sites_in(folder, "python3*") or [folder]
    # A prefix may hold several Pythons. The one that has torch is meant.
    meant = next((site for site in own if any(site.glob("torch/"))), own[0])
    own = [site for site in own if site == meant or site.parent.name in (meant.parent.name, "python3")]
    places: dict[tuple[Path, str | None], Place] = {}
    environment = interpreter.around(folder)
    if environment and environment.python:
        for named in filter(os.path.isdir, shell.env.get("PYTHONPATH", "").split(os.pathsep)):
            first = shell.path(named).resolve()
            # Python reads no .pth file there.
            places[first, None] = Place(first, None if any(first.glob("*.dist-info")) else first)
        if not environment.is_venv:
            own = [*_user_sites(shell, meant.parent.name), *own]
    for site in (*own, *_system_sites(shell, meant)):
        _add_site(site, places)
    return list(places.values())


def _user_sites(shell: Shell, python: str) -> list[Path]:
    """What ``pip install --user`` fills. It comes before the packages of a conda environment or of the system."""
    env = shell.env
    if env.get("PYTHONNOUSERSITE") or not re.fullmatch(r"python3\.\d+t?", python):
        return []
    return _sites_in(Path(env.get("PYTHONUSERBASE") or shell.home / ".local"), python)


def _sites_in(prefix: Path, python: str) -> list[Path]:
    return [site.resolve() for pattern in _SITES for site in sorted(prefix.glob(pattern.format(python=python)))]


def _system_sites(shell: Shell, site: Path) -> list[Path]:
    """What a venv that was made with ``--system-site-packages`` sees beside its own."""
    lines = "\n".join(text_of(prefix / "pyvenv.cfg") for prefix in site.parents[1:3]).splitlines()
    settings = {key.strip().lower(): value.strip() for key, _, value in (line.partition("=") for line in lines)}
    if settings.get("include-system-site-packages", "").lower() != "true" or not settings.get("home"):
        return []
    # The interpreter that the venv names may itself be a link into its installation.
    python, home = site.parent.name, Path(settings["home"])
    home = Path(os.path.realpath(home / python)).parent
    pattern = python if re.fullmatch(r"python[\d.]+t?", python) else "python3*"
    return [*_user_sites(shell, python), *_sites_in(home.parent if home.name == "bin" else home, pattern)]


def _add_site(site: Path, places: dict[tuple[Path, str | None], Place]) -> None:
    if (site, None) in places:
        return
    places[site, None] = Place(site)
    for link in sorted(site.glob("[!.]*.pth")):
        for place in linked_by(link):
            if place.only is None and any(place.folder.glob("*.dist-info")):
                _add_site(place.folder, places)
            else:
                places.setdefault((place.folder, place.only), place)


def linked_by(link: Path) -> Iterator[Place]:
    """The folders that a ``.pth`` file lists, or that setuptools' hook for an editable install maps."""
    for line in text_of(link).splitlines():
        named: list[tuple[Path, str | None]] = []
        if finder := _FINDER.match(line):
            named = [(path.parent, path.name) for path in _mapped(link.with_name(f"{finder[1]}.py"))]
        elif line.startswith(("import ", "import\t")):
            named = [(Path(folder), None) for folder in _ADDED_SITE.findall(line)]
        elif line.strip() and not line.startswith("#"):
            named = [(link.parent / line.rstrip(), None)]
        # Path.is_dir would raise for a folder that may not be read, or for a name that is too long.
        yield from (Place(path.resolve(), link, only) for path, only in named if os.path.isdir(path))  # noqa: PTH112


def _mapped(finder: Path) -> list[Path]:
    match = _MAPPING.search(text_of(finder))
    with suppress(ValueError, SyntaxError, TypeError, AttributeError, RecursionError):
        return [Path(path) for path in ast.literal_eval(match[1] if match else "{}").values()]
    return []
