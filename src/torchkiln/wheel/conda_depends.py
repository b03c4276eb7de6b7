"""What a wheel's conda package requires, in conda-forge's names."""

import posixpath
import re
from collections.abc import Iterator, Mapping, Sequence
from fnmatch import fnmatchcase

from packaging.specifiers import Specifier, SpecifierSet
from packaging.version import Version

from torchkiln.audit import loading_checks
from torchkiln.audit.subject import Subject
from torchkiln.cache import conda
from torchkiln.core import console
from torchkiln.devices import runtimes, vendors
from torchkiln.errors import KilnError, UsageError, unknown
from torchkiln.inspect import suppliers
from torchkiln.inspect.claims import Dependency
from torchkiln.model import cpus
from torchkiln.model.context import Context
from torchkiln.model.versions import version_of

# Only torch.compile needs it. Were it required, a channel without that version would have solvers take the CPU build.
OPTIONAL = "triton"
LEVEL = "_x86_64-microarch-level"
"""A solver finds it only for a processor that has the level which is its version."""
_RENAMED = {"typing-extensions": "typing_extensions", "opt-einsum": "opt_einsum"}
# The first GCC whose libstdc++ has a symbol version.
_GCC = {"3.4.29": 11, "3.4.30": 12, "3.4.31": 13, "3.4.32": 13, "3.4.33": 14, "3.4.34": 15}
_BOUND = r"(\*|([<>]=?|[=!]=)?\d\w*(\.\w+)*(\.\*)?)"
_SPEC = re.compile(rf"[a-z0-9_][a-z0-9_.-]*( {_BOUND}([,|]{_BOUND})*( [\w.*]+)?)?")
# The packages that have a library under this very soname. Debian's libjpeg.so.62, for one, is in none.
_HAS_SONAME = {
    "libblas.so.3": "libblas >=3.9,<4",
    "libcblas.so.3": "libcblas >=3.9,<4",
    "libdnnl.so.3": "onednn >=3,<4",
    "libgfortran.so.5": "libgfortran5",
    "libgomp.so.1": "_openmp_mutex >=4.5",
    "libiomp5.so": "llvm-openmp",
    "libjpeg.so.8": "libjpeg-turbo >=3,<4",
    "liblapack.so.3": "liblapack >=3.9,<4",
    "libmkl_*.so.2": "mkl >=2022,<2026",
    "libmpi.so.12": "mpich >=4,<5",
    "libmpi.so.40": "openmpi >=4,<6",
    "libnuma.so.1": "libnuma",
    "libomp.so": "llvm-openmp",
    "libopenblas.so.0": "libopenblas",
    "libpng16.so.16": "libpng >=1.6,<1.7",
    "libsleef.so.3": "sleef >=3,<4",
    "libuv.so.1": "libuv >=1,<2",
    "libwebp.so.7": "libwebp-base >=1,<2",
}


def _bound(specifier: Specifier) -> str:
    version = specifier.version.partition("+")[0]
    if specifier.operator == "~=":
        return f">={version},{version.rpartition('.')[0]}.*"
    if specifier.operator in ("==", "===") and version.endswith("*"):
        return version
    return f"{specifier.operator[:2]}{version}"


def spec_of(dependency: Dependency) -> str:
    bounds = sorted(map(_bound, SpecifierSet(dependency.versions)), reverse=True)
    return f"{_RENAMED.get(dependency.name, dependency.name)} {','.join(bounds)}".strip()


def of_python(subject: Subject, python: str) -> set[str]:
    """The interpreter and the Python packages. The caller says which torch an extension needs."""
    version = python.removesuffix("t")
    specs = {f"python {version}.*", f"python_abi {version}.* *_cp{python.replace('.', '')}"}
    for dependency in subject.claims.dependencies:
        if dependency.name not in ("torch", OPTIONAL) and not dependency.name.startswith(runtimes.LIBRARY_PREFIXES):
            specs.add(spec_of(dependency))
    return specs


def constraints(subject: Subject) -> list[str]:
    return [spec_of(dependency) for dependency in subject.claims.dependencies if dependency.name == OPTIONAL]


