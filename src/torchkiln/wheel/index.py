"""A static package index, one for each backend, since an installer cannot choose between local versions."""

import hashlib
import re
import shutil
from collections.abc import Iterable, Mapping, Sequence, Set
from email.parser import BytesHeaderParser
from html import escape
from pathlib import Path
from urllib.parse import quote, unquote

from torchkiln.core import console, files, owned, temporary
from torchkiln.errors import KilnError, UsageError
from torchkiln.model import record
from torchkiln.model.context import Context
from torchkiln.wheel import archive as wheels
from torchkiln.wheel import variants

NAME = "index.html"
_HEAD = (
    '<!DOCTYPE html>\n<html><head><meta charset="utf-8"><meta name="pypi:repository-version" content="1.0">'
    "<title>Index</title></head><body>\n"
)
_FOOT = "</body></html>\n"
_PAGE = re.compile(rf"{re.escape(_HEAD)}(<a [^<>\n]+>[^<>\n]+</a><br>\n)*{re.escape(_FOOT)}")
_WHEEL = re.compile(r'<a href="([^"#/]+\.whl)#sha256=([0-9a-f]{64})"')
Hashes = Mapping[Path, str]


def _link_to(text: str, attributes: Mapping[str, str]) -> str:
    spelled = " ".join(f'{name}="{escape(value)}"' for name, value in attributes.items() if value)
    return f"<a {spelled}>{escape(text)}</a>"


def _render_page(links: Iterable[str]) -> str:
    return _HEAD + "".join(f"{one}<br>\n" for one in links) + _FOOT


def _text(page: Path) -> str:
    return page.read_text("utf-8", "replace") if page.is_file() else ""


def _is_rendered(page: Path) -> bool:
    """Whether the file holds what `_render_page` writes, and nothing else."""
    return bool(_PAGE.fullmatch(_text(page)))


def _hashes_on(page: Path) -> dict[Path, str]:
    """The wheels that a page of ours offers."""
    found = _WHEEL.findall(_text(page)) if _is_rendered(page) else []
    return {page.with_name(Path(unquote(name)).name): digest for name, digest in found}


def _metadata(wheel: Path) -> bytes:
    with wheels.opened(wheel) as archive:
        found = [m for m in archive.infolist() if m.filename.partition("/")[2] == "METADATA"]
        if len(found) != 1 or found[0].file_size > files.MAX_TEXT_BYTES:
            raise UsageError(f"{wheel} has no usable METADATA", "Move it away, or build it again.")
        return archive.read(found[0])


def _offered(found: Sequence[Path], out: Path) -> tuple[dict[Path, Path], Hashes]:
    """For each place in the index, the wheel that is to go there, and its hash."""
    sources: dict[Path, Path] = {}
    hashes: dict[Path, str] = {}
    for wheel in found:
        name, version, _ = wheels.parse_name(variants.split_name(wheel)[0])
        _metadata(wheel)
        built, digest = record.beside(wheel), files.sha256(wheel)
        if built and digest not in (listed.sha256 for listed in built.wheels):
            message = f"{wheel} is not the wheel that {record.FILE_NAME} describes"
            raise KilnError(message, "Build or download it again.")
        place = out / (version.local or "default") / name / wheel.name
        other = sources.setdefault(place, wheel)
        if hashes.setdefault(place, digest) != digest:
            raise KilnError(f"{other} and {wheel} have one name and different contents", "Index them apart.")
    return sources, hashes


def _published(made: owned.Record) -> Hashes:
    """Each wheel's hash from when it was added. The pages have them too, for an index that lacks its notes."""
    hashes: dict[Path, str] = {}
    for page in made.root.glob(f"*/*/{NAME}"):
        hashes |= _hashes_on(page)
    for path, digest in hashes.items():
        made.adopt(path, digest)
    for path in made.root.glob("*/*/*.whl"):
        if noted := made.sha256(path):
            hashes.setdefault(path, noted)
    return hashes


def _check_offered(offered: Hashes, published: Hashes) -> None:
    for place, digest in offered.items():
        earlier = published.get(place) or (files.sha256(place) if place.exists() else digest)
        if earlier != digest:
            raise KilnError(
                f"{place} is in the index with other contents, and lock files may hold its hash",
                "Give the new wheel another version. If the old one was never published, delete it there, "
                f"and the {NAME} beside it.",
            )


def _check_pages(pages: Sequence[Path], made: owned.Record) -> None:
    """To set a page aside would take it off its web site."""
    for page in pages:
        if _is_rendered(page):
            made.adopt(page)
        elif page.exists() and not made.owns(page):
            raise UsageError(
                f"{page} is not a page that torchkiln wrote, so the index was not changed",
                f"Give --out a folder of its own, such as {made.root / 'simple'}, or move that page away.",
            )


