"""A CUDA build as a wheel variant of NVIDIA's provider."""

from torchkiln.audit.subject import Subject
from torchkiln.core import console, files
from torchkiln.devices.cuda import answers
from torchkiln.devices.vendor import Variant
from torchkiln.errors import UsageError
from torchkiln.model import gpus
from torchkiln.model.gpus import Arch

_PROVIDER = {
    "requires": ["nvidia-variant-provider>=0.0.1,<1"],
    "plugin-api": "nvidia_variant_provider.plugin:NvidiaVariantPlugin",
}


def of(torch: Subject) -> Variant:
    archs, cuda = _architectures(torch), torch.facts.cuda
    if not archs or not cuda:
        message = f"{torch.artifact.path} has machine code for no GPU that a variant can name"
        raise UsageError(message, "`torchkiln audit` shows what it has. Index it without --variants.")
    # Machine code runs on every driver of its toolkit's major version.
    properties = {
        "cuda_version_lower_bound": [cuda.partition(".")[0]],
        "sm_arch": sorted(f"{arch.code}_real" for arch in archs),
    }
    label = f"cu{cuda.replace('.', '')}_sm{archs[0].code}_{files.digest(properties)[:4]}"
    return Variant(label, "nvidia", _PROVIDER, properties)


def _architectures(torch: Subject) -> list[Arch]:
    """Those to announce. An installer takes 8.0 to stand for every later 8.x, so each of those must be served."""
    support = {row.capability: row.support for row in torch.facts.gpus}
    built, _ = answers.built_for(answers.main_code(torch.artifact))
    served = []
    for arch in sorted(built):
        implied = [gpus.gpu_for(arch)]
        for gpu in gpus.known_gpus():
            if gpu.number[0] == arch.major and gpu.number > arch.capability and gpu.machine is None:
                implied.append(gpu)
        if all(support.get(gpu.capability, "machine code") == "machine code" for gpu in implied):
            served.append(Arch(*arch.capability))
        else:
            console.warn(f"{torch.artifact.path} is not offered for {arch}: later {arch.major}.x GPUs would get it too")
    return sorted(set(served))
