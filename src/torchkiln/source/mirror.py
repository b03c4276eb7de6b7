"""A release put together from checksummed Debian and PyPI packages."""

from pathlib import Path

import msgspec

from torchkiln.cache import download, folders
from torchkiln.core import console, files, tables
from torchkiln.errors import KilnError, UsageError
from torchkiln.model import releases as known_releases
from torchkiln.model.context import Context
from torchkiln.model.targets import Target
from torchkiln.model.versions import version_of
from torchkiln.source import submodules
from torchkiln.source.origin import Origin, short_hash

RECIPES = files.DATA / "source" / "mirror"


class Piece(tables.Table, frozen=True, kw_only=True):
    file: str
    """A path in Debian's archive or, with `pypi`, the name of a file of that project."""
    pypi: str | None = None
    sha256: str
    take: dict[str, str]
    """A file or folder in the archive, and its place in the tree. An empty name is the top."""
    skip: tuple[str, ...] = ()
    """Folders of the tree to leave out."""
    backend: str | None = None
    machine: str | None = None

    def places(self, member: str) -> list[str]:
        found = [
            f"{place}/{member.removeprefix(name).lstrip('/')}".strip("/")
            for name, place in self.take.items()
            if _is_under(member, name)
        ]
        return [path for path in found if not any(_is_under(path, folder) for folder in self.skip)]

    def fetch(self, ctx: Context) -> Path:
        if self.pypi:
            return download.from_index(ctx, self.pypi, self.file, self.sha256)
        return download.from_debian(ctx, self.file, self.sha256)


class Recipe(tables.Table, frozen=True, kw_only=True):
    placeholders: tuple[str, ...] = ()
    """Empty files, for folders that must exist."""
    pieces: tuple[Piece, ...]


def _is_under(path: str, folder: str) -> bool:
    return not folder or path == folder or path.startswith(f"{folder}/")


def releases() -> list[str]:
    return sorted((path.stem for path in RECIPES.glob("*.toml")), key=version_of)


def refusal(target: Target) -> str | None:
    """Why the mirror cannot serve `target`, if it cannot."""
    if target.platform.system != "linux":
        return f"the mirror serves Linux targets only, not {target.name}"
    if target.release not in releases():
        return f"the mirror has PyTorch {', '.join(releases())}, not {target.release}"
    return None


def pieces(target: Target) -> Recipe:
    """The release's recipe, cut down to what `target` needs."""
    if reason := refusal(target):
        raise UsageError(reason, "Use --source submodule, or give --source a checkout or a release tarball.")
    path = RECIPES / f"{target.release}.toml"
    recipe = tables.convert(tables.read_toml(path), Recipe, str(path))
    needed = tuple(
        piece
        for piece in recipe.pieces
        if piece.backend in (None, target.backend) and piece.machine in (None, target.platform.machine)
    )
    return msgspec.structs.replace(recipe, pieces=needed)


def differences(target: Target) -> str:
    """How a wheel from the mirror differs from one from upstream's repository."""
    places = (place for piece in pieces(target).pieces for place in piece.take.values())
    lost = submodules.features_without(target, places)
    lacks = f"lacks {', '.join(lost)}, and " if lost else ""
    return (
        f"The mirror is PyTorch {target.release}. "
        f"It {lacks}has other versions of third-party libraries than upstream pins"
    )


def folder_for(ctx: Context, target: Target) -> Path:
    digest = short_hash(msgspec.json.encode(pieces(target)).decode())
    return ctx.cache_dir / "sources" / f"mirror-{target.release}-{digest}"


def obtain(ctx: Context, target: Target) -> Origin:
    folder = folders.made_once(ctx, folder_for(ctx, target), lambda into: assemble(ctx, pieces(target), into))
    commit = known_releases.release(target.release).pins.commit
    return Origin(kind="mirror", path=folder, release=target.release, commit=commit)


def assemble(ctx: Context, recipe: Recipe, folder: Path) -> None:
    console.step(f"Assembling the source from {len(recipe.pieces)} pinned packages")
    for piece, archive in zip(recipe.pieces, download.together(ctx, [one.fetch for one in recipe.pieces]), strict=True):
        folders.unpack(archive, folder, piece.places)
        for name, place in piece.take.items():
            if not (folder / place).exists():
                raise KilnError(f"{archive.name} has no {name}", "Correct the mirror's recipe.")
    for name in recipe.placeholders:
        files.write_if_changed(folder / name, b"")
