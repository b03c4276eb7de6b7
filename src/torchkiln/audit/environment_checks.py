"""Checks of an environment's own records: what torch requires, and what two packages both claim."""

import posixpath
from collections.abc import Iterator

from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from torchkiln.audit.findings import Finding, Mend, Severity, some
from torchkiln.audit.subject import Subject
from torchkiln.devices import runtimes
from torchkiln.inspect import requirements, site_packages
from torchkiln.inspect.requirements import Required
from torchkiln.inspect.site_packages import Distribution

# Only some features need these. The loader's check reports those of NVIDIA's libraries that torch cannot do without.
_NOT_AT_IMPORT = ("triton", "pytorch-triton", "setuptools", *runtimes.PACKAGE_PREFIXES, "rocm", "intel-", "mkl", "tbb")


def required(torch: Subject) -> list[Required]:
    """Nothing for conda's torch, whose solver has seen to that."""
    if torch.disk is None or torch.artifact.kind == "conda":
        return []
    return requirements.follow(torch.claims, torch.disk.distributions)


def unmet_requirements(torch: Subject) -> Iterator[Finding]:
    wanted = required(torch)
    # A tree that was only unpacked has none of them.
    if not torch.is_in_use and not any(one.installed for one in wanted):
        return
    for by, dependency, installed in wanted:
        mend, remedy = Mend("install", (str(dependency),)), f"Install {dependency}."
        if installed is None:
            severity: Severity = "warning" if dependency.name.startswith(_NOT_AT_IMPORT) else "error"
            message = f"{by} requires {dependency}, which is not installed"
            yield Finding("environment", severity, None, message, remedy, mend=mend)
        elif fault := _version_fault(installed.version, SpecifierSet(dependency.versions)):
            message = f"{by} requires {dependency}, and the {fault} {installed.version} is installed"
            # Later versions keep the interfaces of earlier ones, as a rule.
            yield Finding("environment", "error" if fault == "older" else "warning", None, message, remedy, mend=mend)


def _version_fault(installed: str, wanted: SpecifierSet) -> str | None:
    try:
        version = Version(installed)
        if wanted.contains(version, prereleases=True):
            return None
        floors = [one.version.removesuffix(".*") for one in wanted if one.operator in ("==", "===", ">=", ">", "~=")]
        return "older" if any(version < Version(floor) for floor in floors) else "later"
    except InvalidVersion:
        return None


def several_releases(torch: Subject) -> Iterator[Finding]:
    if torch.disk is None or torch.disk.root is None:
        return
    listed = site_packages.listed(torch.disk.root / torch.disk.site)
    for package in (torch, *torch.extensions):
        records = listed.get(package.facts.name, [])
        if stale := [one for one in records if one.version != package.facts.version and records[1:]]:
            versions, folders = some([one.version for one in stale]), some([one.info.name for one in stale])
            message = f"{package.name} is what imports, and the records of {versions} are there too: files may be mixed"
            remedy = f"Delete {folders}, or uninstall {package.facts.name} until none is left and install it again."
            yield Finding("environment", "warning", None, message, remedy)


def claimed_twice(torch: Subject) -> Iterator[Finding]:
    """The later of two packages overwrites a file that both have, and installers do not say so."""
    if torch.disk is None:
        return
    installed = torch.disk.distributions
    names = ["torch", *(one.facts.name for one in torch.extensions), *(one.dependency.name for one in required(torch))]
    ours = {name: installed[name] for name in names if name in installed}
    for name, own in ours.items():
        tops = {path.partition("/")[0] + "/" for path in own.files if "/" in path and "-info/" not in path}
        for other_name, other in installed.items():
            is_neighbour = other.info.parent == own.info.parent and any(top in other.record for top in tops)
            if other_name not in ours and is_neighbour:
                yield from _overlap(name, own, other_name, other, _is_wanted(other_name, torch))


def _overlap(name: str, own: Distribution, other_name: str, other: Distribution, is_wanted: bool) -> Iterator[Finding]:
    shared = own.files.keys() & other.files.keys()
    hashes = {path: (own.files[path][0], other.files[path][0]) for path in shared}
    differing = sorted(path for path, (mine, theirs) in hashes.items() if mine and theirs and mine != theirs)
    if not differing:
        return
    overwritten = [path for path in differing if not own.has_intact(path)]
    mend = Mend("reinstall", (name,), intruders=() if is_wanted else (other_name,))
    remedy = f"Uninstall {other_name}, and then install {name} again."
    if overwritten:
        message = f"{other_name} {other.version} has overwritten files of {name} {own.version}"
    else:
        message = f"{other_name} {other.version} claims files of {name} {own.version}, and would delete them if removed"
    files = tuple(sorted(overwritten or differing, key=lambda path: ".so" not in path))
    yield Finding("environment", "error" if overwritten else "warning", files[0], message, remedy, files, mend=mend)


def _is_wanted(name: str, torch: Subject) -> bool:
    """Whether some installed package requires it, whatever its extras."""
    everything = torch.disk.distributions.values() if torch.disk else ()
    lines = (line for one in everything for line in one.requirements if "extra" not in line)
    return any(site_packages.name_in(line) == name for line in lines)


def mend_for(torch: Subject, library: str) -> Mend | None:
    """What brings back the library `library`, which is a file of the environment or a name that nothing answers."""
    if torch.disk is None:
        return None
    wanted = {one.dependency.name: one for one in required(torch)}
    owners = [str(canonicalize_name(one.name)) for one in torch.disk.owners(library)]
    if not owners:
        owners = [name for name in wanted if runtimes.is_package_of(posixpath.basename(library), name)]
    if not owners:
        return None
    name = min(owners, key=lambda name: name not in wanted)
    one = wanted.get(name)
    if one and (not one.installed or _version_fault(one.installed.version, SpecifierSet(one.dependency.versions))):
        return Mend("install", (str(one.dependency),))
    return Mend("reinstall", (name,))
