"""Checks of each file against the processors, systems and installers that the artifact promises to serve."""

import mmap
import re
from collections import Counter
from collections.abc import Iterator

from packaging.version import Version

from torchkiln.audit import loading_checks
from torchkiln.audit.findings import Finding, Severity, listing
from torchkiln.audit.subject import Subject
from torchkiln.model import manylinux
from torchkiln.model.versions import UNKNOWN, version_of

_REFUSES_EXEC_STACK = Version("2.41")
_PAGE, _LARGE_PAGE = 4096, 65536
_WITH_LARGE_PAGES = {"aarch64", "ppc64le"}
# manylinux2014. The wheels of every Python that PyTorch supports need this much themselves.
_OLDEST_IN_USE = Version("2.17")
_FORMAT_NAMES = {"elf": "Linux", "macho": "macOS", "pe": "Windows"}
_FORMATS = {"linux": "elf", "darwin": "macho", "windows": "pe"}
_FIRST_STRICT_SDK = Version("15.0")


def _is_harmless_here(subject: Subject) -> bool:
    """Whether it is in use on a machine whose C library still makes the stack executable."""
    if not subject.is_in_use or subject.disk is None:
        return False
    versions = [one.defined_versions for one in subject.disk.binaries.values() if one.soname == "libc.so.6"]
    return bool(versions) and manylinux.newest_versions(versions[0]).get("GLIBC", UNKNOWN) < _REFUSES_EXEC_STACK


def exec_stack(subject: Subject) -> Iterator[Finding]:
    for name, binary in subject.artifact.binaries.items():
        if binary.exec_stack:
            harm = "which weakens it" if binary.executable else "which glibc 2.41 and SELinux refuse to load"
            yield Finding(
                "exec-stack",
                "warning" if binary.executable or _is_harmless_here(subject) else "error",
                name,
                f"it asks for an executable stack, {harm}",
                "Link with -Wl,-z,noexecstack, or run patchelf --clear-execstack.",
            )


def page_size(subject: Subject) -> Iterator[Finding]:
    for name, binary in subject.artifact.binaries.items():
        unfit = (s.align < _LARGE_PAGE or (s.address - s.offset) % _LARGE_PAGE for s in binary.segments)
        if binary.format == "macho":
            askew = any(s.address % s.align or s.offset % s.align for s in binary.segments if s.size)
        else:
            askew = any((s.address - s.offset) % _PAGE for s in binary.segments)
        if askew:
            message = (
                "a segment's address and its place in the file do not fall on one page boundary: it cannot be mapped"
            )
            remedy = "Link it again. Stripping a file that patchelf has edited does this, so strip first."
            yield Finding("page-size", "error", name, message, remedy)
        elif binary.format == "elf" and _WITH_LARGE_PAGES.intersection(binary.machines) and any(unfit):
            yield Finding(
                "page-size",
                "warning" if subject.is_in_use and mmap.PAGESIZE < _LARGE_PAGE else "error",
                name,
                "its segments are not aligned to 64 KiB, so kernels with such pages, as on Grace, cannot load it",
                "Link with -Wl,-z,max-page-size=0x10000, and give patchelf --page-size 65536.",
            )


def machine(subject: Subject) -> Iterator[Finding]:
    claims, wanted = subject.claims, subject.policy.platform
    if wanted and (claims.system, claims.machine) != (wanted.system, wanted.machine):
        yield Finding(
            "machine",
            "error",
            None,
            f"the artifact is for {claims.system} on {claims.machine}, and the target is {wanted.name}",
            "Name the target that it was built for.",
        )
    for name, binary in subject.artifact.binaries.items():
        foreign = binary.format != _FORMATS.get(claims.system or "", binary.format)
        if foreign or (claims.machine and claims.machine not in binary.machines):
            yield Finding(
                "machine",
                "error",
                name,
                f"it is {_FORMAT_NAMES[binary.format]} code for {' and '.join(binary.machines)}, "
                f"in an artifact for {claims.system} on {claims.machine}",
                "Keep the build machine's programs out of the artifact, and check the compiler's target.",
            )


def _versions_asked_of_the_system(subject: Subject) -> dict[str, list[str]]:
    """By binary. A library that the artifact holds or depends on brings its own symbol versions."""
    artifact = subject.artifact
    brought = {edge.needed for edge in subject.loading.edges if edge.source == "artifact"}
    if not artifact.is_torch:
        brought |= {binary.soname or "" for binary in artifact.binaries.values()}
    family = "GLIBC_" if artifact.kind == "conda" else ""
    needs: dict[str, list[str]] = {name: [] for name in artifact.binaries}
    for name, binary in artifact.binaries.items():
        for library, wanted in binary.symbol_versions.items():
            if library not in brought:
                needs[name] += [version for version in wanted if version.startswith(family)]
    return needs


