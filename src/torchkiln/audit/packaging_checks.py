"""Checks of how a build is packed: its layout, CMake files, metadata and tags, and a release's other wheels."""

import base64
import csv
import posixpath
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress

from packaging.requirements import Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.version import InvalidVersion, Version

from torchkiln.audit.findings import Finding, Severity, listing
from torchkiln.audit.subject import Subject
from torchkiln.inspect import claims as claims_reader
from torchkiln.inspect.artifact import Artifact

_MODULE = re.compile(r"\.(?:cpython-|cp)3(\d{1,2})(t?)[dm]?-([^/.]*)\.(?:so|pyd)$")
_PYTHON_DLL = re.compile(r"python3(\d{1,2})(t?)\.dll", re.IGNORECASE)
_SITE = re.compile(r"(?:^|/)python3\.(\d{1,2})(t?)/(?:site|dist)-packages/")
_TAG = re.compile(r"cp3(\d{1,2})-(?:cp3\d+(t?)m?|(none))-.*")
_FIRST_FREE_THREADED = 13
_CORE = ("c10", "torch_cpu", "torch")
_COMMENT = re.compile(r'("(?:[^"\\\n]|\\.)*")|#[^\n]*')
_ABSOLUTE = re.compile(r"""(?:(?<=[";:,=(\s])|(?<=-[IL]))(?:/[\w.+-]+|[A-Za-z]:)[/\\][^\s";>)]+""")
_IMPORTED = re.compile(r'IMPORTED_(?:LOCATION|IMPLIB)\w* "\$\{_IMPORT_PREFIX\}/([^"]+)"')
# conda replaces these when it installs; the rest exist on every such system.
_PORTABLE = re.compile(r"_placehold|anaconda1anaconda2anaconda3|^/System/Library/|^/dev/|^C:/Program$")
_BUILD_AGAIN = "Pack the artifact again; if it was downloaded, download it again."


def built_for(subject: Subject) -> dict[str, str]:
    """Each binary that only one Python can load, with that Python, such as ``3.13t``."""
    found = {}
    for name, binary in subject.artifact.binaries.items():
        # An extension may open a library by its path, whatever Python its name is for.
        by_name = _MODULE.search(name) if subject.artifact.is_torch or binary.is_module else None
        if match := next(filter(None, map(_PYTHON_DLL.fullmatch, binary.needed)), None) or by_name:
            found[name] = f"3.{match[1]}{match[2]}"
    return found


def admitted_pythons(subject: Subject) -> set[str]:
    """Those that it is for; none if it does not say."""
    tags = filter(None, map(_TAG.fullmatch, subject.facts.tags))
    return set(built_for(subject).values()) or {f"3.{tag[1]}{tag[2] or ''}" for tag in tags}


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
    claims, built = subject.claims, built_for(subject)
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
    if claims.requires_python:
        for python in sorted(set(built.values())):
            if not any(_allows(subject, f"{python.rstrip('t')}.{patch}") for patch in (0, 99)):
                message = f"it is built for Python {python}, and requires Python {claims.requires_python}"
                yield Finding("wheel-tag", "error", None, message, "Correct the requirement, and pack it again.")


def _allows(subject: Subject, python: str) -> bool:
    wanted = subject.claims.requires_python or ""
    with suppress(InvalidSpecifier):  # conda's own spellings, such as 3.11.*, limit nothing here.
        return SpecifierSet(wanted).contains(python)
    return True


def _libraries_elsewhere(subject: Subject) -> bool:
    """conda-forge's pytorch holds the Python half only."""
    return any(dependency.name in ("libtorch", "torch-no-python") for dependency in subject.claims.dependencies)


def damaged(subject: Subject) -> Iterator[Finding]:
    remedy = f"Install {subject.facts.name} again, once the disk has room for it." if subject.disk else _BUILD_AGAIN
    for name, why in subject.artifact.damaged.items():
        yield Finding("layout", "error", name, f"the file is damaged: {why}", remedy)


def layout(subject: Subject) -> Iterator[Finding]:
    yield from damaged(subject)
    yield from _links(subject.artifact)
    if subject.artifact.is_torch:
        yield from _libraries_of_torch(subject)


def _links(artifact: Artifact) -> Iterator[Finding]:
    for name, member in artifact.members.items():
        # A distribution keeps headers and tests in the system's folders.
        if member.link is None or member.leads_somewhere:
            continue
        target = artifact.resolve(name)
        if target is None:
            yield Finding("layout", "error", name, "the link is part of a loop", _BUILD_AGAIN)
        elif target.startswith(("/", "..")):
            yield Finding("layout", "error", name, "the link leads out of the artifact", _BUILD_AGAIN)
        elif artifact.kind != "conda" and not any(f"{one}/".startswith(f"{target}/") for one in artifact.members):
            yield Finding("layout", "error", name, "the link leads nowhere", _BUILD_AGAIN)


