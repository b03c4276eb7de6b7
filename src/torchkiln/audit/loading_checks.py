"""Checks of what the loader finds, and of what is needed while PyTorch runs and is declared nowhere."""

import os
import posixpath
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.version import Version

from torchkiln.audit import environment_checks
from torchkiln.audit.findings import Finding, Mend, Severity, listing
from torchkiln.audit.subject import Subject
from torchkiln.devices import runtimes
from torchkiln.inspect import binaries, loader, suppliers
from torchkiln.inspect.artifact import Artifact
from torchkiln.inspect.binaries import stem
from torchkiln.inspect.loader import Edge
from torchkiln.model.versions import version_of

# PyTorch itself opens or starts these, so users meet their faults; the rest is tests and tools.
_USED_LATER = re.compile(r"(lib)?(caffe2_nvrtc|torch_cuda_linalg|torch_python|torch_shm_manager|_C)(\..*)?")
# Libraries that are opened by name, and must lie beside the library that opens them.
_COMPANIONS = re.compile(r"nvrtc-builtins(64_\d+)?|torch_cuda_linalg|caffe2_nvrtc|cudnn_(ops|cnn|graph)\w*")
_CONDA_RUNTIMES = {
    "libstdc++.so.6": ("libstdcxx", "libstdcxx-ng"),
    "msvcp140.dll": ("vc14_runtime", "vs2015_runtime", "vc"),
}
_HARM = {"import": "loading torch fails", "later": "it fails when first used", "program": "it cannot start"}


def driver_link(subject: Subject) -> Iterator[Finding]:
    for edge in subject.loading.edges:
        if edge.source == "driver" and edge.when == "import" and not edge.optional:
            windows = subject.claims.system == "windows"
            yield Finding(
                "driver-link",
                "error",
                edge.user,
                f"{edge.trail()}: `import torch` fails on every machine without NVIDIA's driver",
                f"Link with /DELAYLOAD:{edge.name}." if windows else "Reach the driver through dlopen, not the linker.",
            )


def is_used_later(member: str) -> bool:
    return bool(_USED_LATER.fullmatch(posixpath.basename(member)))


def is_used(subject: Subject, member: str) -> bool:
    """Whether users meet a fault of this binary."""
    return member in subject.loading.imported or is_used_later(member) or not subject.artifact.is_torch


def is_for_this_site(subject: Subject) -> bool:
    """Whether nothing promises that it runs on any Linux but the one that has it."""
    promises_nothing = subject.claims.glibc is None and subject.artifact.kind != "conda"
    return subject.claims.system == "linux" and (promises_nothing or subject.is_in_use)


def _severity(subject: Subject, edge: Edge) -> Severity:
    used = edge.when == "import" or is_used_later(edge.user)
    return "error" if used and not edge.optional else "warning"


def unresolved(subject: Subject) -> Iterator[Finding]:
    for edge in subject.loading.edges:
        if edge.source in ("dependency", "off-path") and _is_absent(subject, edge):
            yield _not_installed(subject, edge)
        elif subject.disk and edge.supplier in subject.disk.damaged:
            message = f"{edge.trail()}: the library is damaged: {subject.disk.damaged[edge.supplier]}"
            severity, mend = _severity(subject, edge), environment_checks.mend_for(subject, edge.supplier)
            yield Finding("unresolved-library", severity, edge.supplier, message, "Install it again.", mend=mend)
        elif edge.source == "machine" and edge.user in subject.artifact.members:
            yield _only_on_this_machine(subject, edge)
        elif edge.source == "missing" and not (edge.optional and subject.claims.system == "darwin"):
            yield _supplied_by_nothing(subject, edge)
        elif edge.source == "off-path":
            yield _off_the_path(subject, edge)


def _only_on_this_machine(subject: Subject, edge: Edge) -> Finding:
    whence = "this machine has: on a machine that lacks it, loading fails"
    if subject.disk and any(map(os.path.exists, subject.disk.variable_paths(edge.name))):
        whence = "this machine has on LD_LIBRARY_PATH: what loads depends on that variable"
    is_meant = is_for_this_site(subject) or _is_vendors(edge)
    return listing(
        "unresolved-library",
        "warning" if is_meant else _severity(subject, edge),
        edge.user,
        "it needs ",
        [edge.name],
        f", which {whence}",
        "Bundle the library or declare its package, unless every machine that runs this has it.",
    )


def _supplied_by_nothing(subject: Subject, edge: Edge) -> Finding:
    # An archive or a bare folder has no way to declare what it needs.
    declares = subject.artifact.kind == "conda" or subject.artifact.dist_info is not None
    is_external = not declares and not subject.is_in_use and _is_vendors(edge)
    return Finding(
        "unresolved-library",
        "warning" if is_external else _severity(subject, edge),
        edge.user,
        f"{edge.trail()}: nothing in the artifact, its dependencies or the system supplies that, "
        f"so {_HARM[edge.when]} wherever it is not installed",
        "Install what has the library." if subject.is_in_use else "Bundle it, or declare the package that has it.",
        mend=environment_checks.mend_for(subject, edge.name),
    )


