"""The oldest processor that a build is for, and flags that would take it past that one."""

from collections.abc import Mapping

from msgspec.structs import replace

from torchkiln.errors import UsageError
from torchkiln.model import cpus
from torchkiln.model.targets import Target
from torchkiln.model.toolchains import Component
from torchkiln.plan import flags
from torchkiln.plan.cmake_options import WITHDRAWN
from torchkiln.plan.draft import Change, Conflict, Draft
from torchkiln.toolchain.spec import ToolchainSpec

_NATIVE_OPTION = "USE_NATIVE_ARCH"
_NATIVE_FLAGS = ("-march=native", "-mcpu=native", "-xHost")
_CHECK = "cpu-baseline"


def settle(target: Target) -> Target:
    """Return `target` with its level in one spelling, and with None for the baseline."""
    if target.cpu is None:
        return target
    machine = target.platform.machine
    level = cpus.require(target.cpu, machine)
    if level == cpus.of_machine(machine)[0]:
        return replace(target, cpu=None)
    if target.platform.system != "linux":
        raise UsageError(
            f"{target.name} is not a Linux target, and only those can be built for a processor level",
            "Leave --cpu and the target's cpu out. Kernels for newer processors are still chosen at run time.",
        )
    return replace(target, cpu=level.name)


def with_level(toolchain: ToolchainSpec, target: Target) -> ToolchainSpec:
    """The level's flag comes last, so that it wins over the platform's and the site's."""
    if target.cpu is None:
        return toolchain
    march = (f"-march={target.cpu}",)
    component = Component(name="cpu", flags={"CMAKE_C_FLAGS": march, "CMAKE_CXX_FLAGS": march})
    return replace(toolchain, components=(*toolchain.components, component))


def check(target: Target, options: Mapping[str, str], toolchain: ToolchainSpec, draft: Draft) -> None:
    """Refuse now what the audit would refuse after the compile."""
    # Every Mac with an Arm processor has ARMv8.4, and the audit asks nothing more of one.
    if target.platform.system == "darwin":
        return
    level = cpus.find(target.cpu)
    above: dict[str, list[str]] = {}
    for name, words in flags.in_order(toolchain, options).items():
        if found := cpus.flags_above(words, level, target.platform.machine):
            above[name] = found
        elif level:
            _refuse_lower(name, words, level, options, draft)
    if options.get(_NATIVE_OPTION, "OFF") != "OFF":
        above[_NATIVE_OPTION] = ["-march=native"]
    if not above or any(waiver.check.lower() == _CHECK for waiver in target.waivers):
        return
    name, found = next(iter(above.items()))
    origin = name if name in options else "the variables that the target's toolchain passes"
    served = f"{target.cpu} processors" if level else f"{target.platform.machine} processors"
    message = f"{' '.join(found)} in {origin} gives code that some {served} cannot run"
    if not target.toolchain.bundle and level is None:
        draft.warnings.append(f"{message}; --cpu LEVEL would say so in the wheel's version")
        return
    ways = _ways(above, target, options, draft)
    raise Conflict(f"{message}, so the audit would refuse the wheel", _remedy(target), ways)


def _refuse_lower(name: str, words: list[str], level: cpus.Level, options: Mapping[str, str], draft: Draft) -> None:
    for flag in cpus.choosing_flags(words):
        if flag.startswith("-march=") and cpus.level_of_flag(flag) != level:
            raise Conflict(
                f"{flag} in {name} would undo the level {level.name}",
                "Take that flag out.",
                [draft.setting(name, _without(options[name], [flag]))],
            )


def _remedy(target: Target) -> str:
    waive = f"waive {_CHECK} in torchkiln.toml if the wheel is only for such processors"
    if target.platform.system != "linux":
        return f"Take that out, or {waive}."
    levels = ", ".join(level.name for level in cpus.of_machine(target.platform.machine)[1:])
    return f"Name the oldest processor with --cpu ({levels}) and tune with -mtune, or {waive}."


def _without(text: str, unwanted: list[str]) -> str:
    """The value of an option less some flags. One that has no others is withdrawn."""
    kept = [word for word in text.split() if set(unwanted).isdisjoint(flags.words_of(word))]
    return " ".join(kept) or WITHDRAWN


def _ways(above: Mapping[str, list[str]], target: Target, options: Mapping[str, str], draft: Draft) -> list[Change]:
    """The level that the flags stand for, in their place. Of a processor's own name, that level is not known."""
    machine = target.platform.machine
    levels = []
    for flag in (flag for found in above.values() for flag in found):
        is_native = flag in _NATIVE_FLAGS and not draft.cross
        level = cpus.highest_here(machine) if is_native else cpus.level_of_flag(flag)
        if level is None:
            return []
        levels.append(level)
    changed = dict(draft.overrides.options)
    for name in filter(options.__contains__, above):
        changed[name] = WITHDRAWN if name == _NATIVE_OPTION else _without(options[name], above[name])
    # What only the command line gave need not be withdrawn.
    shorter = {name: value for name, value in changed.items() if value != WITHDRAWN or name not in above}
    cpu = max(levels, key=cpus.LEVELS.index).name
    return [{"cpu": cpu, "options": shorter}, {"cpu": cpu, "options": changed}]