def _wanted_libraries(subject: Subject) -> list[str]:
    wanted: list[str] = []
    if not _libraries_elsewhere(subject):
        wanted += _CORE
        if subject.claims.version_py.get("cuda"):
            wanted.append("torch_cuda")
    if subject.artifact.package:
        wanted.append("torch_python")
        if subject.claims.system != "windows" and "c10" in wanted:
            wanted.append("torch_global_deps")
    return wanted


def _libraries_of_torch(subject: Subject) -> Iterator[Finding]:
    artifact, system, wanted = subject.artifact, subject.claims.system, _wanted_libraries(subject)
    package = artifact.package
    module = re.compile(rf"{re.escape(package or '')}/_C\.(.*\.)?(so|pyd)")
    if package and not any(map(module.fullmatch, artifact.members)):
        message = "the extension module torch._C is missing, so `import torch` fails"
        yield Finding("layout", "error", None, message, "Build torch/csrc/stub.c into the package.")
    for library in wanted:
        found = artifact.library(library)
        if found is None:
            yield Finding("layout", "error", None, f"the library {library} is missing", "Install it into lib/.")
        elif package and artifact.kind != "conda" and posixpath.dirname(found) != f"{package}/lib":
            message = "the library is not where torch and its extensions look for it"
            yield Finding("layout", "error", found, message, f"Install it into {package}/lib.")
    if system == "windows" and artifact.kind != "conda":
        yield from _windows_layout(artifact, wanted)


def _windows_layout(artifact: Artifact, wanted: list[str]) -> Iterator[Finding]:
    names = {name.lower() for name in artifact.members}
    for library in wanted:
        dll = artifact.library(library)
        folder = f"{artifact.package}/lib" if artifact.package else posixpath.dirname(dll or "")
        if dll and f"{folder}/{library}.lib".lower() not in names:
            message = f"{library}.lib is not in {folder}, so C++ programs and extensions cannot link"
            yield Finding("layout", "error", dll, message, "Install the import library beside the DLL.")


def cmake_metadata(subject: Subject) -> Iterator[Finding]:
    artifact = subject.artifact
    for name, text in artifact.texts.items():
        if not name.endswith(".cmake") or name.startswith("info/") or posixpath.basename(name).startswith("Find"):
            continue
        code = _COMMENT.sub(lambda match: match[1] or "", text)
        if leaks := [path for path in dict.fromkeys(_ABSOLUTE.findall(code)) if not _PORTABLE.search(path)]:
            remedy = "Use paths relative to CMAKE_CURRENT_LIST_DIR."
            yield listing("cmake-metadata", "warning", name, "it names the build machine's ", leaks, "", remedy)
        prefix = re.sub(r"(^|/)((share|lib|lib64)/cmake/[^/]+|cmake)/[^/]+$", "", name)
        imported = dict.fromkeys(_IMPORTED.findall(code))
        if absent := [f for f in imported if artifact.resolve(posixpath.join(prefix, f)) not in artifact.members]:
            essential = bool(re.search(r"/(Caffe2|Torch)/", name)) and artifact.kind != "conda"
            yield Finding(
                "cmake-metadata",
                "error" if essential else "warning",
                name,
                f"it imports {', '.join(absent[:3])}, which the artifact lacks: find_package fails on it",
                "Ship what it imports, or leave the file out.",
            )


def _of_record(name: str | None, message: str, severity: Severity = "error") -> Finding:
    return Finding("wheel-record", severity, name, message, _BUILD_AGAIN)


def wheel_record(subject: Subject) -> Iterator[Finding]:
    artifact, installed = subject.artifact, subject.artifact.kind == "tree"
    if artifact.kind != "wheel" and not (installed and artifact.dist_info):
        return
    record = f"{artifact.dist_info}/RECORD"
    for name in sorted(artifact.repeated):
        yield _of_record(name, "the archive holds it twice")
    if record not in artifact.texts:
        if not subject.is_in_use:  # A system's package manager leaves it out, so that pip keeps its hands off.
            yield _of_record(None, "there is no RECORD, so installers refuse the wheel or cannot remove it")
        return
    try:
        rows = {row[0]: (*row, "", "")[1:3] for row in csv.reader(artifact.texts[record].splitlines()) if row}
    except csv.Error as problem:
        yield _of_record(record, f"it is not CSV: {problem}")
        return
    yield from _listed_files(subject, rows, record)
    for name in sorted(artifact.members.keys() - rows.keys()):
        if not name.startswith(record):
            yield _of_record(name, "RECORD does not list it", "warning" if installed else "error")


