"""CUDA architectures as people spell them, and which code runs on which GPU."""

import re
import tomllib
from collections.abc import Iterable, Iterator
from functools import cache
from typing import Literal

import msgspec

from torchkiln.core import files
from torchkiln.errors import UsageError, closest

Fit = Literal["yes", "uncertain", "no"]

MAX_LIST_LENGTH = 4096
_NUMBER = re.compile(r"(?:(sm|compute)[_-]?)?(?:([1-9][0-9]?)\.([0-9])|([1-9][0-9]?)([0-9]))([af]?)")
_PTX = "+ptx"
_LONGEST_NAME = 4
# Words in a product's full name that never change its capability.
_FILLER = re.compile(
    r"\b(?:gpu \d+:|mig \dg\.\d+gb\b(?:\+me)?|(?:nvidia|geforce|(?<!\+)tesla|quadro|grid|super|laptop|gpu|pcie"
    r"|generation|nvl\d*|sxm\d?(?: ac)?|hbm\d?e?|\d+gb?|\d+[qc]|with|max q|design|server|workstation|edition"
    r"|sff|embedded|dgxs)\b)|\([^()]{0,99}\)|(?<=pro \d{3} )blackwell|(?<=pro \d{4} )blackwell"
)
_NOT_NVIDIAS = re.compile(r"gfx\w+|mi\d{2,3}[ax]?|rx ?\d|amd|radeon|instinct|rocm|intel|arc\b|xpu")
# CUDA 12.6 brought no version of its own.
_PTX_AFTER_12_6 = ((8, 6), (8, 7), (8, 8))
_FIRST_WITH_SUFFIX = {"": 3, "a": 9, "f": 10}


class Arch(msgspec.Struct, frozen=True, order=True):
    """A compute capability. With `ptx`, a build embeds PTX for it as well as machine code."""

    major: int
    minor: int
    suffix: str = ""
    """``a``: this exact capability only. ``f``: its family."""
    ptx: bool = False

    def __str__(self) -> str:
        return f"{self.major}.{self.minor}{self.suffix}{'+PTX' if self.ptx else ''}"

    @property
    def capability(self) -> tuple[int, int]:
        return self.major, self.minor

    def is_before(self, capability: str) -> bool:
        return self.capability < _pair(capability)

    @property
    def code(self) -> str:
        """As nvcc spells it after ``sm_`` and ``compute_``."""
        return f"{self.major}{self.minor}{self.suffix}"

    def with_ptx(self, ptx: bool) -> "Arch":
        return Arch(self.major, self.minor, self.suffix, ptx)


