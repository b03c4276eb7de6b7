"""Whether the Pythons that a package admits can import its modules."""

import re
from collections.abc import Iterator
from contextlib import suppress

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from torchkiln.audit.model import Finding
from torchkiln.audit.subject import Subject
from torchkiln.inspect import claims as claims_reader

_MODULE = re.compile(r"\.(?:cpython-|cp)3(\d{1,2})(t?)[dm]?-([^/.]*)\.(?:so|pyd)$")
_PYTHON_DLL = re.compile(r"python3(\d{1,2})(t?)\.dll", re.IGNORECASE)
_SITE = re.compile(r"(?:^|/)python3\.(\d{1,2})(t?)/(?:site|dist)-packages/")
_TAG = re.compile(r"cp3(\d{1,2})-(?:cp3\d+(t?)m?|(none))-.*")
_FIRST_FREE_THREADED = 13


def _built_for(subject: Subject) -> dict[str, str]:
    """Each binary that only one Python can load, with that Python, such as ``3.13t``."""
    found = {}
    for name, binary in subject.artifact.binaries.items():
        if match := next(filter(None, map(_PYTHON_DLL.fullmatch, binary.needed)), None) or _MODULE.search(name):
            found[name] = f"3.{match[1]}{match[2]}"
    return found


def pythons(subject: Subject) -> set[str]:
    """Those that it is for; none if it does not say."""
    tags = filter(None, map(_TAG.fullmatch, subject.facts.tags))
    return set(_built_for(subject).values()) or {f"3.{tag[1]}{tag[2] or ''}" for tag in tags}


def _admitted(subject: Subject, name: str) -> set[str]:
    """The Pythons that installers would give the member `name` to, or that it is installed for."""
    artifact = subject.artifact
    if artifact.kind != "wheel":
        place = f"{artifact.disk.root.as_posix()}/{name}" if artifact.disk and artifact.disk.root else name
        return {f"3.{match[1]}{match[2]}" for match in _SITE.finditer(place)}
    found = set()
    for tag in subject.claims.name_tags:
        if match := _TAG.fullmatch(tag):
            both = match[3] and int(match[1]) >= _FIRST_FREE_THREADED
            found |= {f"3.{match[1]}{letter}" for letter in (("", "t") if both else (match[2] or "",))}
        else:
            found.add(f"every Python that takes {tag.rpartition('-')[0]}")
    return found


def python_modules(subject: Subject) -> Iterator[Finding]:
    claims, built = subject.claims, _built_for(subject)
    for name, python in built.items():
        # A package may hold one module for each Python.
        twins = {other for file, other in built.items() if _MODULE.sub("", file) == _MODULE.sub("", name)}
        if unserved := sorted(_admitted(subject, name) - twins):
            message = f"the module is for Python {python}, and the package is for {', '.join(unserved)}"
            yield Finding("wheel-tag", "error", name, message, "Label the package for the Python that built it.")
        suffix = match[3] if (match := _MODULE.search(name)) else ""
        machine = claims_reader.machine_of(suffix.partition("-")[0])
        if machine and claims.machine and machine != claims.machine:
            message = f"the module is named for {machine}, so Python on {claims.machine} does not look at it"
            yield Finding("wheel-tag", "error", name, message, "Give a cross build the target Python's EXT_SUFFIX.")
    if subject.artifact.binaries and any(tag.endswith("-any") for tag in claims.name_tags):
        message = "the name offers the wheel to every platform, and it holds compiled code"
        yield Finding("wheel-tag", "error", None, message, "Tag the wheel for the platform that built it.")
    for python in sorted(set(built.values())) if claims.requires_python else ():
        if not any(_allows(subject, f"{python.rstrip('t')}.{patch}") for patch in (0, 99)):
            message = f"it is built for Python {python}, and requires Python {claims.requires_python}"
            yield Finding("wheel-tag", "error", None, message, "Correct the requirement, and pack it again.")


def _allows(subject: Subject, python: str) -> bool:
    wanted = subject.claims.requires_python or ""
    with suppress(InvalidSpecifier):  # conda's own spellings, such as 3.11.*, limit nothing here.
        return SpecifierSet(wanted).contains(python)
    return True
