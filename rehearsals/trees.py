"""Real PyTorch trees for the rehearsals: the pieces of the assembled source, with those of a file in this folder."""

from pathlib import Path

from msgspec.structs import replace

from torchkiln import api
from torchkiln.cache import folders
from torchkiln.core import console, files, tables
from torchkiln.core.shell import Shell
from torchkiln.source import diffs, mirror, series
from torchkiln.source.patching import Overlay

HERE = Path(__file__).parent
TARGET = "linux-cpu"
_WITH_EVERY_PIECE = "linux-cuda"


class Additions(tables.Table, frozen=True, kw_only=True):
    pieces: tuple[mirror.Piece, ...]
    without: tuple[str, ...] = ()
    """The assembled source's pieces whose file names start like this are left out."""
    nested: tuple[str, ...] = ()
    """Folders that become repositories of their own, as every project directly under third_party does."""
    patches: tuple[str, ...]
    """Patches of the built-in series that the tree carries itself, so that it looks like upstream's to a build."""
    files: dict[str, str]
    """A file of the tree, and the file in stand_ins/ that it is a copy of."""
    stand_ins: dict[str, str]
    """What no source is served for, and what the tree has in its place."""


class Tree:
    def __init__(self, name: str) -> None:
        self.additions = extra = tables.convert(tables.read_toml(HERE / name), Additions, name)
        target = replace(api.load(HERE).config.target(_WITH_EVERY_PIECE), release=mirror.releases()[-1])
        base = mirror.pieces(target)
        kept = tuple(piece for piece in base.pieces if not piece.file.rpartition("/")[2].startswith(extra.without))
        self.recipe = replace(base, pieces=kept + extra.pieces)
        built_in = {entry.name: entry.path for entry in series.load(Shell.here(), target.release).entries}
        self._patches = [diffs.read(built_in[name]) for name in extra.patches]
        self._files = {place: (HERE / "stand_ins" / name).read_bytes() for place, name in extra.files.items()}
        self.key = files.digest(self.recipe, extra.nested, [patch.sha256 for patch in self._patches], self._files)[:8]

    def assemble(self, folder: Path) -> None:
        mirror.assemble(api.load(), self.recipe, folder)
        overlay = Overlay(api.load(), folder)
        for patch in self._patches:
            overlay.apply(patch)
        patched = {name: content.data for name, content in overlay.changes.items() if content}
        for name, data in (patched | self._files).items():
            files.write_if_changed(folder / name, data)

    def folder(self) -> Path:
        """The assembled tree, in the cache."""
        return folders.made_once(api.load(), api.load().cache_dir / "rehearsals" / f"tree-{self.key}", self.assemble)

    def show_stand_ins(self) -> None:
        console.info(console.table(("no source is served for", "stand-in"), list(self.additions.stand_ins.items())))
