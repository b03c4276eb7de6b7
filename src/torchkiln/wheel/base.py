"""Put a base wheel's parts into the wheel that was built on it, and say in that wheel where they are from."""

import shutil
from collections.abc import Iterable, Mapping
from pathlib import Path

import msgspec

from torchkiln.core import files
from torchkiln.inspect.binaries import stem
from torchkiln.model.context import Context
from torchkiln.model.sbom import Component, purl
from torchkiln.wheel import elf, licences, spdx
from torchkiln.wheel.archive import Wheel, parse_name

GNU_OPENMP = "libgomp.so.1"
"""The compiler's copy serves the whole wheel. A base's may be too old for our code, and has a hash in its name."""
# The base's libraries have its description compiled in. `torch/__init__.py` imports this module.
_CORRECTION = """

def _describe_this_build(base, settings, answers):
    # Some libraries are those of the wheel `base`, and would describe its support for GPUs in place of this build's.
    from torch import _C

    of_base = _C._show_config

    def _show_config():
        head, mark, rest = of_base().partition("Build settings: ")
        listed, _, tail = rest.partition("\\n")
        kept = [item for item in listed.split(", ") if item.strip() and item.partition("=")[0] not in settings]
        own = [f"{{name}}={{value}}" for name, value in settings.items() if value]
        return f"{{head}}{{mark}}{{', '.join(kept + own)}}, \\n{{tail}}  - CPU libraries of {{base}}\\n"

    _C._show_config = _show_config
    for name, answer in answers.items():
        setattr(_C, name, lambda answer=answer: answer)


_describe_this_build({base!r}, {settings!r}, {answers!r})
"""


class Graft(msgspec.Struct, frozen=True, kw_only=True):
    name: str
    sha256: str
    folder: Path
    """Where the base is unpacked."""
    libraries: Mapping[str, Path]
    headers: Mapping[str, Path]
    """By their names under ``torch/include``. They replace the build's."""
    spare_headers: Mapping[str, Path]
    """These are added if the build has none of the name."""
    empty: frozenset[str]
    """The names of the static libraries whose objects were not compiled."""
    settings: Mapping[str, str]
    answers: Mapping[str, str]
    """What functions of ``torch._C`` are to return."""


def graft(ctx: Context, wheel: Wheel, parts: Graft, page_size: int) -> None:
    for name, path in parts.libraries.items():
        _copy(path, wheel.lib / name)
    _share_libraries(ctx, wheel, [*parts.libraries, GNU_OPENMP], page_size)
    for path in [path for name in parts.empty for path in wheel.root.rglob(name)]:
        path.unlink()
        if (theirs := parts.folder / path.relative_to(wheel.root)).is_file():
            _copy(theirs, path)
    include = wheel.torch / "include"
    spare = {name: path for name, path in parts.spare_headers.items() if not (include / name).exists()}
    for name, path in {**spare, **parts.headers}.items():
        _copy(path, include / name)
    correction = _CORRECTION.format(base=parts.name, settings=dict(parts.settings), answers=dict(parts.answers))
    with (wheel.torch / "__config__.py").open("ab") as module:
        module.write(correction.encode())
    _give_credit(wheel, parts)


def _copy(source: Path, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(source, path)


def _share_libraries(ctx: Context, wheel: Wheel, names: Iterable[str], page_size: int) -> None:
    """Have every binary ask for a library by the one name that it has in `names`, so that no second copy is loaded."""
    shared = {stem(name): name for name in names}
    for path, binary in wheel.binaries().items():
        wanted = {name: shared.get(stem(name), name) for name in binary.needed}
        elf.Editor(ctx, path, binary, page_size).replace_needed({old: new for old, new in wanted.items() if old != new})


def _give_credit(wheel: Wheel, parts: Graft) -> None:
    _, version, tags = parse_name(Path(parts.name))
    base = Wheel(parts.folder, version, tags)
    licences.copy_texts(spdx.distribution_texts(base.dist_info), wheel.dist_info / "licenses" / "base")
    kept = (
        Component(role="bundled", name=name, path=f"torch/lib/{name}", sha256=files.sha256(path))
        for name, path in parts.libraries.items()
    )
    wheel.components.append(
        Component(
            role="base",
            name=parts.name,
            version=str(version),
            purl=purl("pypi", "torch", str(version)),
            sha256=parts.sha256,
            licence=spdx.stated_by(base),
            children=tuple(kept),
        )
    )
