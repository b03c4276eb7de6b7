"""What differs between two artifacts, and what one offers that the other does not."""

import re
from collections.abc import Iterable, Mapping
from itertools import chain

import msgspec
from packaging.utils import canonicalize_name

from torchkiln.audit.findings import SERVED
from torchkiln.audit.subject import Subject
from torchkiln.devices import vendors
from torchkiln.inspect import symbol_names
from torchkiln.inspect.binaries import stem

_FILES = {"modules": (".py",), "headers": (".h", ".hpp", ".cuh"), "CMake files": (".cmake",)}
# An operator's entry point, or its kernel for one kind of device.
_OPERATOR = re.compile(rb"_ZN2at(?:4_ops\d+\w+?4callE|3cpu|4cuda|3mps)|\?call@\w+@_ops@at@@|\?\w+@(?:cpu|cuda)@at@@")
Value = str | int | bool | None


def portable(subject: Subject, name: str) -> str:
    """A member's name without what differs between any two: the version, the Python and the folder around ``torch``."""
    name = re.sub(r"^[^/]+\.dist-info/", "dist-info/", name.removeprefix(subject.artifact.site))
    return re.sub(r"\.(cpython-|cp)\d+[^/]*\.(so|pyd)$", r".\2", name)


def _losses(old: Subject, new: Subject) -> dict[str, list[str]]:
    before, after = _offered(old), _offered(new)
    lost = {
        "features": [name for name, on in old.facts.features.items() if on and new.facts.features.get(name) is False],
        **{kind: names for vendor in vendors.ALL for kind, names in vendor.losses(old, new).items()},
        **{kind: [name for key, name in before[kind].items() if key not in after[kind]] for kind in before},
        "execute permission": [name for name, on in _programs(old).items() if on and _programs(new).get(name) is False],
    }
    if old.facts.system != new.facts.system:  # Each system exports other symbols, and spells them in its own way.
        del lost["operators and kernels"]
    return {kind: names for kind, names in lost.items() if names}


def _offered(subject: Subject) -> dict[str, dict[str, str]]:
    """By kind, what identifies each thing, and its name."""

    def by_name(names: Iterable[str]) -> dict[str, str]:
        return {name: name for name in sorted(names)}

    artifact, facts = subject.artifact, subject.facts
    names = [portable(subject, name) for name in artifact.members]
    own = [artifact.binaries.get(artifact.library(name) or "") for name in ("torch_cpu", "torch_cuda")]
    defined = chain.from_iterable(binary.defined for binary in own if binary)
    symbols = filter(_OPERATOR.match, defined)
    binaries = [portable(subject, name) for name in sorted(artifact.binaries)]
    served = (row for row in facts.gpus if row.support in SERVED)
    return {
        "GPUs": {row.capability: f"{row.capability} ({', '.join(row.examples)})" for row in served},
        "CPU variants": by_name(facts.cpu_variants),
        "operators and kernels": by_name(symbol_names.readable(symbol).removesuffix("::call") for symbol in symbols),
        "libraries and programs": {stem(name) or name: name for name in binaries},
        **{kind: by_name(name for name in names if name.endswith(endings)) for kind, endings in _FILES.items()},
    }


def _programs(subject: Subject) -> dict[str, bool]:
    artifact = subject.artifact
    names = (name for name, binary in artifact.binaries.items() if binary.executable and binary.format != "pe")
    return {portable(subject, name): artifact.members[name].executable for name in names}


class Change(msgspec.Struct, frozen=True):
    old: Value
    new: Value


class Files(msgspec.Struct, frozen=True):
    added: list[str]
    removed: list[str]
    changed: list[str]


class Changes(msgspec.Struct, frozen=True, kw_only=True):
    schema: int = 1
    old: str
    new: str
    build: dict[str, Change]
    features: dict[str, Change]
    dependencies: dict[str, Change]
    architectures: dict[str, Change]
    gpus: dict[str, Change]
    system_floor: dict[str, Change]
    size: dict[str, Change]
    files: Files
    lost: dict[str, list[str]] = {}
    """By kind, all that the old artifact offers and the new one does not."""


def _differing(old: Mapping[str, Value], new: Mapping[str, Value]) -> dict[str, Change]:
    return {key: Change(old.get(key), new.get(key)) for key in {**old, **new} if old.get(key) != new.get(key)}


def _views(subject: Subject) -> dict[str, dict[str, Value]]:
    facts = subject.facts
    dependencies: dict[str, Value] = {}
    for found in subject.claims.dependencies:
        name = found.name if facts.kind == "conda" else canonicalize_name(found.name)
        text = (f"[{','.join(found.extras)}]" if found.extras else "") + (found.versions or "any")
        dependencies[name] = f"{dependencies[name]} {text}" if name in dependencies else text
    return {
        "build": {
            **{key: getattr(facts, key) for key in ("version", "kind", "system", "machine", "cuda", "cupti")},
            "cxx11_abi": facts.cxx11_abi,
            "Requires-Python": facts.requires_python,
            "cpu_variants": " ".join(facts.cpu_variants) or None,
            "tags": " ".join(facts.tags) or None,
        },
        "features": dict(facts.features),
        "dependencies": dependencies,
        "architectures": dict(vendors.architectures(subject)),
        "gpus": {row.capability: row.support for row in facts.gpus if row.support != "no"},
        "system_floor": {**facts.system_floor, "driver": facts.driver_floor and facts.driver_floor.machine_code},
        "size": {
            "archive": facts.archive_bytes,
            "unpacked": facts.bytes,
            **{portable(subject, name): size for name, size in facts.library_bytes.items()},
        },
    }


def between(old: Subject, new: Subject) -> Changes:
    before, after = _views(old), _views(new)
    was, now = ({portable(s, name): m for name, m in s.artifact.members.items()} for s in (old, new))
    files = Files(
        added=sorted(now.keys() - was.keys()),
        removed=sorted(was.keys() - now.keys()),
        changed=sorted(name for name in was.keys() & now.keys() if was[name][:3] != now[name][:3]),
    )
    sections = {name: _differing(before[name], after[name]) for name in before}
    lost = _losses(old, new)
    return Changes(schema=1, old=str(old.artifact.path), new=str(new.artifact.path), files=files, lost=lost, **sections)
