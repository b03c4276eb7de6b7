"""Which GPUs an artifact's code runs on. A union of architectures would overstate that, so kernels are counted."""

from collections import Counter
from collections.abc import Iterable, Sequence

from torchkiln.audit.model import Code, GpuRow, Support
from torchkiln.catalog import gpus, nvidia
from torchkiln.catalog.gpus import Arch, Gpu
from torchkiln.inspect.artifact import Artifact
from torchkiln.inspect.binaries import stem
from torchkiln.inspect.model import CodeGroup

#: Statically linked NVIDIA libraries bring kernels of their own, so PyTorch's are not quite all there are.
NEARLY_ALL = 0.7
A_FEW = 0.25
_MAIN = ("torch_cuda", "torch_cuda_cu", "torch_cuda_cpp")


def counted(groups: Iterable[CodeGroup]) -> Code:
    sass: Counter[Arch] = Counter()
    ptx: Counter[Arch] = Counter()
    for group in groups:
        for counter, archs in ((sass, group.sass), (ptx, group.ptx)):
            for arch in archs:
                counter[arch] += group.count
    return Code(*({str(arch): counter[arch] for arch in sorted(counter)} for counter in (sass, ptx)))


def main_code(artifact: Artifact) -> list[CodeGroup]:
    """PyTorch's own kernels or an extension's, without those of the libraries that it bundles."""
    own = (name for name in artifact.binaries if (stem(name) in _MAIN if artifact.is_torch else not _is_bundled(name)))
    return [group for name in own for group in artifact.binaries[name].gpu_code]


def _is_bundled(name: str) -> bool:
    return ".libs/" in name or stem(name).startswith("nvjpeg") or nvidia.library_for(f"lib{stem(name)}.so") is not None


def built_for(groups: Sequence[CodeGroup]) -> tuple[set[Arch], set[Arch]]:
    """The architectures for which nearly all kernels have machine code, and PTX."""
    enough = NEARLY_ALL * sum(group.count for group in groups)
    counts: list[Counter[Arch]] = [Counter(), Counter()]
    for group in groups:
        counts[0].update(dict.fromkeys(group.sass, group.count))
        counts[1].update(dict.fromkeys(group.ptx, group.count))
    sass, ptx = ({arch for arch, count in counter.items() if count >= enough} for counter in counts)
    return sass, ptx


def row(groups: Sequence[CodeGroup], gpu: Gpu, cuda: str | None, machine: str | None) -> GpuRow:
    support, note = _support(groups, gpu, cuda, machine)
    return GpuRow(gpu.capability, gpu.generation, gpu.names[:3], support, note)


def _support(groups: Sequence[CodeGroup], gpu: Gpu, cuda: str | None, machine: str | None) -> tuple[Support, str]:
    total = sum(group.count for group in groups)
    if not total:
        return "no", "there is no GPU code"
    if gpu.machine and machine not in (None, gpu.machine):
        return "no", f"{'a Jetson' if gpu.jetson else 'that machine'} needs an {gpu.machine} build"
    native = compiled = doubtful = 0
    for group in groups:
        fits = {gpus.machine_code_fit(arch, gpu, cuda) for arch in group.sass}
        if "yes" in fits:
            native += group.count
        elif "uncertain" in fits:  # The driver would take this code, and never look at the PTX.
            doubtful += group.count
        elif any(gpus.ptx_fit(arch, gpu) == "yes" for arch in group.ptx):
            compiled += group.count
    served = native + compiled + doubtful
    if native >= NEARLY_ALL * total:
        return "machine code", ""
    if native + compiled >= NEARLY_ALL * total:
        return "PTX", "compiled by the driver at start-up"
    if served >= NEARLY_ALL * total:
        return "uncertain", "Jetson and other GPUs do not reliably run each other's code"
    note = f"only {served} of {total} kernel files have code for it" if served else ""
    return "uncertain" if served >= A_FEW * total else "no", note