def _off_the_path(subject: Subject, edge: Edge) -> Finding:
    message = f"{edge.trail()}: no search path leads to {edge.supplier}, so {_HARM[edge.when]}"
    remedy = "Add that folder to the search path, relative to the binary."
    if edge.supplier in subject.artifact.members:
        return Finding("unresolved-library", _severity(subject, edge), edge.user, message, remedy)
    # PyTorch looks through NVIDIA's wheels itself when the loader gives up.
    message += " unless something has loaded the library before"
    return Finding("unresolved-library", "warning", edge.user, message, remedy)


def _is_absent(subject: Subject, edge: Edge) -> bool:
    """Whether a library that a dependency should supply is not in the environment. A folder may be just unpacked."""
    disk, artifact = subject.disk, subject.artifact
    if not disk or edge.supplier in artifact.members or subject.claims.system != "linux":
        return False
    findable = artifact.kind == "conda" or _is_vendors(edge) or edge.supplier not in disk.installed
    return findable and (artifact.kind == "conda" or subject.is_in_use or len(disk.installed) > 1)


def _not_installed(subject: Subject, edge: Edge) -> Finding:
    installed = subject.disk.installed if subject.disk else {}
    wanted = next(one for one in subject.claims.dependencies if one.name == edge.supplier)
    # With none of them there, torch was only unpacked, and a module may supply them later.
    if (
        subject.is_in_use
        or wanted.name in installed
        or any(name.startswith(runtimes.LIBRARY_PREFIXES) for name in installed)
    ):
        otherwise = Mend("reinstall", (wanted.name,)) if wanted.name in installed else Mend("install", (str(wanted),))
        return listing(
            "unresolved-library",
            _severity(subject, edge),
            edge.user,
            f"{wanted.name} should supply ",
            [edge.name],
            ", which is not in the environment",
            f"Install {wanted} again.",
            environment_checks.mend_for(subject, edge.name) or otherwise,
        )
    before = "torch's requirements are not installed, so it loads only where the system has "
    remedy = "Install torch with its dependencies."
    return listing("unresolved-library", "warning", edge.user, before, [edge.name], "", remedy)


def rpath(subject: Subject) -> Iterator[Finding]:
    artifact = subject.artifact
    # A site names its own libraries by absolute paths, as Spack, Nix and EasyBuild do.
    site = artifact.disk if is_for_this_site(subject) else None
    needed = {edge.name for edge in subject.loading.edges}
    for name, binary in artifact.binaries.items():
        top = name.partition("/")[0] + "/" if name.startswith("libtorch/") else ""
        for path in dict.fromkeys(binary.search_paths):
            if "stubs" in path.split("/"):
                risk = "points at the toolkit's stubs, which would take the real driver's place"
            elif not path:
                risk = "is empty, which means the working folder"
            elif path.startswith("/"):
                # conda puts the environment's own folder in place of this one.
                if (artifact.kind == "conda" and "_placehold" in path) or (site and site.has_any(path, needed)):
                    continue
                risk = "is a folder of the build machine; whatever a user has there is loaded"
            elif not loader.is_relative_to_binary(path):
                risk = "is relative to the working folder"
            elif artifact.kind == "libtorch" and loader.leads_out(path, name, top):
                risk = "leads out of the archive, to where a wheel has its dependencies"
            else:
                continue
            remedy = "Keep only paths that start with $ORIGIN or @loader_path, and stay in the artifact."
            yield listing("rpath", "warning", name, "the search path ", [repr(path)], f" {risk}", remedy)


def is_openmp(name: str) -> bool:
    return bool(binaries.OPENMP_RUNTIME.match(posixpath.basename(name)))


def openmp_runtimes(artifact: Artifact, edges: Iterable[Edge]) -> list[Edge]:
    """The first need of each."""
    runtimes: dict[str, Edge] = {}
    for edge in edges:
        binary = artifact.binaries.get(edge.supplier or "")
        # On Windows, one runtime's DLL may only forward to another's.
        forwards = binary is not None and binary.format == "pe" and any(map(is_openmp, binary.needed))
        if not edge.optional and is_openmp(edge.name) and not forwards:
            # In a conda environment, _openmp_mutex makes all these names lead to one library.
            shared = artifact.kind == "conda" and edge.source == "dependency"
            own = edge.supplier if edge.source in ("artifact", "installed", "machine") else None
            runtimes.setdefault("conda" if shared else own or edge.name.lower(), edge)
    return list(runtimes.values())


