"""Extensions of torch: those that an environment has, and wheels of them that are given beside torch's."""

import importlib.metadata
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import msgspec
from packaging.tags import Tag
from packaging.utils import canonicalize_name

from torchkiln.core.archives import Damaged
from torchkiln.devices import runtimes
from torchkiln.errors import UsageError
from torchkiln.inspect import binaries
from torchkiln.inspect.claims import machine_of
from torchkiln.model import extensions
from torchkiln.wheel import archive as wheels

_TORCH_LIBRARIES = frozenset({"c10", "c10_cuda", "torch", "torch_cpu", "torch_cuda", "torch_python"})
# torch's own requirements are gigabytes of libraries, and none of them links to it.
_NEVER = (*runtimes.PACKAGE_PREFIXES, "triton")


class Extension(msgspec.Struct, frozen=True):
    name: str
    version: str
    modules: list[str]
    """The top-level modules that hold its libraries."""
    libraries: list[str]
    """Those that link to torch's."""
    probe: str
    needs_cuda: bool


def installed(search: list[str]) -> Iterator[Extension]:
    """Many extensions do not declare that they need torch, so it is their libraries that tell."""
    seen = {"torch"}
    for distribution in importlib.metadata.distributions(path=search):
        name = canonicalize_name(distribution.name or "torch")
        if name in seen or name.startswith(_NEVER):
            continue
        seen.add(name)
        linked = [path for path in distribution.files or () if _links_to_torch(Path(path.locate()))]
        modules = {path.parts[0].partition(".")[0] for path in linked} - {"", "torch", "functorch"}
        if modules:
            row, libraries = extensions.table().extensions.get(name), [str(path.locate()) for path in linked]
            probe, needs_cuda = (row.probe, row.needs_cuda) if row else ("", False)
            yield Extension(name, distribution.version, sorted(modules), libraries, probe, needs_cuda)


def _links_to_torch(path: Path) -> bool:
    if path.suffix in (".so", ".dylib", ".pyd", ".dll"):
        with suppress(OSError, Damaged):
            binary = binaries.read_binary(path)
            return binary is not None and not _TORCH_LIBRARIES.isdisjoint(map(binaries.stem, binary.needed))
    return False


def pair(paths: Sequence[Path]) -> dict[Path, list[Path]]:
    """Each torch wheel among `paths`, with those of the other wheels that can be installed beside it."""
    for path in paths:
        if not path.is_file() or path.suffix.lower() != ".whl":
            raise UsageError(f"{path} is not a wheel", "Give a .whl file, or an installed torch with --python.")
    tags = {path: wheels.parse_name(path)[2] for path in paths}
    pairs: dict[Path, list[Path]] = {path: [] for path in tags if _holds_torch(path)}
    for path in (path for path in tags if path not in pairs):
        fitting = [torch for torch in pairs if _fit(tags[path], min(tags[torch], key=str))]
        if not fitting:
            raise UsageError(
                f"{path.name} is not torch, and no torch wheel for its Python and platform is given with it",
                f"Give both, as in `torchkiln probe TORCH_WHEEL {path.name}`, or install it and use --python alone.",
            )
        for torch in fitting:
            pairs[torch].append(path)
    return pairs


def _holds_torch(path: Path) -> bool:
    """Vendors publish torch under other names."""
    with wheels.opened(path) as archive:
        return wheels.parse_name(path)[0] == "torch" or "torch/__init__.py" in archive.namelist()


def _fit(tags: Iterable[Tag], torch: Tag) -> bool:
    return any(
        _fits_python(tag, torch)
        and (tag.platform == "any" or machine_of(tag.platform) in (None, machine_of(torch.platform)))
        for tag in tags
    )


def _fits_python(tag: Tag, torch: Tag) -> bool:
    """A free-threaded Python has an ABI of its own, and does not load modules for the stable one."""
    if tag.abi != "none" and tag.abi.endswith("t") != torch.abi.endswith("t"):
        return False
    return tag.abi.startswith("abi3") or tag.interpreter in ("py3", torch.interpreter)
