"""A project's source archive from the package index, as a file: asking pip for it would run its ``setup.py``."""

from contextlib import suppress
from pathlib import Path

from packaging.utils import InvalidSdistFilename, parse_sdist_filename
from packaging.version import Version

from torchkiln.cache import download, pypi, rules
from torchkiln.core import files
from torchkiln.core.tables import convert, read_toml
from torchkiln.errors import KilnError, UsageError
from torchkiln.model.context import Context
from torchkiln.model.extensions import Row, Tarball

_OTHERWISE = "Give its folder, its archive, or its repository as git+URL."


def fetch(ctx: Context, name: str, version: str, row: Row | None) -> Path:
    """A version with no pin of ours is held to the checksum that the index gave when it was first asked."""
    pinned: Tarball | None = row.sdists.get(version) if row else None
    if pinned is None:
        noted = pypi.choice_file(ctx, "sdist", name, version).with_suffix(".toml")
        if not noted.is_file():
            found = _on_the_index(ctx, name, version)
            files.write_if_changed(noted, f"file = {found.file!r}\nsha256 = {found.sha256!r}\n")
        pinned = convert(read_toml(noted), Tarball, str(noted))
    return download.from_index(ctx, name, pinned.file, pinned.sha256)


def _on_the_index(ctx: Context, name: str, version: str) -> Tarball:
    if ctx.offline:
        raise rules.Absent([f"the source of {name} {version}"])
    try:
        with download.scratch_folder(ctx) as scratch:
            addresses = download.listed(ctx, name, scratch / "page")
    except download.Gone:
        raise UsageError(f"the package index has no project {name}", f"Check the name. {_OTHERWISE}") from None
    archives = {}
    for file_name in addresses:
        with suppress(InvalidSdistFilename):
            project, its_version = parse_sdist_filename(file_name)
            if project == name:
                archives[its_version] = file_name
    if Version(version) not in archives:
        newest = ", ".join(map(str, sorted(archives)[-5:]))
        remedy = f"The newest that it has are {newest}. {_OTHERWISE}" if archives else _OTHERWISE
        raise UsageError(f"the package index has no source archive of {name} {version}", remedy)
    file_name = archives[Version(version)]
    checksum = download.checksum_in(addresses[file_name])
    if checksum is None:
        raise KilnError(f"the package index gives no checksum for {file_name}", "Download it, and give the file.")
    return Tarball(file=file_name, sha256=checksum)
