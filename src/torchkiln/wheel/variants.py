"""Several builds of one version as wheel variants, which PEP 825 and PEP 850 describe. Both are drafts."""

import zipfile
from calendar import timegm
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec
from packaging.version import Version

from torchkiln.audit.subject import Subject
from torchkiln.core import console, files
from torchkiln.devices import vendors
from torchkiln.errors import UsageError
from torchkiln.wheel import archive, zips
from torchkiln.wheel.stacks import Stack

LOCAL = "variants"
"""The local version of them all: variants must have one version, and with none it would be PyPI's."""
_FILE = "variant.json"
_SCHEMA = "https://variants-schema.wheelnext.dev/peps/850/v0.2.0.json"


class Description(msgspec.Struct, frozen=True, rename="kebab", omit_defaults=True):
    """A wheel's ``variant.json``, or an index's file for all variants of a version."""

    schema: str = msgspec.field(name="$schema")
    default_priorities: dict[str, Any]
    variants: dict[str, dict[str, dict[str, list[str]]]]
    providers: dict[str, Any] = {}


def split_name(wheel: Path) -> tuple[Path, str | None]:
    """The wheel's path without its variant label, and that label. A build number starts with a digit."""
    parts = wheel.name.removesuffix(".whl").split("-")
    if len(parts) == 7 or (len(parts) == 6 and not parts[2][:1].isdigit()):
        return wheel.with_name(f"{'-'.join(parts[:-1])}.whl"), parts[-1]
    return wheel, None


def description_in(wheel: Path) -> Description:
    remedy = "Move it away, or build it again."
    with archive.opened(wheel) as opened:
        found = [member for member in opened.infolist() if member.filename.endswith(f".dist-info/{_FILE}")]
        if len(found) != 1 or found[0].file_size > files.MAX_TEXT_BYTES:
            raise UsageError(f"{wheel} is named like a variant, and has no usable {_FILE}", remedy)
        try:
            description = msgspec.json.decode(opened.read(found[0]), type=Description)
        except msgspec.DecodeError as problem:
            raise UsageError(f"the {_FILE} of {wheel} is malformed: {problem}", remedy) from None
    if list(description.variants) != [split_name(wheel)[1]]:
        raise UsageError(f"the {_FILE} of {wheel} is for another label than that in its name", remedy)
    return description


def joined(wheels: Sequence[Path]) -> Description:
    """What an index says of these variants of one version."""
    first = description_in(wheels[0])
    variants: dict[str, dict[str, dict[str, list[str]]]] = {}
    for wheel in wheels:
        one = description_in(wheel)
        ((label, properties),) = one.variants.items()
        same_rules = msgspec.structs.replace(one, variants=first.variants) == first
        if not same_rules or variants.setdefault(label, properties) != properties:
            message = f"{wheel.name} describes its variants otherwise than the other wheels of its version"
            raise UsageError(message, "Index them apart.")
    return msgspec.structs.replace(first, variants=variants)


def _describe(torch: Subject) -> Description | None:
    """None for a build that needs no GPU."""
    vendor = vendors.behind(torch)
    if vendor is None:
        return None
    label, namespace, provider, properties = vendor.variant(torch)
    return Description(_SCHEMA, {"namespace": [namespace]}, {label: {namespace: properties}}, {namespace: provider})


def write(stacks: Sequence[Stack], folder: Path) -> list[Path]:
    """Write each CUDA build into `folder` as a variant, and one build of each version and tag as the plain wheel."""
    groups: dict[tuple[str, ...], list[Stack]] = {}
    for stack in stacks:
        facts = stack.torch.facts
        interpreter = facts.tags[0].rpartition("-")[0]
        key = (Version(facts.version or "0").public, interpreter, facts.system or "", facts.machine or "")
        groups.setdefault(key, []).append(stack)
    jobs = [job for group in groups.values() for job in _roles(group)]
    written: list[Path] = []
    for stack, description in jobs:
        version = _shared_version(stack.torch)
        for subject in (stack.torch, *stack.extensions):
            written.append(_repack(subject, version, description, folder / str(len(written))))
    return written


def _roles(group: Sequence[Stack]) -> list[tuple[Stack, Description | None]]:
    """What each of the builds that one machine could install is published as. None is the plain wheel."""
    roles: dict[str | None, tuple[Stack, Description | None]] = {}
    for stack in group:
        description = _describe(stack.torch)
        label = next(iter(description.variants)) if description else None
        other, _ = roles.setdefault(label, (stack, description))
        if other is not stack:
            message = f"an installer could not choose between {other.wheels[0]} and {stack.wheels[0]}"
            raise UsageError(message, "Index a folder that has only one of them.")
        _check_same_extensions(group[0], stack)
    if None not in roles:
        widest = max(group, key=lambda stack: sum(row.support != "no" for row in stack.torch.facts.gpus))
        console.warn(f"there is no CPU build beside {widest.wheels[0]}, so that is the plain wheel too")
        roles[None] = widest, None
    return list(roles.values())


def _check_same_extensions(first: Stack, second: Stack) -> None:
    """An installer chooses for each project by itself, so it would pair one build's torch with the other's."""
    names = [{extension.facts.name for extension in stack.extensions} for stack in (first, second)]
    if lone := sorted(names[0] ^ names[1]):
        raise UsageError(
            f"only one of {first.wheels[0]} and {second.wheels[0]} has {', '.join(lone)}",
            "Build each extension against both with `torchkiln extension`, or move it away.",
        )


def _shared_version(subject: Subject) -> Version:
    return Version(f"{Version(subject.facts.version or '0').public}+{LOCAL}")


def _repack(subject: Subject, torch: Version, description: Description | None, folder: Path) -> Path:
    """The files keep their time, so that every run gives the bytes that were published."""
    source = subject.artifact.path
    with zipfile.ZipFile(source) as opened:
        epoch = timegm(opened.infolist()[0].date_time)
    with archive.unpacked(source, near=folder, is_torch=subject.artifact.is_torch) as wheel:
        wheel.set_version(_shared_version(subject))
        wheel.edit_metadata(
            r"(?mi)^Requires-Dist: torch *(==[\w.+!]+|\(==[\w.+!]+\))", f"Requires-Dist: torch=={torch}"
        )
        words = [wheel.dist_info.stem, *source.stem.split("-")[2:]]
        if description:
            files.write_if_changed(wheel.dist_info / _FILE, console.to_json(description))
            words += description.variants
        path = folder / f"{'-'.join(words)}.whl"
        console.step(f"Packing {path.name}")
        with zips.writing(path, epoch) as packed:
            for name in wheel.write_record():
                packed.add(name, wheel.root / name)
    return path
