"""Checks on what the loader finds: driver-link, unresolved-library, undefined-symbol, rpath and openmp."""

import posixpath
import re
from collections.abc import Iterator

from torchkiln.audit.model import Finding, Severity
from torchkiln.audit.subject import Subject
from torchkiln.inspect import loader, suppliers
from torchkiln.inspect.binaries import stem
from torchkiln.inspect.loader import Edge

_OPENMP = re.compile(r"gomp|omp(140.*)?|iomp5(md)?|vcomp\d+")
# PyTorch itself opens or starts these, so users meet their faults; the rest is tests and tools.
_USED_LATER = re.compile(r"(lib)?(caffe2_nvrtc|torch_cuda_linalg|torch_python|torch_shm_manager|_C)(\..*)?")
_SYMBOLS_SHOWN = 3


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


def _is_used_later(member: str) -> bool:
    return bool(_USED_LATER.fullmatch(posixpath.basename(member)))


def _severity(subject: Subject, edge: Edge) -> Severity:
    used = edge.when == "import" or _is_used_later(edge.user)
    # A conda dependency may bring the library in turn, which only a solver could tell.
    certain = subject.artifact.kind != "conda" or suppliers.conda_knows(edge.name)
    return "error" if used and certain and not edge.optional else "warning"


def unresolved(subject: Subject) -> Iterator[Finding]:
    artifact = subject.artifact
    hurt = {
        "import": "loading torch fails",
        "later": "it fails when first used",
        "program": "it cannot start",
    }
    # An archive or a bare folder has no way to declare what it needs.
    declares = artifact.kind == "conda" or artifact.dist_info is not None
    for edge in subject.loading.edges:
        if edge.source == "missing" and not (edge.optional and subject.claims.system == "darwin"):
            external = not declares and suppliers.is_nvidia(edge.name)
            yield Finding(
                "unresolved-library",
                "warning" if external else _severity(subject, edge),
                edge.user,
                f"{edge.trail()}: nothing in the artifact, its dependencies or the system supplies that, "
                f"so {hurt[edge.when]} wherever it is not installed",
                "Bundle the library, or declare the package that has it.",
            )
        elif edge.source == "off-path":
            # PyTorch looks through NVIDIA's wheels itself when the loader gives up.
            inside = edge.supplier in artifact.members
            yield Finding(
                "unresolved-library",
                _severity(subject, edge) if inside else "warning",
                edge.user,
                f"{edge.trail()}: no search path leads to {edge.supplier}, so {hurt[edge.when]}"
                + ("" if inside else " unless something has loaded the library before"),
                "Add that folder to the search path, relative to the binary.",
            )


def _open_to_outside(edges: list[Edge]) -> set[str]:
    """Members that reach a library which the artifact lacks, and which may hold any C++ symbol."""
    known = ("artifact", "baseline", "driver")
    found = {edge.user for edge in edges if edge.source not in known and not suppliers.is_nvidia(edge.name)}
    while more := {edge.user for edge in edges if edge.supplier in found} - found:
        found |= more
    return found


def undefined_symbols(subject: Subject) -> Iterator[Finding]:
    binaries, loading = subject.artifact.binaries, subject.loading
    if subject.artifact.damaged:
        return
    unknown = _open_to_outside(loading.edges)
    for name, binary in binaries.items():
        if name in unknown:
            continue
        missing = sorted(s for s in binary.undefined if not any(s in other.defined for other in binaries.values()))
        if missing:
            imported = name in loading.imported
            shown = ", ".join(symbol[:200].decode(errors="replace") for symbol in missing[:_SYMBOLS_SHOWN])
            yield Finding(
                "undefined-symbol",
                "error" if imported or _is_used_later(name) else "warning",
                name,
                f"nothing defines {len(missing)} of its C++ symbols, so "
                f"{'loading torch fails' if imported else 'it fails when first used'}: {shown}",
                "Link in what defines them; c++filt gives their names. If a batch lost them, try --no-batch.",
            )


def rpath(subject: Subject) -> Iterator[Finding]:
    for name, binary in subject.artifact.binaries.items():
        for path in dict.fromkeys(binary.search_paths):
            if "stubs" in path.split("/"):
                risk = "points at the toolkit's stubs, which would take the real driver's place"
            elif not path:
                risk = "is empty, which means the working folder"
            elif path.startswith("/"):
                # conda puts the environment's own folder in place of this one.
                if subject.artifact.kind == "conda" and "_placehold" in path:
                    continue
                risk = "is a folder of the build machine; whatever a user has there is loaded"
            elif not loader.is_relative_to_binary(path):
                risk = "is relative to the working folder"
            else:
                continue
            yield Finding(
                "rpath",
                "warning",
                name,
                f"the search path {path!r} {risk}",
                "Keep only paths that start with $ORIGIN or @loader_path.",
            )


def openmp(subject: Subject) -> Iterator[Finding]:
    runtimes: dict[str, Edge] = {}
    for edge in subject.loading.edges:
        if edge.when == "import" and not edge.optional and _OPENMP.fullmatch(stem(edge.name)):
            # In a conda environment, _openmp_mutex makes all these names lead to one library.
            shared = subject.artifact.kind == "conda" and edge.source == "dependency"
            own = edge.supplier if edge.source == "artifact" else None
            runtimes.setdefault("conda" if shared else own or edge.name.lower(), edge)
    if len(runtimes) > 1:
        yield Finding(
            "openmp",
            "error",
            next(iter(runtimes.values())).user,
            f"{len(runtimes)} OpenMP runtimes get loaded, which oversubscribes the cores or aborts: "
            + "; ".join(edge.trail() for edge in runtimes.values()),
            "Use a BLAS and a oneDNN that were built for the compiler's own OpenMP.",
        )