class Gpu(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The GPUs of one capability; ``data/gpus.toml`` explains the fields."""

    capability: str
    generation: str = ""
    names: tuple[str, ...] = ()
    jetson: bool = False
    usual_toolkit: str | None = None
    shares_from: str | None = None
    same_as: str | None = None
    machine: str | None = None

    @property
    def number(self) -> tuple[int, ...]:
        return _pair(self.capability)


class _Table(msgspec.Struct, frozen=True):
    gpus: tuple[Gpu, ...]
    generations: dict[str, tuple[str, ...]]
    arm_only: tuple[str, ...]
    jetpacks: dict[str, str]
    drivers: dict[str, str]


class DriverFloor(msgspec.Struct, frozen=True):
    """The oldest branch of NVIDIA's driver, such as ``580``, that runs a toolkit's code. None where it is not known."""

    machine_code: str | None
    ptx: str | None


@cache
def _table() -> _Table:
    return msgspec.convert(tomllib.loads(files.read_text(files.DATA / "gpus.toml")), _Table)


def known_gpus() -> tuple[Gpu, ...]:
    return _table().gpus


def gpu_for(arch: Arch) -> Gpu:
    """The table's row for a capability, or a nameless one for a capability that it does not list."""
    text = f"{arch.major}.{arch.minor}"
    return next((gpu for gpu in known_gpus() if text in (gpu.capability, gpu.same_as)), Gpu(text))


def parse_archs(spelled: str | Iterable[str]) -> tuple[Arch, ...]:
    """Sorted architectures, each once. ``+PTX`` on a generation's name goes to its newest member."""
    found = {arch for archs, _ in _mentions(spelled) for arch in archs}
    return tuple(sorted(arch for arch in found if arch.ptx or arch.with_ptx(True) not in found))


def parse_gpus(spelled: str | Iterable[str]) -> tuple[Gpu, ...]:
    """The GPUs that names or capabilities stand for."""
    return tuple(dict.fromkeys(gpu_for(arch) for arch in parse_archs(spelled)))


def named_gpus(spelled: str | Iterable[str]) -> tuple[Gpu, ...]:
    """As `parse_gpus`, in the order given, but a product keeps its own name and the processor that it comes with."""
    found = []
    for archs, product in _mentions(spelled):
        for gpu in map(gpu_for, archs):
            machine = "aarch64" if product in _table().arm_only else gpu.machine
            found.append(msgspec.structs.replace(gpu, names=(product,), machine=machine) if product else gpu)
    return tuple(dict.fromkeys(found))


def jetpack_toolkit(jetson_linux: str) -> str | None:
    return _table().jetpacks.get(jetson_linux)


def driver_floor(cuda: str) -> DriverFloor:
    """For code that the toolkit `cuda`, such as ``12.6``, has built. ``12`` alone says nothing of PTX."""
    drivers, major = _table().drivers, (*_pair(cuda), 0)[0]
    own = drivers.get(".".join(map(str, _pair(cuda))))
    return DriverFloor(drivers.get(f"{major}.0") if major >= 11 else own, own)


def least_driver_for_ptx(cuda: str) -> str | None:
    """A toolkit whose own driver is not known needs at least that of the one before it."""
    earlier = [driver for toolkit, driver in _table().drivers.items() if _pair(toolkit) <= _pair(cuda)]
    return earlier[-1] if earlier else None


def toolkit_of_ptx(version: tuple[int, int]) -> str | None:
    """The first toolkit that writes this version of PTX."""
    major, minor = version
    if major < 7:
        return None
    return f"{major + 4}.{minor + 1 if (major, minor) in _PTX_AFTER_12_6 else minor}"


def driver_meets(driver: str, floor: str | None) -> bool:
    return floor is None or _pair(driver) >= _pair(floor)


def machine_code_fit(code: Arch, gpu: Gpu, cuda: str | None = None) -> Fit:
    """Whether machine code built for `code` by toolkit `cuda` runs on `gpu`."""
    built_for = gpu_for(code)
    if built_for.capability == gpu.capability:
        return "yes"
    if code.suffix == "a" or code.major != gpu.number[0] or code.capability > gpu.number:
        return "no"
    if gpu.shares_from and cuda and _pair(cuda) >= _pair(gpu.shares_from):
        return "yes"
    return "uncertain" if gpu.jetson or built_for.jetson else "yes"


def ptx_fit(code: Arch, gpu: Gpu) -> Fit:
    """Whether the driver can compile PTX written for `code` on `gpu`."""
    if gpu_for(code).capability == gpu.capability:
        return "yes"
    if code.suffix == "a" or (code.suffix == "f" and code.major != gpu.number[0]):
        return "no"
    return "yes" if code.capability <= gpu.number else "no"


def _pair(version: str) -> tuple[int, ...]:
    return tuple(int(number) for number in re.findall(r"[0-9]{1,9}", version)[:2])


def _squeeze(name: str) -> str:
    return re.sub(r"[\s_-]", "", name.lower())


@cache
def _names() -> dict[str, tuple[str, ...]]:
    products = {name: (gpu.capability,) for gpu in known_gpus() for name in gpu.names}
    return {**products, **_table().generations}


@cache
def _lookup() -> dict[str, str]:
    full = {_squeeze(name): name for name in _names()}
    return {re.sub(r"^[gr]tx(?=a?\d{4})", "", short): name for short, name in full.items()} | full


def _mentions(spelled: str | Iterable[str]) -> Iterator[tuple[list[Arch], str | None]]:
    """What each name or number stands for, with the product if it names one."""
    text = spelled if isinstance(spelled, str) else ";".join(spelled)
    if len(text) > MAX_LIST_LENGTH:
        raise UsageError(f"the architecture list is over {MAX_LIST_LENGTH} characters", "Shorten it.")
    for part in re.split(r"[,;\n]", re.sub(r"[ \t]{0,9}\+[ \t]{0,9}", "+", text.lower())):
        plain = " ".join(re.sub(r"(?<!sm)(?<!compute)-|[\"'\[\]\ufeff]", " ", part).split())
        words = re.sub(r" +\+", "+", _FILLER.sub(" ", plain)).split()
        if not words and re.search(r"\w", part):
            raise _unknown(part.strip())
        while words:
            archs, name, used = _longest_match(words)
            yield archs, None if name in _table().generations else name
            words = words[used:]


def _longest_match(words: list[str]) -> tuple[list[Arch], str | None, int]:
    for count in range(min(len(words), _LONGEST_NAME), 0, -1):
        phrase = " ".join(words[:count])
        bare = phrase.removesuffix(_PTX)
        name = _lookup().get(_squeeze(bare))
        if matched := [arch for text in (_names()[name] if name else (bare,)) if (arch := _numeric(text))]:
            newest = matched[-1]
            return [*matched[:-1], newest.with_ptx(newest.ptx or bare != phrase)], name, count
    raise _unknown(" ".join(words[:2]) if words[0].isalpha() else words[0])


def _numeric(text: str) -> Arch | None:
    match = _NUMBER.fullmatch(text)
    if not match:
        return None
    major, minor, suffix = int(match[2] or match[4]), int(match[3] or match[5]), match[6]
    # The upper bound keeps a GeForce model number such as 980 from passing as a capability.
    if not _FIRST_WITH_SUFFIX[suffix] <= major <= 20:
        return None
    return Arch(major, minor, suffix, match[1] == "compute")


def _unknown(word: str) -> UsageError:
    if _NOT_NVIDIAS.match(word):
        return UsageError(
            f"{word!r} is AMD's or Intel's, and torchkiln builds neither for ROCm nor for XPU",
            "`torchkiln fix --gpu NAME` finds the download that serves such a GPU.",
        )
    guess = f"{word}.0" if _numeric(f"{word}.0") else closest(word, _names())
    return UsageError(
        f"unknown CUDA architecture or GPU {word!r}",
        (f"Did you mean {guess}? " if guess else "")
        + "Write a capability (8.6, sm_90a, 9.0+PTX), a GPU (h100, RTX 4090) or a generation (Ampere). "
        "The suffix a exists from 9.0 and f from 10.0.",
    )
