"""Derive from an artifact all that the checks need."""

import dataclasses
import re
from collections import Counter, defaultdict
from collections.abc import Iterable

from msgspec.structs import replace
from packaging.version import Version

from torchkiln.audit import features, packaging_checks
from torchkiln.audit.findings import Code, Facts, Policy
from torchkiln.audit.libraries import Libraries
from torchkiln.audit.subject import Subject
from torchkiln.core.shell import Shell
from torchkiln.devices import vendors
from torchkiln.inspect import claims as claims_reader
from torchkiln.inspect import environment, loader
from torchkiln.inspect.artifact import Artifact
from torchkiln.inspect.claims import Claims
from torchkiln.inspect.disk import Disk
from torchkiln.inspect.facts import GpuCode
from torchkiln.inspect.loader import Loading
from torchkiln.model import manylinux, versions


def examine(shell: Shell, artifact: Artifact, policy: Policy) -> Subject:
    subject = _examine(shell, artifact, policy, artifact.disk, None)
    found = environment.extensions(artifact)
    extensions = tuple(_examine(shell, one, Policy(gpus=policy.gpus), artifact.disk, subject.claims) for one in found)
    facts = replace(subject.facts, extensions=tuple(extension.facts for extension in extensions))
    return dataclasses.replace(subject, facts=facts, extensions=extensions)


def _examine(shell: Shell, artifact: Artifact, policy: Policy, disk: Disk | None, torch: Claims | None) -> Subject:
    claims = claims_reader.read(artifact)
    # A plain Linux tag promises no system but the one that built the wheel, so it may use that system's libraries.
    if claims.name_tags and all("-linux_" in tag for tag in claims.name_tags):
        artifact.disk = Disk(shell)
    settled, evidence = features.gather(artifact, claims) if artifact.is_torch else ({}, {})
    loading = loader.simulate(artifact, claims) if artifact.is_torch else Loading()
    counted = {name: _counted(code) for name, code in sorted(artifact.gpu_code.items())}
    abi = artifact.marks("c10").get("cxx11_abi") or artifact.marks("torch_cpu").get("cxx11_abi")
    facts = Facts(
        kind=artifact.kind,
        version=claims.version,
        system=claims.system,
        machine=claims.machine,
        cupti=vendors.profiler_linkage(artifact, settled) if artifact.is_torch else None,
        features=settled,
        gpu_code={name: code for name, code in counted.items() if code},
        system_floor=_floor(artifact),
        cxx11_abi=abi == "1" if abi and claims.system == "linux" else None,
        tags=claims.name_tags or claims.wheel_tags,
        requirements=claims.requirements,
        files=len(artifact.members),
        bytes=sum(member.size for member in artifact.members.values()),
        archive_bytes=artifact.archive_bytes,
        library_bytes={name: artifact.members[name].size for name in sorted(artifact.binaries)},
        name="torch" if artifact.is_torch else claims.name or re.split(r"[-.]", artifact.path.name)[0],
        requires_python=claims.requires_python,
        not_judged=_not_judged(artifact, loading),
        cpu_variants=features.cpu_variants(artifact),
    )
    subject = Subject(artifact, claims, loading, evidence, facts, policy, disk=disk, in_stack=not artifact.is_torch)
    subject = dataclasses.replace(subject, pythons=frozenset(packaging_checks.admitted_pythons(subject)))
    libraries = Libraries(artifact, facts.name, torch)
    for vendor in vendors.ALL:
        subject = dataclasses.replace(subject, facts=vendor.described(subject, libraries))
    return subject


def _counted(groups: Iterable[GpuCode]) -> Code:
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for group in groups:
        for kind, targets in group.images().items():
            counts[kind].update(targets * group.count)
    return {kind: {target: count[target] for target in sorted(count, key=_in_order)} for kind, count in counts.items()}


def _in_order(target: str) -> tuple[Version, str]:
    return versions.version_of(target), target


def _not_judged(artifact: Artifact, loading: Loading) -> tuple[str, ...]:
    """An archive is never looked at so closely. An installation is, unless some of what it loads is not at hand."""
    if artifact.disk is None or all(map(loading.links.is_exact, loading.imported)):
        return ()
    return ("C symbols and symbol versions, as not all the libraries that it loads could be read on this machine",)


def _floor(artifact: Artifact) -> dict[str, str]:
    binaries = artifact.binaries.values()
    floor = manylinux.newest_versions(version for binary in binaries for version in binary.versions)
    if macos := [versions.version_of(version) for binary in binaries for version in binary.min_os.values()]:
        floor["macOS"] = max(macos)
    toolsets = (b.marks.get("toolset", "") for b in binaries if "msvcp140.dll" in map(str.lower, b.needed))
    if msvc := [versions.version_of(toolset) for toolset in toolsets if toolset.startswith("14.")]:
        floor["MSVC runtime"] = max(msvc)
    return {name: str(version) for name, version in sorted(floor.items())}
