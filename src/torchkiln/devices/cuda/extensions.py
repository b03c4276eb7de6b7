"""Which architectures an extension is built for."""

from torchkiln.audit.subject import Subject
from torchkiln.core.shell import Shell
from torchkiln.devices.cuda import answers, smi
from torchkiln.errors import UsageError
from torchkiln.model import architectures, gpus
from torchkiln.model.extensions import Row
from torchkiln.model.targets import Target


def asked_for(shell: Shell, spelled: str, torch: Subject, target: Target) -> tuple[str, ...]:
    """``--arch``, for GPUs on which this torch runs."""
    archs, cuda = gpus.parse_archs(smi.with_native(shell, [spelled])), target.cuda or ""
    if not archs:
        raise UsageError("--arch names no architecture", "Give some, as in --arch native or --arch '8.0 9.0+PTX'.")
    for arch in archs:
        gpu = gpus.gpu_for(arch)
        if answers.support(answers.main_code(torch.artifact), gpu, cuda, None)[0] == "no":
            raise UsageError(
                f"torch {torch.facts.version} itself has no code for a GPU of capability {gpu.capability}",
                f"`torchkiln fix --gpu {gpu.capability}` names a torch that has. Build the extension against that.",
            )
        if arch.with_ptx(False) not in architectures.known_to(cuda):
            raise UsageError(
                f"this torch's CUDA {cuda} cannot build for architecture {arch}",
                "Give an earlier architecture with +PTX, or --torch a build with a later CUDA.",
            )
    return tuple(map(str, archs))


def served(name: str, row: Row | None, target: Target, *, is_asked: bool) -> tuple[str, ...]:
    """The target's architectures that the extension has kernels for. One that was asked for is never left out."""
    if not (row and row.lowest_arch):
        return target.arch
    archs = gpus.parse_archs(target.arch)
    too_old = [arch for arch in archs if arch.is_before(row.lowest_arch)]
    if too_old and (is_asked or len(too_old) == len(archs)):
        raise UsageError(
            f"{name} needs a GPU of capability {row.lowest_arch} or later, so no build of it serves {too_old[0]}",
            "Do without it on that GPU.",
        )
    return tuple(str(arch) for arch in archs if arch not in too_old)