def of_binaries(subject: Subject, torch: Subject, given: Mapping[str, str]) -> set[str]:
    """What the compiled code of `torch`, or of an extension of it, needs. `given` has the user's specs by soname."""
    specs = {*_system_specs(subject), *of_outside_libraries(subject, torch, given)}
    needed = needs(subject)
    for vendor in vendors.ALL:
        specs.update(map(spec_of, vendor.conda_depends(subject, torch, needed)))
    return specs


def needs(subject: Subject) -> dict[str, list[str]]:
    """Each library that the wheel needs and does not hold, with the binaries that need it."""
    held, found = _held(subject), dict[str, list[str]]()
    for member, binary in subject.artifact.binaries.items():
        for name in map(posixpath.basename, binary.needed):
            if name not in held:
                found.setdefault(name, []).append(member)
    return found


def _held(subject: Subject) -> set[str]:
    binaries = subject.artifact.binaries
    return {*map(posixpath.basename, binaries), *(binary.soname for binary in binaries.values() if binary.soname)}


def check_given(given: Mapping[str, str], subjects: Sequence[Subject]) -> None:
    """The user's specs by soname. One that cannot be read would make the whole channel unreadable."""
    needed = {name for subject in subjects for name in needs(subject)}
    for name, spec in given.items():
        if name not in needed:
            raise unknown("library outside the wheels", name, needed)
        if not _SPEC.fullmatch(spec):
            raise UsageError(f"{spec!r} is not a conda package with its versions", "Write it like 'foo >=1.2,<2'.")


def of_outside_libraries(subject: Subject, torch: Subject, given: Mapping[str, str]) -> set[str]:
    """Only a Linux wheel can leave a site's libraries outside."""
    specs, nameless = set[str](), []
    if subject.facts.system != "linux":
        return specs
    of_torch = _held(torch)
    for name, users in needs(subject).items():
        if name in given:
            specs.add(given[name])
        elif name in of_torch or _is_supplied(name, subject):
            continue
        elif known := [spec for pattern, spec in _HAS_SONAME.items() if fnmatchcase(name, pattern)]:
            specs.update(known)
        elif any(loading_checks.is_used(subject, user) for user in users):
            nameless.append(name)
    if nameless:
        raise UsageError(
            f"{subject.artifact.path.name} leaves {', '.join(nameless)} outside, for which no conda package is known",
            f"Name the package that has it, as in --depends '{nameless[0]}=NAME >=VERSION'. Or bundle the library.",
        )
    return specs


def _is_supplied(name: str, subject: Subject) -> bool:
    """By the system, by a requirement that the package has anyway, or by nobody because it is optional."""
    if suppliers.is_baseline(name, "linux") or runtimes.is_driver(name) or runtimes.component_of(name):
        return True
    if suppliers.is_optional(name) or name.startswith("libpython3"):
        return True
    return suppliers.from_pypi(name, subject.claims.dependencies) is not None


def _system_specs(subject: Subject) -> Iterator[str]:
    claims, floor = subject.claims, subject.facts.system_floor
    if claims.system == "linux":
        yield f"__glibc >={floor.get('GLIBC', '2.17')}"
        needed = version_of(floor.get("GLIBCXX", "3.4"))
        enough = [gcc for version, gcc in _GCC.items() if needed <= Version(version)]
        yield f"libstdcxx >={min(enough, default=max(_GCC.values()))}"
        yield "libgcc"
        level = cpus.in_version(claims.version)
        if level and level.name.startswith("x86-64-v"):  # conda-forge has no such package for Arm.
            yield f"{LEVEL} >={level.name[-1]}"
    elif claims.system == "darwin":
        needed = version_of(floor.get("macOS", "11"))
        yield f"__osx >={max(needed, claims.macos or needed)}"
    else:
        yield from ("ucrt", "vc14_runtime")


def warn_if_unsolvable(ctx: Context, specs: Sequence[str], subdir: str) -> None:
    """The package is right all the same: its users may have another channel for what conda-forge lacks."""
    try:
        conda.solve(ctx, [spec for spec in specs if not spec.startswith(("__", LEVEL))], subdir)
    except KilnError as problem:
        console.warn(f"a trial solve of the package's dependencies failed: {problem.message}")