def _copy(source: Path, place: Path, digest: str, made: owned.Record) -> None:
    """Never a link, through which a write to the source would change what is published."""
    temporary.sweep(place.parent)
    with made.replacing(place) as scratch:
        shutil.copyfile(source, scratch)
        if files.sha256(scratch) != digest:
            raise KilnError(f"{source} changed while it was being added", "Run the same command again.")


def _link(wheel: Path, digest: str, made: owned.Record) -> str:
    """With the metadata in a file of its own, a resolver need not download the wheel."""
    metadata = _metadata(wheel)
    made.write(wheel.with_name(f"{wheel.name}.metadata"), metadata)
    attributes = {
        "href": f"{quote(wheel.name)}#sha256={digest}",
        "data-core-metadata": f"sha256={hashlib.sha256(metadata).hexdigest()}",
        "data-requires-python": str(BytesHeaderParser().parsebytes(metadata).get("Requires-Python", "")),
    }
    return _link_to(wheel.name, attributes)


def _variant_files(sources: Mapping[Path, Path]) -> dict[Path, bytes]:
    """For each version that has variants, the file that lists them. `sources` has a sound wheel for each place."""
    groups: dict[Path, list[Path]] = {}
    for place, source in sorted(sources.items()):
        if variants.split_name(place)[1]:
            name, version = place.name.split("-")[:2]
            groups.setdefault(place.with_name(f"{name}-{version}-variants.json"), []).append(source)
    return {path: console.to_json(variants.joined(group)) for path, group in groups.items()}


def write(ctx: Context, found: Sequence[Path], out: Path) -> list[Path]:
    """Add the wheels to the index in `out`, keeping those that it has. Returns each backend's folder."""
    with files.locked(ctx.cache_dir / "locks" / f"index-{files.digest(out.resolve())[:12]}", str(out)):
        return _write(found, owned.Record(out))


def _write(found: Sequence[Path], made: owned.Record) -> list[Path]:
    sources, offered = _offered(found, made.root)
    published = _published(made)
    _check_offered(offered, published)
    hashes = {place: digest for place, digest in published.items() if place.exists()} | dict(offered)
    sound = _sound(hashes, offered.keys())
    projects = sorted({place.parent for place in (*hashes, *published)})
    backends = sorted({project.parent for project in projects})
    _check_pages([folder / NAME for folder in (*projects, *backends, made.root)], made)
    described = _variant_files({place: sources.get(place, place) for place in hashes})

    for place in sorted(published.keys() - hashes.keys()):
        console.warn(f"{place} has been deleted, so the index no longer offers it")
        made.forget(place)
    for place, digest in hashes.items():
        if place not in sound:
            if place in published:
                console.warn(f"{place} was damaged or missing, and is restored from {sources[place]}")
            _copy(sources[place], place, digest, made)
        elif place.stat().st_nlink > 1 or not made.mentions(place):
            _copy(place, place, digest, made)
    for project in projects:
        _write_project(project, hashes, described, made)
    for folder in (*backends, made.root):
        _write_listing(folder, [*backends, *projects], made)
    return backends


def _sound(hashes: Mapping[Path, str], offered: Set[Path]) -> set[Path]:
    """Return the places that hold their wheel. Every other must have a copy on offer."""
    sound = {place for place, digest in hashes.items() if place.exists() and files.sha256(place) == digest}
    if damaged := sorted(hashes.keys() - sound - offered):
        raise KilnError(
            f"these have changed since they were published: {', '.join(map(str, damaged))}",
            "Put the published wheels back, or index a folder that has them. To withdraw one, delete it there.",
        )
    return sound


def _write_project(
    project: Path, hashes: Mapping[Path, str], described: Mapping[Path, bytes], made: owned.Record
) -> None:
    links = [_link(place, hashes[place], made) for place in sorted(hashes) if place.parent == project]
    for path, content in described.items():
        if path.parent == project:
            made.write(path, content)
            # Lock files hold no hash of it, so it can gain a variant later.
            links.append(_link_to(path.name, {"href": quote(path.name)}))
    made.write(project / NAME, _render_page(links))


def _write_listing(folder: Path, folders: Sequence[Path], made: owned.Record) -> None:
    names = [child.name for child in folders if child.parent == folder]
    links = [_link_to(name, {"href": f"{quote(name)}/"}) for name in names]
    made.write(folder / NAME, _render_page(links))