def glibc(subject: Subject) -> Iterator[Finding]:
    promised, needs = subject.claims.glibc, _versions_asked_of_the_system(subject)
    versions = {version for wanted in needs.values() for version in wanted}
    if promised and (newer := manylinux.exceeding(versions, promised)):
        tag = manylinux.lowest_tag(versions, subject.claims.machine or "")
        harmless = subject.in_stack and not manylinux.exceeding(versions, _OLDEST_IN_USE)
        for name in (name for name, wanted in needs.items() if manylinux.exceeding(wanted, promised)):
            yield Finding(
                "glibc",
                "warning" if harmless else "error",
                name,
                f"it needs {', '.join(newer)}, but installers take the artifact on glibc {promised}",
                f"Build on an older system{f', or promise no more than {tag}' if tag else ''}.",
            )


def macos_target(subject: Subject) -> Iterator[Finding]:
    promised, wanted = subject.claims.macos, subject.policy.deployment_target
    if promised and wanted and promised != version_of(wanted):
        yield Finding(
            "macos-target",
            "error",
            None,
            f"the artifact promises macOS {promised}, and the target is {wanted}",
            "Hold the deployment target and the tag to one version.",
        )
    promised = promised or (version_of(wanted) if wanted else None)
    for name, binary in subject.artifact.binaries.items():
        needed = binary.min_os.get(subject.claims.machine or "")
        if promised and needed and version_of(needed) > promised:
            yield Finding(
                "macos-target",
                "error",
                name,
                f"it needs macOS {needed}, but installers take the artifact on {promised}",
                "Build it with that deployment target, or raise the tag.",
            )


def cxx_abi(subject: Subject) -> Iterator[Finding]:
    actual = subject.facts.cxx11_abi
    for name, text in subject.artifact.texts.items():
        declared = re.search(r"(?m)^[^#\n]*_GLIBCXX_USE_CXX11_ABI=([01])", text) if name.endswith(".cmake") else None
        if declared and actual is not None and (declared[1] == "1") != actual:
            yield Finding(
                "cxx-abi",
                "error",
                name,
                f"it declares _GLIBCXX_USE_CXX11_ABI={declared[1]}, and the libraries were built with {actual:d}: "
                "C++ programs and extensions fail to link",
                "Set GLIBCXX_USE_CXX11_ABI as a CMake option, not through compiler flags.",
            )


def load_commands(subject: Subject) -> Iterator[Finding]:
    for name, binary in subject.artifact.binaries.items():
        if binary.format != "macho":
            continue
        # dyld holds a binary only to the rules that its SDK knew.
        spared = Version("1.0") < version_of(binary.marks.get("sdk", "0")) < _FIRST_STRICT_SDK
        severity: Severity = "warning" if spared else "error"
        for kind, texts in (("LC_RPATH", binary.rpath), ("LC_LOAD_DYLIB", (*binary.needed, *binary.optional))):
            if twice := [text for text, count in Counter(texts).items() if count > 1]:
                harm = " twice, which macOS 15.4 and later refuse" + " once it is linked with their SDK" * spared
                remedy = "Give the linker each once, or remove the repeat with install_name_tool."
                yield listing("load-commands", severity, name, f"it has the {kind} ", twice, harm, remedy)
        if "signature" in binary.marks and binary.machines[0] == "aarch64":
            message = f"it {binary.marks['signature']}, so macOS on Apple silicon kills the process that loads it"
            yield Finding("load-commands", "error", name, message, "Sign it after the last edit: codesign -f -s -")


def modes(subject: Subject) -> Iterator[Finding]:
    for name, binary in subject.artifact.binaries.items():
        program = binary.executable and binary.format != "pe" and "bin" in name.split("/")
        if program and not subject.artifact.members[name].executable:
            yield Finding(
                "layout",
                "error" if loading_checks.is_used(subject, name) else "warning",
                name,
                "the program has no execute permission, so it cannot be started",
                "Pack it with a tool that keeps file modes; in an installation, run chmod +x on it.",
            )


def archive(subject: Subject) -> Iterator[Finding]:
    artifact = subject.artifact
    for name, fault in artifact.malformed.items():
        message = f"{fault}, so uv and other strict tools refuse the archive"
        severity: Severity = "error" if artifact.kind == "wheel" else "warning"
        yield Finding("wheel-record", severity, name, message, "Pack it again, with `wheel pack` for a wheel.")
    if subject.claims.system in ("darwin", "windows"):
        folded = Counter(name.lower() for name in artifact.members)
        for name in (name for name in artifact.members if folded[name.lower()] > 1):
            message = "its name differs from another only in letter case, so one overwrites the other when installed"
            yield Finding("layout", "warning", name, message, "Keep one of them.")
