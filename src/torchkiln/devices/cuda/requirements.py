"""What the wheel will require beside the tree's own list, as far as that is known before the build."""

from collections.abc import Mapping

from packaging.requirements import Requirement

from torchkiln.devices.cuda import libraries as nvidia
from torchkiln.devices.cuda.runtime import version_range
from torchkiln.model import gpus, releases
from torchkiln.model.targets import CUFILE, Target
from torchkiln.model.versions import Python
from torchkiln.plan.draft import Conflict, Draft
from torchkiln.toolchain.spec import ToolchainSpec

_OLDEST_FOR_TRITON = (7, 0)


def triton(target: Target, draft: Draft) -> tuple[str, ...]:
    release = draft.release
    if target.platform.name not in release.row.triton_platforms:
        return ()
    wanted, _, marker = release.pins.triton.partition("; ")
    stated = draft.tree.triton()
    if stated and not Requirement(wanted).specifier.contains(stated):
        draft.warnings.append(
            f"the tree pins Triton {stated}, which is taken; {release.nearest} is listed with {wanted}"
        )
        wanted, marker = f"triton=={stated}", ""
    if all(arch.capability < _OLDEST_FOR_TRITON for arch in gpus.parse_archs(target.arch)):
        return ()
    markers = [marker] if marker else []
    for python in (python for python in target.python if python in release.pins.no_triton_for):
        version = Python.of(python).version
        markers.append(f'python_version != "{version}"')
        draft.warnings.append(
            f"PyPI has no {wanted} for Python {python}, so this build's wheels for {version} "
            "do not require it, and torch.compile cannot use the GPU there"
        )
    return (f"{wanted}; {' and '.join(markers)}" if markers else wanted,)


def bindings(target: Target, draft: Draft) -> tuple[str, ...]:
    """Green contexts and some methods of ``CUDAGraph`` call the driver through this package."""
    if not (target.cuda and target.platform.system == "linux" and draft.release.row.cuda.bindings):
        return ()
    line = releases.toolkits().series(target.cuda).bindings
    return (line,) if line else ()


def check_libraries(target: Target, options: Mapping[str, str], draft: Draft, toolchain: ToolchainSpec) -> None:
    assert target.cuda
    versions = draft.release.libraries(target.cuda, target.platform.name)
    for library in ("cudnn", "nccl"):
        option = f"USE_{library.upper()}"
        if options.get(option) == "ON" and library not in versions and toolchain.is_required_as_planned(library):
            raise Conflict(
                f"NVIDIA publishes no {library} for CUDA {target.cuda} on {target.platform.name}",
                "Take a later toolkit, or the machine's own libraries.",
                [{"cuda": draft.release.row.cuda.default, "cuda_home": None}],
                [{"toolchain": "system"}],
            )


def nvidia_libraries(target: Target, options: Mapping[str, str], draft: Draft, toolchain: ToolchainSpec) -> list[str]:
    """The ranges of cuBLAS and the like depend on the copy that is linked, and so does that of cuFile."""
    if not target.cuda or target.platform.system != "linux":
        return []
    versions = draft.release.libraries(target.cuda, target.platform.name)
    pinned = toolchain.wheels
    linked = {
        "cudart": True,
        "cupti": target.cupti == "shared",
        "cudnn": options.get("USE_CUDNN") == "ON",
        "nccl": options.get("USE_NCCL") == "ON",
        "cusparselt": "cusparselt" in pinned,
        "nvshmem": "nvshmem" in pinned,
        "cufile": options.get(CUFILE, "OFF") != "OFF",
    }
    return sorted(
        library.distribution(int(target.cuda.partition(".")[0]))
        + ("" if library.name == "cufile" else version_range(library, "", target.cuda, versions.get(library.name)))
        for library in nvidia.libraries()
        if linked.get(library.name) and toolchain.is_required_as_planned(library.name)
    )
