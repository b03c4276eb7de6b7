"""The toolkit as an extension's build gets it."""

import json
import shlex
import sys
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from torchkiln.core import files
from torchkiln.devices.cuda.scripts import nvcc_command
from torchkiln.model import gpus
from torchkiln.model.targets import Target
from torchkiln.toolchain.device import Kit


def variables(kit: Kit, target: Target, flags: str, env: Mapping[str, str]) -> dict[str, str]:
    added = {"TORCH_CUDA_ARCH_LIST": ";".join(target.arch), "NVCC_APPEND_FLAGS": flags}
    if target.platform.system == "windows":  # torch looks in lib/x64, which conda's toolkits have only from 13.0.
        added["CUDA_HOME"] = str(kit.root)
        for name, more in (("LIB", kit.root / "lib"), ("INCLUDE", kit.root / "include/targets/x64")):
            added[name] = ";".join(filter(None, [env.get(name), str(more)]))
    return added


def compiler(
    kit: Kit, target: Target, folder: Path, then: Sequence[str], host: str, env: Mapping[str, str]
) -> dict[str, str]:
    described = folder / "nvcc.json"
    settings = {"then": then, "architectures": _options(target.arch), "host_compiler": host, "environment": env}
    files.write_if_changed(described, json.dumps(settings))
    command = shlex.join([sys.executable, "-I", "-S", nvcc_command.__file__, str(described)])
    nvcc = files.write_script(folder / "cuda/bin/nvcc", f'#!/bin/sh\nexec {command} "$@"\n')
    return {"CUDACXX": str(nvcc), "CUDA_HOME": str(_cuda_home(kit.root, folder / "cuda"))}


def _options(spelled: Iterable[str]) -> Sequence[str]:
    options = []
    for arch in gpus.parse_archs(spelled):
        kinds = ("sm", "compute") if arch.ptx else ("sm",)
        options += [f"-gencode=arch=compute_{arch.code},code={kind}_{arch.code}" for kind in kinds]
    return options


def _cuda_home(root: Path, folder: Path) -> Path:
    """A toolkit as NVIDIA lays it out, which conda does not, with our nvcc."""
    for path in (*root.iterdir(), *root.glob("bin/*")):
        if not (link := folder / path.relative_to(root)).exists():
            link.symlink_to(path)
    for name, other in (("lib64", "lib"), ("lib", "lib64")):
        if not (folder / name).exists():
            (folder / name).symlink_to(root / other)
    return folder
