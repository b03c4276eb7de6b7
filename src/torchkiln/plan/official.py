"""What the official wheel of a plan's release has, and the plan's wheel lacks."""

from collections.abc import Mapping

from torchkiln.model import releases
from torchkiln.model.record import Difference
from torchkiln.plan import diagnostics, on_base
from torchkiln.plan.model import Plan


def differences(plan: Plan, settled: Mapping[str, str] | None = None) -> tuple[Difference, ...]:
    """`settled` has the options as CMake left them. Without it, the answer is what the plan expects."""
    target = plan.target
    options = {**plan.options, **dict.fromkeys(plan.unavailable, "OFF"), **(settled or {})}
    has = {name: value != "OFF" for name, value in options.items()} | _beyond_options(plan, options)
    if plan.base:
        has |= on_base.kept_features(plan.base, plan.device)
        has["own_pins"] |= plan.base.is_official
    official = releases.official_features(target.release, target.platform.name, target.backend)
    lacking = (feature for feature in official if not has.get(feature.option, feature.unasked))
    hardware = list(plan.device.differences(target, plan.release))
    if plan.base and has.get("USE_TENSORPIPE") and options.get("USE_TENSORPIPE") == "OFF":
        effect = "torch.distributed.rpc sends no tensors of the GPU, as this source has no TensorPipe."
        hardware.append(Difference(feature="TensorPipe on the GPU", effect=effect))
    if target.cpu:
        effect = f"On a processor below {target.cpu}, the wheel dies with 'Illegal instruction'."
        hardware.append(Difference(feature="older processors", effect=effect))
    return (*(Difference(feature=one.name, effect=one.effect) for one in lacking), *hardware)


def _beyond_options(plan: Plan, options: Mapping[str, str]) -> dict[str, bool]:
    target = plan.target
    return {
        "USE_MKL": target.blas == "mkl",
        "USE_NVPL": target.blas == "nvpl",
        "optimised": plan.profile == "release" and not diagnostics.is_debug(options),
        "old_abi": options.get("GLIBCXX_USE_CXX11_ABI") in ("0", "OFF"),
        "own_pins": plan.source.kind != "mirror",
        "cupti": target.cupti != "off",
        "triton": any(line.startswith("triton") for line in plan.extra_requirements),
    }