def _listed_files(subject: Subject, rows: dict[str, tuple[str, ...]], record: str) -> Iterator[Finding]:
    """`rows` has the hash and the size that RECORD states for each file."""
    artifact, installed = subject.artifact, subject.artifact.kind == "tree"
    tops = {name.partition("/")[0] for name in artifact.members}
    for name, (stated, size) in rows.items():
        member = artifact.members.get(name)
        if member is None:
            if not installed or (stated and name.partition("/")[0] in tops):
                yield _of_record(name, "RECORD lists it, and it is not there")
        elif stated.startswith("sha256=") and member.link is None and name not in artifact.damaged:
            actual = base64.urlsafe_b64encode(member.sha256).decode().rstrip("=")
            if stated.removeprefix("sha256=").rstrip("=") != actual or size not in ("", str(member.size)):
                is_edit = subject.is_in_use and name in artifact.modules and artifact.modules[name].is_whole
                yield _of_record(name, "its contents differ from what RECORD says", "warning" if is_edit else "error")
        elif not stated and name != record and not installed:
            yield _of_record(name, "RECORD has no hash for it")


def _same_version(first: str, second: str) -> bool:
    try:
        return Version(first) == Version(second)
    except InvalidVersion:
        return first == second


def wheel_tag(subject: Subject) -> Iterator[Finding]:
    artifact, claims = subject.artifact, subject.claims
    if artifact.kind != "wheel":
        return
    wheel = f"{artifact.dist_info}/WHEEL"
    if not claims.name_tags:
        yield Finding("wheel-tag", "warning", None, "the file is not named like a wheel", "Installers go by the name.")
    elif set(claims.name_tags) != set(claims.wheel_tags):
        other = any(claims_reader.machine_of(tag) not in (None, claims.machine) for tag in claims.wheel_tags)
        yield Finding(
            "wheel-tag",
            "error" if other or not claims.wheel_tags else "warning",
            wheel,
            f"the name says {', '.join(claims.name_tags)}, and WHEEL says {', '.join(claims.wheel_tags) or 'nothing'}: "
            "tools that check an installed wheel go by the latter",
            "Change tags with `wheel tags`, never by renaming the file.",
        )
    if claims.name_version and claims.version and not _same_version(claims.name_version, claims.version):
        message = f"the name says version {claims.name_version}, and METADATA says {claims.version}"
        yield Finding("wheel-tag", "error", None, message, "Give the file its own name back; installers compare them.")


def requirements(subject: Subject) -> Iterator[Finding]:
    for line in subject.claims.unreadable:
        message = f"installers cannot read the requirement {line[:200]!r}"
        yield Finding("requirements", "error", None, message, "Correct it, and pack the artifact again.")


def _requirements(subject: Subject) -> set[str]:
    claims = subject.claims
    return {str(Requirement(line)) for line in claims.requirements if line not in claims.unreadable}


def siblings(subject: Subject, others: Sequence[Subject]) -> Iterator[Finding]:
    mine = subject.facts
    for other in others:
        theirs, name = other.facts, other.artifact.path.name
        if other is subject or not mine.version or (mine.kind, mine.name) != ("wheel", theirs.name):
            continue
        same_platform = (mine.system, mine.machine) == (theirs.system, theirs.machine)
        same_release = mine.version.partition("+")[0] == (theirs.version or "").partition("+")[0]
        if same_release and same_platform and {mine.cxx11_abi, theirs.cxx11_abi} == {True, False}:
            message = f"{name} is the same release with the other C++ ABI: an extension imports with only one of them"
            yield Finding("cxx-abi", "warning", None, message, "Build them all with one _GLIBCXX_USE_CXX11_ABI.")
        if mine.version != theirs.version:
            continue
        if theirs.kind == "wheel" and (differing := sorted(_requirements(subject) ^ _requirements(other))):
            yield Finding(
                "requirements",
                "error" if same_platform else "warning",
                None,
                f"{name} is the same release, yet only one of the two requires {', '.join(differing[:3])}"
                f"{f' and {len(differing) - 3} more' if differing[3:] else ''}: "
                "lock files take one wheel's requirements for all",
                "Give every wheel the same requirements, and tell platforms apart with markers.",
            )
        unlike = [f for f, value in mine.features.items() if {value, theirs.features[f]} == {True, False}]
        if same_platform and unlike:
            message = f"{name} is the same release for the same platform, yet differs in {', '.join(unlike)}"
            yield Finding("features", "warning", None, message, "Build them all from one target.")
