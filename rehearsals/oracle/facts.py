"""What ``data/releases/`` says of a release, beside what its wheel holds."""

import re
from collections.abc import Iterator

from packaging.requirements import Requirement
from packaging.version import Version

from rehearsals.oracle import index
from torchkiln import api
from torchkiln.audit.examine import examine
from torchkiln.audit.findings import Facts, Policy
from torchkiln.audit.subject import Subject
from torchkiln.core.shell import Shell
from torchkiln.devices.cuda import answers
from torchkiln.inspect import artifact
from torchkiln.model import gpus, releases
from torchkiln.model.versions import version_of
from torchkiln.wheel.archive import Wheel

# The audit's features that follow from the target, or that no user meets.
_NOT_LISTED = {"USE_CUDA"}


def check_pythons(plan: api.Plan) -> Iterator[str]:
    listed, version = plan.release.row.python, Version(plan.target.release)
    wheels = (one for one in index.wheels("torch") if one.version == version)
    tags = {tag.abi for one in wheels for tag in one.tags if tag.abi.startswith("cp")}
    pythons = {f"3.{abi[3:]}" for abi in tags}
    if (lowest := min(pythons, key=version_of).removesuffix("t")) != listed.lowest:
        yield f"the oldest Python with a wheel is {lowest}, not {listed.lowest}"
    for python in sorted(pythons):
        if version_of(python) > version_of(listed.highest) or (
            python.endswith("t") and python not in listed.free_threaded
        ):
            yield f"there is a wheel for Python {python}, which is not listed"


def check_list_of_wheels(plan: api.Plan) -> Iterator[str]:
    version = Version(plan.target.release)
    served = {one.name: one.sha256 for one in index.wheels("torch") if one.version == version and "linux" in one.name}
    ours = {name: digest for name, digest in releases.pypi_wheels().items() if name.startswith(f"torch-{version}-")}
    for name, digest in sorted(served.items() - ours.items()):
        yield f"wheels.txt lacks the line {digest}  {name}"
    for name in sorted(ours.keys() - served.keys()):
        yield f"wheels.txt has {name}, which the index does not serve"


def check(plan: api.Plan, wheel: Wheel) -> Iterator[str]:
    shell = Shell.here()
    subject = examine(shell, artifact.read(shell, wheel.root), Policy())
    yield from _features(plan, subject.facts, wheel)
    config = (wheel.torch / "share/cmake/Torch/TorchConfig.cmake").read_text("utf-8")
    if (standard := set(re.findall(r"(?:CXX_STANDARD |cxx_std_)(\d+)", config))) != {str(plan.release.row.tools.cxx)}:
        yield f"its C++ standard is {standard}, not {plan.release.row.tools.cxx}"
    if plan.target.platform.name == "linux-aarch64" and bool(subject.facts.cuda) != plan.release.row.cuda.pypi_on_arm:
        yield f"pypi_on_arm is wrong, as its toolkit is {subject.facts.cuda}"
    if subject.facts.cuda:
        yield from _of_cuda(plan, subject, wheel)


def _features(plan: api.Plan, facts: Facts, wheel: Wheel) -> Iterator[str]:
    platform = plan.target.platform.name
    backend = "cuda" if facts.cuda else "cpu"
    listed = {one.option for one in releases.official_features(plan.target.release, platform, backend)}
    found = {
        **facts.features,
        "USE_NVPL": any("nvpl" in name for name in facts.library_bytes),
        "USE_NCCL_EP": any("/_nccl_ep." in name for name in facts.library_bytes),
        "cupti": facts.cupti not in (None, "none"),
        "old_abi": facts.cxx11_abi is False,
        "triton": bool(facts.cuda) and "triton" in _required(plan, wheel),
    }
    for name, is_there in found.items():
        if is_there is False and name in listed:
            yield f"it has no {name}, which official.toml lists"
        elif is_there and name not in listed | _NOT_LISTED:
            yield f"it has {name}, which official.toml does not list"


def _required(plan: api.Plan, wheel: Wheel) -> dict[str, Requirement]:
    lines = map(Requirement, wheel.metadata().get_all("Requires-Dist", []))
    return {one.name: one for one in lines if index.applies(one, plan.target.python[0], plan.target.platform)}


def _of_cuda(plan: api.Plan, subject: Subject, wheel: Wheel) -> Iterator[str]:
    release, required = plan.release, _required(plan, wheel)
    cuda = release.row.cuda
    if subject.facts.cuda != cuda.pypi:
        yield f"its toolkit is {subject.facts.cuda}, not {cuda.pypi}"
    for name, version in release.libraries(cuda.pypi, plan.target.platform.name).items():
        theirs = required.get(f"nvidia-{name}-cu{version_of(cuda.pypi).major}")
        if not theirs or version not in theirs.specifier:
            yield f"it requires {theirs}, and we take {name} {version}"
    if ("cuda-bindings" in required) != cuda.bindings:
        yield f"it {'does not require' if cuda.bindings else 'requires'} cuda-bindings"
    if "triton" in required and required["triton"].specifier != Requirement(release.pins.triton).specifier:
        yield f"it requires {required['triton']}, not {release.pins.triton}"
    machine_code, _ = answers.built_for(answers.main_code(subject.artifact))
    theirs_built = {arch.capability for arch in machine_code}
    if lost := theirs_built - {arch.capability for arch in gpus.parse_archs(plan.target.arch)}:
        yield f"it has machine code for {sorted(lost)}, which the default list lacks"
