"""What ``doctor`` says of this machine's NVIDIA GPUs and driver."""

from collections.abc import Iterator

from torchkiln.core.shell import Shell
from torchkiln.devices.cuda import answers
from torchkiln.devices.cuda.fatbin import CodeGroup
from torchkiln.devices.cuda.smi import detect
from torchkiln.model import gpus
from torchkiln.model.targets import Target
from torchkiln.plan.device import Need


def gpu_and_driver(shell: Shell, target: Target, *, cross: bool) -> Iterator[Need]:
    """A build needs neither, so what is wrong here is only a warning."""
    machine = detect(shell)
    if not machine.gpus:
        yield Need("GPU", "warning", f"none is found: {machine.problem}", "The build needs none; GPU tests do.")
    archs = gpus.parse_archs(target.arch)
    code = [CodeGroup(1, tuple(archs), tuple(arch for arch in archs if arch.ptx))]
    supports = [answers.support(code, gpu, target.cuda, target.platform.machine)[0] for gpu in machine.gpus]
    for gpu, support in zip(machine.gpus, supports, strict=True):
        found = f"{gpu.names[0]} ({gpu.capability})"
        if cross:
            yield Need("GPU", "ok", f"{found}; the build is for another machine")
        elif support in ("no", "uncertain"):
            detail = f"{found} is not served by the architectures {' '.join(target.arch)}"
            yield Need("GPU", "warning", detail, "Give --arch native.")
        else:
            yield Need("GPU", "ok", f"{found} runs this build's {support}")
    floor = gpus.driver_floor(target.cuda or "")
    needs_ptx = "PTX" in supports
    oldest, what = (floor.ptx, "'s PTX") if needs_ptx else (floor.machine_code, "")
    needed = f"; CUDA {target.cuda}{what} needs {oldest} or later" if oldest else ""
    if machine.driver and (cross or gpus.driver_meets(machine.driver, oldest)):
        yield Need("driver", "ok", machine.driver + needed)
    else:
        remedy = f"Update the driver, or give {'--arch native' if needs_ptx else 'an older --cuda'}."
        yield Need("driver", "warning", (machine.driver or "none is found") + needed, remedy if machine.driver else "")
