"""What differs between two artifacts."""

from collections.abc import Mapping

import msgspec
from packaging.utils import canonicalize_name

from torchkiln.audit import _losses, gpu_support
from torchkiln.audit.subject import Subject

Value = str | int | bool | None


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
    sass, ptx = gpu_support.built_for(gpu_support.main_code(subject.artifact))
    code = {str(a): " and ".join(["machine code"] * (a in sass) + ["PTX"] * (a in ptx)) for a in sorted(sass | ptx)}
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
        "architectures": dict(code),
        "gpus": {row.capability: row.support for row in facts.gpus if row.support != "no"},
        "system_floor": {**facts.system_floor, "driver": facts.driver_floor and facts.driver_floor.machine_code},
        "size": {
            "archive": facts.archive_bytes,
            "unpacked": facts.bytes,
            **{_losses.portable(subject, name): size for name, size in facts.library_bytes.items()},
        },
    }


def between(old: Subject, new: Subject) -> Changes:
    before, after = _views(old), _views(new)
    was, now = ({_losses.portable(s, name): m for name, m in s.artifact.members.items()} for s in (old, new))
    files = Files(
        added=sorted(now.keys() - was.keys()),
        removed=sorted(was.keys() - now.keys()),
        changed=sorted(name for name in was.keys() & now.keys() if was[name][:3] != now[name][:3]),
    )
    sections = {name: _differing(before[name], after[name]) for name in before}
    lost = _losses.between(old, new)
    return Changes(schema=1, old=str(old.artifact.path), new=str(new.artifact.path), files=files, lost=lost, **sections)
