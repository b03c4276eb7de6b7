"""Processor levels such as ``x86-64-v3``: what each allows a compiler, and how a version and a machine show one."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from torchkiln.errors import UsageError, unknown

CPUINFO = Path("/proc/cpuinfo")


class Level(NamedTuple):
    """The last three fields hold what the level adds to the one before it."""

    name: str
    """As ``-march`` takes it."""
    machine: str
    flags: str
    """A pattern of the compilers' flags that ask for no more than this level."""
    instructions: tuple[str, ...] = ()
    """As ``inspect/instructions.py`` names them."""
    features: str = ""
    """As Linux names them."""

    @property
    def label(self) -> str:
        """The name as a local version spells it."""
        return self.name.replace("-", ".")


def _arm(name: str, instructions: tuple[str, ...], features: str) -> Level:
    return Level(name, "aarch64", rf"-march={re.escape(name)}", instructions, features)


# Each machine's baseline comes first. The Arm levels end with the last that the oldest pinned GCC knows.
LEVELS = (
    Level("x86-64", "x86_64", r"-march=(x86-64|nocona)"),
    Level("x86-64-v2", "x86_64", r"-march=(x86-64-v2|core2|nehalem)", (), "cx16 lahf_lm popcnt sse4_1 sse4_2 ssse3"),
    Level(
        "x86-64-v3",
        "x86_64",
        r"-march=(x86-64-v3|sandybridge|ivybridge|haswell|core-avx2)"
        r"|-m(avx|avx2|avx256-split-unaligned-\w+|bmi|bmi2|f16c|fma)|[/-]arch:AVX2?",
        ("AVX", "AVX2", "BMI2", "F16C", "FMA", "LZCNT", "MOVBE"),
        "abm avx avx2 bmi1 bmi2 f16c fma movbe xsave",
    ),
    Level(
        "x86-64-v4",
        "x86_64",
        r"-march=(x86-64-v4|skylake-avx512)|-mavx512(f|bw|cd|dq|vl)|[/-]arch:AVX512",
        ("AVX512",),
        "avx512f avx512bw avx512cd avx512dq avx512vl",
    ),
    Level("armv8-a", "aarch64", r"-march=armv8(\.0)?-a"),
    _arm("armv8.1-a", ("ARMv8.1 atomics",), "asimdrdm atomics crc32"),
    _arm("armv8.2-a", (), "dcpop"),
    _arm("armv8.3-a", ("ARMv8.3 RCpc", "ARMv8.3 pointer authentication"), "fcma jscvt lrcpc"),
    _arm("armv8.4-a", ("ARMv8.2 dot product", "ARMv8.4 RCpc"), "asimddp flagm ilrcpc"),
    _arm("armv8.5-a", (), "flagm2 frint"),
    _arm("armv8.6-a", (), "bf16 i8mm"),
)
# A wheel that names no level may assume this much. Some distributions' compilers do so by default.
_UNSTATED = {"x86_64": "x86-64-v2", "aarch64": "armv8-a"}
_CHOOSES_A_PROCESSOR = re.compile(r"-m(arch|cpu)=.*|-m(avx|amx|fma|f16c|bmi)[\w.-]*|[/-]arch:AVX\w*|-xHost")
_ASKS_FOR_NOTHING = re.compile(r"-m(arch|cpu)=(generic|power8)")
_HARMLESS_MODIFIER = re.compile(r"\+(crc|crypto|simd|fp|no\w+)(?=\+|$)")


def of_machine(machine: str | None) -> list[Level]:
    """The baseline first."""
    return [level for level in LEVELS if level.machine == machine]


def find(name: str | None) -> Level | None:
    spelled = (name or "").strip().lower().replace("_", "-")
    return next((level for level in LEVELS if level.name == spelled), None)


def require(name: str, machine: str) -> Level:
    level = find(name)
    names = [one.name for one in of_machine(machine)]
    if level is None:
        raise unknown("processor level", name, names)
    if level.machine != machine:
        raise UsageError(f"{level.name} is no level of {machine} processors", f"Choose from: {', '.join(names)}.")
    return level


def in_version(version: str | None) -> Level | None:
    """The level that a version such as ``2.14.1+cpu.x86.64.v3`` names."""
    label = re.sub(r"[-_]", ".", (version or "").partition("+")[2].lower())
    return next((level for level in reversed(LEVELS) if f".{level.label}." in f".{label}."), None)


def _up_to(level: Level) -> list[Level]:
    family = of_machine(level.machine)
    return family[: family.index(level) + 1]


def _allowed(level: Level | None, machine: str | None) -> list[Level]:
    unstated = find(_UNSTATED.get(machine or ""))
    return [one for top in (unstated, level) if top for one in _up_to(top)]


def level_of_flag(flag: str) -> Level | None:
    """The lowest level that has all that a compiler's flag allows, if any has."""
    plain = _HARMLESS_MODIFIER.sub("", flag).replace("-mcpu=", "-march=")
    return next((level for level in LEVELS if re.fullmatch(level.flags, plain)), None)


def choosing_flags(words: Sequence[str]) -> list[str]:
    """The words of a compiler's command that choose instructions. Of several ``-march``, only the last counts."""
    marches = [word for word in words if word.startswith("-march=")]
    overridden = set(marches) - set(marches[-1:])
    chosen = [word for word in words if _CHOOSES_A_PROCESSOR.fullmatch(word) and word not in overridden]
    return list(dict.fromkeys(chosen))


def flags_above(words: Sequence[str], level: Level | None, machine: str | None) -> list[str]:
    """Those that allow instructions which a processor of `level` may lack. None is the machine's baseline."""
    allowed = _allowed(level, machine)
    asking = [flag for flag in choosing_flags(words) if not _ASKS_FOR_NOTHING.fullmatch(flag)]
    return [flag for flag in asking if level_of_flag(flag) not in allowed]


def has_instructions(level: Level | None, extension: str) -> bool:
    return level is not None and any(extension in one.instructions for one in _up_to(level))


def _features_here() -> set[str]:
    """Those that all of this machine's cores have."""
    try:
        text = CPUINFO.read_text("utf-8", "replace")
    except OSError:
        return set()
    cores = [set(line.split()) for line in re.findall(r"(?m)^(?:flags|Features)\s*:(.*)", text)]
    return set.intersection(*cores) if cores else set()


def why_not_here(level: Level | None) -> str | None:
    """Why this Linux machine cannot run code for `level`, if it cannot."""
    if level is None:
        return None
    present = _features_here()
    lacking = [name for one in _up_to(level) for name in one.features.split() if name not in present]
    if not lacking:
        return None
    return f"this machine's processor is below {level.name}: it lacks {', '.join(lacking)}"


def highest_here(machine: str) -> Level:
    return [level for level in of_machine(machine) if not why_not_here(level)][-1]
