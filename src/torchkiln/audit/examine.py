"""Derive from an artifact all that the checks need."""

import dataclasses
import re

from msgspec.structs import replace

from torchkiln.audit import features, gpu_support
from torchkiln.audit.findings import Facts, Policy
from torchkiln.audit.subject import Subject
from torchkiln.inspect import claims as claims_reader
from torchkiln.inspect import environment, loader
from torchkiln.inspect.artifact import Artifact
from torchkiln.inspect.binaries import stem
from torchkiln.inspect.claims import Claims
from torchkiln.inspect.disk import Disk
from torchkiln.inspect.loader import Loading
from torchkiln.model import gpus, manylinux, versions


def examine(artifact: Artifact, policy: Policy) -> Subject:
    subject = _examine(artifact, policy, artifact.disk)
    asked = Policy(gpus=policy.gpus, drivers=policy.drivers)
    extensions = tuple(_examine(found, asked, artifact.disk) for found in environment.extensions(artifact))
    facts = replace(subject.facts, extensions=tuple(extension.facts for extension in extensions))
    return dataclasses.replace(subject, facts=facts, extensions=extensions)


def _examine(artifact: Artifact, policy: Policy, disk: Disk | None) -> Subject:
    claims = claims_reader.read(artifact)
    # A plain Linux tag promises no system but the one that built the wheel, so it may use that system's libraries.
    if claims.name_tags and all("-linux_" in tag for tag in claims.name_tags):
        artifact.disk = Disk()
    settled, evidence = features.gather(artifact, claims) if artifact.is_torch else ({}, {})
    cuda, kernels = _cuda_version(artifact, claims), gpu_support.main_code(artifact)
    rows = (gpu_support.row_for(kernels, gpu, cuda, claims.machine) for gpu in gpus.known_gpus() if kernels)
    abi = artifact.marks("c10").get("cxx11_abi") or artifact.marks("torch_cpu").get("cxx11_abi")
    facts = Facts(
        kind=artifact.kind,
        version=claims.version,
        system=claims.system,
        machine=claims.machine,
        cuda=cuda,
        cupti=features.cupti_linkage(artifact, settled) if artifact.is_torch else None,
        features=settled,
        gpu_code={n: gpu_support.counted(b.gpu_code) for n, b in sorted(artifact.binaries.items()) if b.gpu_code},
        gpus=tuple(rows),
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
        driver_floor=gpus.driver_floor(cuda) if cuda else None,
        cpu_variants=features.cpu_variants(artifact),
    )
    if kernels or artifact.is_torch:  # An extension with no kernels of its own runs wherever torch does.
        answers = (gpu_support.answer(facts, kernels, gpu, policy.drivers.get(gpu)) for gpu in policy.gpus)
        facts = replace(facts, answers=tuple(answers))
    loading = loader.simulate(artifact, claims) if artifact.is_torch else Loading()
    return Subject(artifact, claims, loading, evidence, facts, policy, disk=disk, in_stack=not artifact.is_torch)


def _cuda_version(artifact: Artifact, claims: Claims) -> str | None:
    pins = (d.versions for d in claims.dependencies if d.name in ("cuda-version", "cudatoolkit"))
    for text in (claims.version_py.get("cuda") or "", *pins):
        if match := re.search(r"\d+\.\d+", text):
            return match[0]
    # An extension on PyPI has its label only in its version.py.
    own = (module.content for name, module in artifact.modules.items() if re.fullmatch(r"\w+/version.py", name))
    if label := re.search(r"\+cu(\d\d)(\d)", " ".join([claims.version or "", *map(str, own)])):
        return f"{label[1]}.{label[2]}"
    needs = (needed for binary in artifact.binaries.values() for needed in binary.needed if not artifact.is_torch)
    runtime = next((needed for needed in needs if stem(needed).startswith("cudart")), "")
    return major[1] if (major := re.search(r"(?:\.so\.|64_)(1\d)", runtime)) else None


def _floor(artifact: Artifact) -> dict[str, str]:
    binaries = artifact.binaries.values()
    floor = manylinux.newest_versions(version for binary in binaries for version in binary.versions)
    if macos := [versions.numbers(version) for binary in binaries for version in binary.min_os.values()]:
        floor["macOS"] = max(macos)
    toolsets = (b.marks.get("toolset", "") for b in binaries if "msvcp140.dll" in map(str.lower, b.needed))
    if msvc := [versions.numbers(toolset) for toolset in toolsets if toolset.startswith("14.")]:
        floor["MSVC runtime"] = max(msvc)
    return {name: versions.dotted(version) for name, version in sorted(floor.items())}
