"""Will it run on this GPU, and if not, what is to be run instead?"""

import re
from collections.abc import Iterator, Sequence

from torchkiln.audit import gpu_support
from torchkiln.audit.model import Answer, Facts
from torchkiln.catalog import _architectures, _releases, gpus
from torchkiln.catalog.gpus import Arch, Gpu
from torchkiln.catalog.manylinux import numbers
from torchkiln.inspect.model import CodeGroup

# conda-forge has no nvcc before CUDA 12. NVIDIA's installers put a toolkit here.
_LINUX_HOME, _WINDOWS_HOME = "/usr/local/cuda-{}", '"C:/Program Files/NVIDIA GPU Computing Toolkit/CUDA/v{}"'


def listed(archs: set[Arch]) -> str:
    return " ".join(map(str, sorted(archs))) or "nothing"


def answer(facts: Facts, kernels: Sequence[CodeGroup], gpu: Gpu, driver: str | None) -> Answer:
    """`driver` is the one that this GPU is run with, if that is known."""
    row = gpu_support.row(kernels, gpu, facts.cuda, facts.machine)
    name = f"{gpu.capability} ({', '.join(row.examples)})" if row.examples else gpu.capability
    floors = facts.driver_floor or gpus.DriverFloor(None, None)
    floor = {"machine code": floors.machine_code, "PTX": floors.ptx}.get(row.support)
    support, note, remedy = row.support, row.note, None
    if support in ("no", "uncertain"):
        sass, ptx = gpu_support.built_for(kernels)
        note = note or f"there is machine code for {listed(sass)}, and PTX for {listed(ptx)}"
        remedy = _build(facts, gpu, driver)
    # A Jetson's driver has numbers of its own.
    elif driver and not gpu.jetson and not gpus.driver_meets(driver, floor):
        support, note = "no", f"its {support} from CUDA {facts.cuda} needs driver {floor}, and this one is {driver}"
        remedy = f"Install driver {floor} or later. Or: {_build(facts, gpu, driver)}"
    return Answer(facts.name, name, gpu.capability, support, note, floor, remedy)


def _build(facts: Facts, gpu: Gpu, driver: str | None) -> str:
    command = build_command(facts, gpu, driver) or build_command(facts, gpu, None)
    if command is None:
        return f"No toolkit of a release that torchkiln knows builds for {gpu.capability}; see `torchkiln releases`."
    # The build of an extension imports torch, so it cannot be part of a cross build.
    if facts.name in ("torchvision", "torchaudio") and " linux-cuda " in command:
        return f"Build both for it: {command} --with {facts.name}"
    if facts.name != "torch":
        return f"Build torch for it, and then {facts.name} with `torchkiln extension` on that machine: {command}"
    return f"Build for it: {command}"


def build_command(facts: Facts, gpu: Gpu, driver: str | None) -> str | None:
    """The build that is nearest to this artifact and serves `gpu`."""
    arm = (gpu.machine or facts.machine) == "aarch64" and (facts.system == "linux" or gpu.machine)
    target = "linux-aarch64-cuda" if arm else "win-cuda" if facts.system == "windows" else "linux-cuda"
    arch = gpus.parse_archs(gpu.capability)[0]
    for release in _nearest(_torch_version(facts)):
        cuda = release.row.cuda
        for toolkit in (cuda.default, *reversed(cuda.official), *reversed(_releases.toolkits().published)):
            able = arch in _architectures.known_to(toolkit) and _architectures.is_made_for(cuda, arch)
            runs = not driver or gpu.jetson or gpus.driver_meets(driver, gpus.driver_floor(toolkit).machine_code)
            if able and runs and cuda.allows(toolkit):
                command = f"torchkiln build {target} --release {release.version} --cuda {toolkit} --arch {arch}"
                home = _WINDOWS_HOME if target == "win-cuda" else _LINUX_HOME
                return command if numbers(toolkit) >= (12, 0) else f"{command} --cuda-home {home.format(toolkit)}"
    return None


def _torch_version(facts: Facts) -> str | None:
    pins = (re.match(r"torch ?\(?==([\d.]+)", line) for line in facts.requirements)
    return facts.version if facts.name == "torch" else next((pin[1] for pin in pins if pin), None)


def _nearest(version: str | None) -> Iterator[_releases.Release]:
    """That release, then the later ones, then the earlier ones."""
    own = numbers(match[0]) if (match := re.match(r"\d+\.\d+(\.\d+)?", version or "")) else ()
    yield from (release for release in _releases.listed() if numbers(release.version) == own)
    newest = list(map(_releases.release, _releases.newest_of_each_series()))
    yield from (release for release in newest if numbers(release.version) > own)
    yield from (release for release in reversed(newest) if numbers(release.version) < own)
