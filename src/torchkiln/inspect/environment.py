"""The extensions that an environment can import: whatever links torch, or requires it and has GPU code."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from torchkiln.core.archives import Damaged
from torchkiln.inspect import artifact, binaries, elf_glance, site_packages
from torchkiln.inspect.artifact import Artifact
from torchkiln.inspect.site_packages import SET_ASIDE, Distribution, Place, text_of

# A name of a library or of a symbol, in an ELF file's table of them.
_OF_TORCH = re.compile(rb"\0(?:lib(?:c10|torch)[._-]|_ZNK?(?:3c10|2at|5torch)|aoti_torch_)")
_LIBRARY = re.compile(r"\.(so(\.\d+)*|dylib|dll|pyd)$", re.IGNORECASE)
_LISTED_LIBRARY = re.compile(r"\.(so(\.\d+)*|dylib|dll|pyd)\"?,", re.IGNORECASE)
_IMPORTS_TORCH = re.compile(r"(?m)^(import|from) torch\b")


def may_use_torch(path: Path) -> bool:
    """It raises `Damaged` for a file that cannot tell."""
    try:
        if not path.is_file():
            raise Damaged("it is not a regular file" if path.exists() else "it is missing")
        if names := elf_glance.of(path).names:
            return bool(_OF_TORCH.search(b"\0" + names))
        with path.open("rb") as stream:
            head = stream.read(1024)
        if not binaries.looks_binary(path.name, head) and not binaries.is_linker_script(head):
            raise Damaged("it does not start like a library" if head else "it is empty")
        binary = binaries.read_binary(path, shallow=True)
    except OSError as problem:
        raise Damaged(f"it cannot be read ({problem.strerror})") from problem
    return binary is not None and binaries.uses_torch(binary)


def extensions(torch: Artifact) -> list[Artifact]:
    """Each is named as in its wheel, from the folder that it is imported from. Their files are not hashed."""
    if torch.disk is None or torch.disk.root is None or torch.package is None:
        return []
    beside = torch.disk.root / torch.disk.site
    # Python imports a package from the first place that has it.
    hidden = {name.removeprefix(torch.disk.site).partition("/")[0] for name in torch.members}
    found = []
    for place in torch.disk.places:
        tops = [top for top in _tops(place) if top.name not in hidden]
        held = _of_project(place, tops) if place.link else _of_site(place.folder, tops, hidden)
        for extension in held:
            extension.elsewhere = None if place.folder == beside else place.folder
            found.append(extension)
        hidden |= {top.name for top in tops if os.path.exists(top / "__init__.py")}  # noqa: PTH110
    return found


def out_of_sight(torch: Artifact) -> list[Distribution]:
    """The editable installs that require torch, and whose code only a hook of their own can find."""
    found = []
    if torch.disk:
        for site in torch.disk.sites:
            for one in site_packages.installed(site).values():
                is_editable = one.origin and one.origin.is_editable
                if is_editable and one.requires_torch and not _LISTED_LIBRARY.search(one.record):
                    links = (site / name for name in one.files if name.endswith(".pth"))
                    if not any(place for link in links for place in site_packages.linked_by(link)):
                        found.append(one)
    return found


def _tops(place: Place) -> list[Path]:
    """What can be imported there. A project's folder also holds much that cannot, such as old builds."""
    with suppress(OSError):
        tops = [top for top in sorted(place.folder.iterdir()) if not top.name.startswith(SET_ASIDE)]
        if place.link is None:
            return tops
        if place.only:
            return [top for top in tops if top.name.partition(".")[0] == place.only]
        owner = _owner(place.link)
        stated = [owner.name, *text_of(owner.info / "top_level.txt").split()] if owner else []
        packages = {top for top in tops if os.path.exists(top / "__init__.py")}  # noqa: PTH110
        return [top for top in tops if top in packages or top.name in stated or _LIBRARY.search(top.name)]
    return []


