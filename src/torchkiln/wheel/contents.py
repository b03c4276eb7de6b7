"""Say in a wheel what it is made of: its SBOM, its licence expression and the licences' texts."""

import re
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path, PurePosixPath

from msgspec.structs import replace

from torchkiln.cache import folders
from torchkiln.core import console, files
from torchkiln.core.shell import Shell
from torchkiln.model import sbom
from torchkiln.model.sbom import Component
from torchkiln.wheel import licences, spdx, zips
from torchkiln.wheel.archive import Wheel
from torchkiln.wheel.spec import Provenance

_NO_COMMIT = re.compile(rb"""(?m)^git_version\b[^=\n]*= *(['"]Unknown['"]|None)""")


def state_commit(wheel: Wheel, provenance: Provenance | None) -> None:
    """The copy that is built has no ``.git``, so upstream's ``version.py`` calls its commit unknown."""
    if provenance and (commit := dict(provenance.source.notes).get("commit")):
        for path in wheel.root.glob("*/version.py"):
            path.write_bytes(_NO_COMMIT.sub(f"git_version = {commit!r}".encode(), path.read_bytes()))


def describe(shell: Shell, wheel: Wheel, provenance: Provenance | None, epoch: int) -> None:
    from torchkiln.wheel import cyclonedx  # It is slow to import, and every command would wait for it.

    if provenance and provenance.read is not None:
        _keep_own_licence(wheel, provenance.tree)
    own = spdx.stated_by(wheel)
    if provenance:
        patches = tuple(
            Component(role="patch", name=patch.name, sha256=patch.sha256, used=patch.status == "applied")
            for patch in provenance.patches
        )
        source = provenance.source
        wheel.components.append(replace(source, licence=own, children=(*source.children, *patches)))
        wheel.components += _third_parties(wheel, provenance)
        licences.add(shell, wheel, _linked_in(provenance), "static")
    expression = spdx.joined([own, *sorted(one.licence or "" for one in wheel.components if one.used)])
    spdx.state(wheel, expression)
    top = Component(
        role="wheel",
        name=wheel.name,
        version=str(wheel.version),
        purl=sbom.purl("pypi", wheel.name, str(wheel.version)),
        licence=expression,
        notes=tuple(("edit", edit) for edit in wheel.edits),
    )
    path = wheel.dist_info / "sboms" / f"{wheel.name}.cdx.json"
    files.write_if_changed(path, cyclonedx.render(top, wheel.components, epoch))


def _keep_own_licence(wheel: Wheel, tree: Path) -> None:
    """Upstream packs the licence of every project in its tree, used or not, as files or as one long text."""
    own = spdx.texts_in(tree)
    if not own:
        return
    for folder in wheel.dist_info.glob("licenses/*/"):
        if (tree / folder.name).is_dir():
            folders.remove_tree(folder)
    for name, path in spdx.distribution_texts(wheel.dist_info).items():
        if name in own:
            shutil.copyfile(own[name], path)
    wheel.edit_metadata(r"(?m)\nLicense-Expression:.*", "")


def _linked_in(provenance: Provenance) -> dict[str, Path]:
    headers = {
        name.partition("/")[0]: path
        for name in spdx.table().header_libraries
        for path in provenance.read or ()
        if path.match(name) and not path.is_relative_to(provenance.tree)
    }
    return headers | {path.name: path for path in provenance.archives}


def _third_parties(wheel: Wheel, provenance: Provenance) -> Iterator[Component]:
    """The submodules or pieces of the source, and each other folder with a licence of its own that was used."""
    tree, listed = provenance.tree, {one.path: one for one in provenance.folders}
    if provenance.read is None:
        names = zips.listing(tree)
    else:
        names = [path.relative_to(tree).as_posix() for path in provenance.read if path.is_relative_to(tree)]
    used = {folder for folder in _folders_of([*names, *zips.listing(wheel.root)]) if (tree / folder).is_dir()}
    for folder in sorted(used | listed.keys()):
        place = PurePosixPath(folder)
        texts = spdx.texts_in(tree / folder) if (tree / folder).is_dir() else {}
        if place.name == "third_party" or not (texts or folder in listed or place.parent.name == "third_party"):
            continue
        licence = spdx.licence_of(place.name, None, texts)
        if folder in used:
            licences.copy_texts(texts, wheel.dist_info / "licenses" / folder)
            if licence is None:
                console.warn(f"found no licence for {folder} in the source; the SBOM lists it without one")
        known = listed.get(folder, Component(role="third-party", name=place.name, path=folder))
        yield replace(known, licence=licence, used=folder in used)


def _folders_of(names: Iterable[str]) -> set[str]:
    """Every folder on the way to these files, less the top."""
    parents = {name.rpartition("/")[0] for name in names}
    return {str(folder) for parent in parents for folder in PurePosixPath(parent, "file").parents[:-1]}
