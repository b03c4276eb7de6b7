"""One artifact with everything derived from it, as the checks see it."""

import re
from dataclasses import dataclass

from torchkiln.audit import features, gpu_support
from torchkiln.audit.model import Facts, Policy
from torchkiln.catalog import gpus, manylinux
from torchkiln.inspect import claims as claims_reader
from torchkiln.inspect import loader
from torchkiln.inspect.artifact import Artifact
from torchkiln.inspect.claims import Claims
from torchkiln.inspect.loader import Loading


@dataclass(frozen=True)
class Subject:
    artifact: Artifact
    claims: Claims
    loading: Loading
    evidence: features.Evidence
    facts: Facts
    policy: Policy


def examine(artifact: Artifact, policy: Policy) -> Subject:
    claims = claims_reader.read(artifact)
    settled, evidence = features.gather(artifact, claims)
    cuda, kernels = _cuda_version(artifact, claims), gpu_support.main_code(artifact)
    rows = (gpu_support.row(kernels, gpu, cuda, claims.machine) for gpu in gpus.known_gpus() if kernels)
    abi = artifact.marks("c10").get("cxx11_abi") or artifact.marks("torch_cpu").get("cxx11_abi")
    facts = Facts(
        kind=artifact.kind,
        version=claims.version,
        system=claims.system,
        machine=claims.machine,
        cuda=cuda,
        cupti=features.cupti_linkage(artifact, settled),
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
    )
    return Subject(artifact, claims, loader.simulate(artifact, claims), evidence, facts, policy)


def _cuda_version(artifact: Artifact, claims: Claims) -> str | None:
    pins = (d.versions for d in claims.dependencies if d.name in ("cuda-version", "cudatoolkit"))
    for text in (claims.version_py.get("cuda") or "", *pins):
        if match := re.search(r"\d+\.\d+", text):
            return match[0]
    label = re.search(r"\+cu(\d\d)(\d)", claims.version or "")
    return f"{label[1]}.{label[2]}" if label else None


def _floor(artifact: Artifact) -> dict[str, str]:
    binaries = artifact.binaries.values()
    floor = manylinux.newest_versions(version for binary in binaries for version in binary.versions)
    if macos := [manylinux.numbers(version) for binary in binaries for version in binary.min_os.values()]:
        floor["macOS"] = max(macos)
    return {name: manylinux.dotted(version) for name, version in sorted(floor.items())}
