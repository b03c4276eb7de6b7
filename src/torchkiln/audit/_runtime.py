"""The check ``runtime``: what is needed while PyTorch runs, and is declared nowhere."""

import posixpath
import re
from collections.abc import Iterator
from contextlib import suppress

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from torchkiln.audit._causes import listing
from torchkiln.audit.model import Finding
from torchkiln.audit.subject import Subject
from torchkiln.catalog.manylinux import numbers
from torchkiln.inspect import suppliers
from torchkiln.inspect.binaries import stem

# Libraries that are opened by name, and must lie beside the library that opens them.
_COMPANIONS = re.compile(r"nvrtc-builtins(64_\d+)?|torch_cuda_linalg|caffe2_nvrtc|cudnn_(ops|cnn|graph)\w*")
_CONDA_RUNTIMES = {
    "libstdc++.so.6": ("libstdcxx", "libstdcxx-ng"),
    "msvcp140.dll": ("vc14_runtime", "vs2015_runtime", "vc"),
}


def numpy(subject: Subject) -> Iterator[Finding]:
    artifact, disk = subject.artifact, subject.disk
    installed = disk.installed.get("numpy") if disk else None
    bounds = ",".join(d.versions for d in subject.claims.dependencies if d.name == "numpy" and d.versions)
    admitted = numbers(installed) >= (2, 0) if installed else True
    with suppress(InvalidSpecifier):
        admitted = admitted and bool(installed or SpecifierSet(bounds).contains("2.0.0"))
    for name, binary in artifact.binaries.items() if admitted else ():
        if "numpy1" in binary.marks and "numpy2" not in binary.marks:
            yield Finding(
                "runtime",
                "error" if installed else "warning",
                name,
                "it was compiled against NumPy 1, so conversions to and from arrays fail with NumPy "
                + (f"{installed}, which is installed" if installed else "2, which nothing keeps out"),
                "pip install 'numpy<2'. A build against NumPy 2 works with both.",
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
        for needed in binary.needed if artifact.kind == "conda" else ():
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
        if floor and stem(name) == "msvcp140" and numbers(own) < numbers(floor):
            message = f"this C++ runtime is version {own}, and the libraries were built for {floor} or later"
            yield Finding("runtime", "error", name, message, "Bundle the runtime of the toolset that built them.")