def _owner(link: Path) -> Distribution | None:
    if link.suffix != ".pth":
        return None
    return next((one for one in site_packages.installed(link.parent).values() if link.name in one.files), None)


def _of_project(place: Place, tops: list[Path]) -> Iterator[Artifact]:
    """An editable install. Its metadata lies in site-packages, and its code in the project's folder."""
    assert place.link is not None
    owner = _owner(place.link)
    names = [name for top in tops for name in _files(place.folder, top)]
    path = owner.info if owner else place.folder
    if extension := _extension(path, place.folder, names, owner):
        if owner:
            extension.texts |= artifact.of_files(path, path.parent, [f"{path.name}/METADATA"]).texts
        yield extension


def _of_site(site: Path, tops: list[Path], hidden: set[str]) -> Iterator[Artifact]:
    on_disk = {top.name: list(_files(site, top)) for top in tops}
    unlisted = {name for names in on_disk.values() for name in names if _LIBRARY.search(name)}
    for one in site_packages.installed(site).values():
        if one.name.lower() != "torch" and _LISTED_LIBRARY.search(one.record):
            names = [name for name in one.files if name.partition("/")[0] not in hidden]
            unlisted.difference_update(names)
            yield from filter(None, [_extension(one.info, site, names, one)])
    for top in sorted({name.partition("/")[0] for name in unlisted}):  # Copied in by hand, or installed by conda.
        infos = (names for info, names in on_disk.items() if re.match(rf"(?i){re.escape(top)}-.*\..*-info$", info))
        names = [*on_disk[top], *on_disk.get(f"{top}.libs", ()), *next(infos, ())]
        names = [name for name in names if name in unlisted or not _LIBRARY.search(name) or ".libs/" in name]
        if any(_is_suspect(site / name) for name in unlisted.intersection(on_disk[top])):
            yield from filter(None, [_extension(site / top, site, names, None)])


def _is_suspect(library: Path) -> bool:
    with suppress(Damaged):
        return may_use_torch(library)
    return True


def _extension(path: Path, folder: Path, names: list[str], listed: Distribution | None) -> Artifact | None:
    """The package with the files `names`, if it is an extension or its damaged libraries may have made it one."""
    sound: dict[str, bool] = {}
    damaged: dict[str, str] = {}
    for name in filter(_LIBRARY.search, names):
        try:
            sound[name] = may_use_torch(folder / name)
        except Damaged as problem:
            if not (listed and listed.has_intact(name)):  # A package may ship a file that is only named like a library.
                damaged[name] = str(problem)
    has_kernels = bool(listed and listed.requires_torch) and any(elf_glance.of(folder / n).has_gpu_code for n in sound)
    if not any(sound.values()) and not has_kernels:
        if not damaged:
            return None
        # A package whose other libraries do without torch, as SciPy's do, is no extension for importing it somewhere.
        if not (listed and listed.requires_torch) and not _imports_torch(folder, names, at_once=bool(sound)):
            return None
    found = artifact.of_files(path, folder, [name for name in names if name not in damaged])
    found.damaged |= damaged
    return found if found.uses_torch or found.damaged or has_kernels else None


def _imports_torch(folder: Path, names: Iterable[str], *, at_once: bool) -> bool:
    """With `at_once`, only a top package's own ``__init__.py`` counts."""
    modules = (name for name in names if re.fullmatch(r"[^/]+/__init__\.py" if at_once else r".*\.py", name))
    return any(_IMPORTS_TORCH.search(text_of(folder / name)) for name in modules)


def _files(site: Path, top: Path) -> Iterator[str]:
    if not os.path.isdir(top):  # noqa: PTH112 - Path.is_dir would raise for what may not be read
        yield top.name
    for folder, subfolders, names in os.walk(top):
        subfolders[:] = [name for name in subfolders if name != "__pycache__" and not name.startswith(SET_ASIDE)]
        inside = folder[len(str(site)) + 1 :].replace(os.sep, "/")
        yield from (f"{inside}/{name}" for name in names)