def openmp(subject: Subject) -> Iterator[Finding]:
    artifact = subject.artifact
    runtimes = openmp_runtimes(artifact, (edge for edge in subject.loading.edges if edge.when == "import"))
    if len(runtimes) > 1:
        yield Finding(
            "openmp",
            "warning" if subject.is_in_use and subject.claims.system == "linux" else "error",
            runtimes[0].user,
            f"{len(runtimes)} OpenMP runtimes get loaded, which oversubscribes the cores or aborts: "
            + "; ".join(edge.trail() for edge in runtimes),
            "Use a BLAS and a oneDNN that were built for the compiler's own OpenMP.",
        )
    elif runtimes and (loaded := artifact.binaries.get(runtimes[0].supplier or "")):
        harm = "so code from torch.compile, or an extension, brings in a second OpenMP runtime"
        if re.search(r"-[0-9a-f]{8}\.", loaded.soname or ""):
            message = f"the runtime answers only to the name {loaded.soname}, {harm}"
            yield Finding("openmp", "warning", runtimes[0].supplier, message, "Bundle it under its own soname.")
        for name, binary in artifact.binaries.items():
            if is_openmp(name) and binary is not loaded and not any(map(is_openmp, binary.needed)):
                message = f"torch loads {runtimes[0].supplier} and this is another copy to link against, {harm}"
                yield Finding("openmp", "warning", name, message, "Keep one copy.")


def numpy(subject: Subject) -> Iterator[Finding]:
    artifact, disk = subject.artifact, subject.disk
    installed = disk.installed.get("numpy") if disk else None
    bounds = ",".join(d.versions for d in subject.claims.dependencies if d.name == "numpy" and d.versions)
    admitted = version_of(installed) >= Version("2.0") if installed else True
    with suppress(InvalidSpecifier):
        admitted = admitted and bool(installed or SpecifierSet(bounds).contains("2.0.0"))
    if admitted:
        for name, binary in artifact.binaries.items():
            if "numpy1" in binary.marks and "numpy2" not in binary.marks:
                yield Finding(
                    "runtime",
                    "error" if installed else "warning",
                    name,
                    "it was compiled against NumPy 1, so conversions to and from arrays fail with NumPy "
                    + (f"{installed}, which is installed" if installed else "2, which nothing keeps out"),
                    "Install 'numpy<2'. A build against NumPy 2 works with both.",
                    mend=Mend("install", ("numpy<2",)) if installed else None,
                )


def opened_by_name(subject: Subject) -> Iterator[Finding]:
    artifact = subject.artifact
    shipped = {posixpath.basename(name).lower() for name in artifact.members}
    shipped |= {binary.soname.lower() for binary in artifact.binaries.values() if binary.soname}
    for user, binary in artifact.binaries.items():
        # Several spellings of one library may be tried in turn.
        found = {stem(name) for name in binary.opens if name.lower() in shipped} | {stem(user)}
        for name in sorted(name for name in binary.opens if stem(name) not in found):
            copy, essential = artifact.library(stem(name)), bool(_COMPANIONS.fullmatch(stem(name)))
            if copy and re.search(r"[-.][0-9a-f]{8}[.]", copy):
                message = f"{posixpath.basename(user)} opens {name} by that name, and the file has another"
                yield Finding("runtime", "error" if essential else "warning", copy, message, f"Name the file {name}.")
            elif essential and not copy and not suppliers.from_pypi(name, subject.claims.dependencies):
                harm = " while it runs, and the artifact lacks that"
                yield listing("runtime", "error", user, "it opens ", [name], harm, "Ship it beside this library.")


def cxx_runtime(subject: Subject) -> Iterator[Finding]:
    artifact, floor = subject.artifact, subject.facts.system_floor.get("MSVC runtime")
    declared = {dependency.name for dependency in subject.claims.dependencies}
    for name, binary in artifact.binaries.items():
        if artifact.kind == "conda":
            for needed in binary.needed:
                if (packages := _CONDA_RUNTIMES.get(needed.lower())) and not declared & {*packages, "libtorch"}:
                    message = f"it needs {needed}, and the package requires no C++ runtime: the system's may be too old"
                    yield Finding("runtime", "warning", name, message, f"Require {packages[0]}.")
        if "constexpr_mutex" in binary.marks and artifact.kind != "conda" and not binary.executable:
            yield Finding(
                "runtime",
                "warning",
                name,
                "it crashes with a msvcp140.dll older than 14.40, which Java or Qt may have loaded first",
                "Compile with -D_DISABLE_CONSTEXPR_MUTEX_CONSTRUCTOR. Users need a current Visual C++ Redistributable.",
            )
        own = binary.marks.get("toolset", "")
        if floor and stem(name) == "msvcp140" and version_of(own) < version_of(floor):
            message = f"this C++ runtime is version {own}, and the libraries were built for {floor} or later"
            yield Finding("runtime", "error", name, message, "Bundle the runtime of the toolset that built them.")


def _is_vendors(edge: Edge) -> bool:
    return runtimes.component_of(edge.name) is not None
