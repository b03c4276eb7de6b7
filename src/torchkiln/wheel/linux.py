"""Repair a Linux wheel: bundled libraries, the vendor's wheels, search paths and the manylinux tag."""

import re
from collections.abc import Iterable, Mapping

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from torchkiln.devices import runtimes
from torchkiln.errors import KilnError
from torchkiln.inspect.facts import Binary
from torchkiln.model import manylinux
from torchkiln.model.context import Context
from torchkiln.wheel import elf
from torchkiln.wheel.archive import Wheel
from torchkiln.wheel.bundling import Contents, file_name
from torchkiln.wheel.spec import RepairSpec, matches, tables

# Nothing older than the pinned sysroot is promised, even where the symbols would allow it.
_OLDEST_GLIBC = "GLIBC_2.28"
_SYSTEM_FOLDER = re.compile(r"(/usr)?/lib(64|/\w+-linux-gnu)?")


def repair(ctx: Context, wheel: Wheel, spec: RepairSpec) -> str:
    contents = Contents(ctx, wheel, spec)
    contents.bundle(lambda needed: _is_external(file_name(needed), spec))
    indirect = {path: _indirect(binary, contents, spec) for path, binary in contents.binaries.items()}
    supplied = _supplied(contents, spec, [name for names in indirect.values() for name in names])
    _declare(wheel, contents, spec, supplied.values())
    vendors_folders = [wheel.root / folder for folder in spec.runtime.folders(supplied, spec.target)]
    portable = True
    for path, binary in contents.binaries.items():
        for row in elf.use_older_symbols(ctx, path, binary, tables().older_symbols):
            change = f"{row.name}@{row.version} is bound to {row.older_name}@{row.older_version}"
            wheel.edits.append(f"{contents.name(path)}: {change}")
        editor = elf.Editor(ctx, path, binary, spec.target.platform.page_size)
        editor.clear_exec_stack()
        if contents.is_bundled(path):
            editor.set_soname(path.name)
        editor.replace_needed(_plain_names(binary, contents.renamed))
        editor.add_needed(indirect[path])
        folders = [*filter(None, map(contents.folder_of, binary.needed))]
        # PyTorch's own libraries also open others by name while they run, NVRTC among them.
        if not contents.is_bundled(path) or any(_supplier(name, spec) for name in binary.needed):
            folders += [*([wheel.lib] if wheel.lib.is_dir() else []), *vendors_folders]
        site = [found.parent for found in map(contents.outside, binary.needed) if found]
        searched = (str(folder) for folder in dict.fromkeys(site) if not _SYSTEM_FOLDER.fullmatch(str(folder)))
        editor.set_rpath((*elf.origin_paths(path, folders), *searched))
        portable &= not site
    repaired = {contents.name(path): binary for path, binary in wheel.binaries().items()}
    _check_pages(repaired, spec.target.platform.page_size)
    machine = spec.target.platform.machine
    return _tag(repaired, machine) if portable else f"linux_{machine}"


def _declare(wheel: Wheel, contents: Contents, spec: RepairSpec, sonames: Iterable[str]) -> None:
    """Require the vendor's wheels that have these libraries, unless the tree has done so."""
    linked = {}
    for soname in sonames:
        found = contents.find(soname)
        linked[soname] = found[0] if found else None
    stated = map(Requirement, wheel.metadata().get_all("Requires-Dist", []))
    present = {canonicalize_name(requirement.name) for requirement in stated if not requirement.marker}
    lines = spec.runtime.requirements(linked, spec.target, spec.versions)
    wheel.add_metadata("Requires-Dist", sorted(line for line in lines if Requirement(line).name not in present))


def _supplier(name: str, spec: RepairSpec) -> str | None:
    return spec.runtime.supplier(name, spec.target)


def _is_python(name: str) -> bool:
    return name.startswith("libpython3")


def _is_external(name: str, spec: RepairSpec) -> bool:
    is_on_the_machine = manylinux.is_baseline(name) or runtimes.is_driver(name) or _is_python(name)
    return is_on_the_machine or matches(name, tables().loaded_first) or bool(_supplier(name, spec))


def _plain_names(binary: Binary, renamed: Mapping[str, str]) -> dict[str, str | None]:
    """Paths become names. The interpreter supplies libpython's symbols, and may have no such file."""
    names = {needed: file_name(needed) for needed in binary.needed}
    changed = {needed: None if _is_python(name) else renamed.get(name, name) for needed, name in names.items()}
    return {needed: name for needed, name in changed.items() if name != needed}


def _indirect(binary: Binary, contents: Contents, spec: RepairSpec) -> list[str]:
    """The vendor's libraries that `binary` needs only through others of them.

    Those look for one another by DT_RUNPATH, which loses to LD_LIBRARY_PATH. Needed directly, they are found
    through our DT_RPATH first.
    """
    names = [name for name in binary.needed if _supplier(name, spec) and not contents.outside(name)]
    direct = len(names)
    for name in names:
        found = contents.find(name)
        further = found[1].needed if found else ()
        names += [other for other in further if _supplier(other, spec) and other not in names]
    return names[direct:]


def _supplied(contents: Contents, spec: RepairSpec, indirect: list[str]) -> dict[str, str]:
    """The vendor's components that the wheel needs, each with one of its sonames."""
    names = [name for binary in contents.binaries.values() for name in binary.needed] + indirect
    if not spec.torch_lib:
        names = [*spec.runtime.opened_by_name, *names]
    lacking = (name for name in names if not (contents.folder_of(name) or contents.outside(name)))
    return {component: name for name in lacking if (component := _supplier(name, spec))}


def _check_pages(binaries: dict[str, Binary], page_size: int) -> None:
    unfit = [
        name
        for name, binary in binaries.items()
        if any(part.align < page_size or (part.address - part.offset) % page_size for part in binary.segments)
    ]
    if unfit:
        raise KilnError(
            f"a kernel with {page_size // 1024} KiB pages cannot load {', '.join(unfit)}",
            f"Link with -Wl,-z,max-page-size={page_size:#x}.",
        )


def _tag(binaries: dict[str, Binary], machine: str) -> str:
    versions = {_OLDEST_GLIBC, *(version for binary in binaries.values() for version in binary.versions)}
    if tag := manylinux.lowest_tag(versions, machine):
        return tag
    # Newer than every known policy: the glibc needed may be a promise too low, so promise nothing.
    return f"linux_{machine}"
