"""Instructions above a processor's baseline, in code that runs whichever processor there is.

Libraries rightly hold such instructions in kernels that they choose at run time, so finding one proves nothing.
The code is followed instead, from the functions that the loader calls.
"""

import mmap
import re
import struct
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cache
from itertools import islice
from typing import BinaryIO, NamedTuple

from torchkiln.inspect.facts import Segment
from torchkiln.inspect.symbol_names import Region
from torchkiln.model import cpus

_WINDOW = 1024
# The instructions to follow from one function, and in all. AVX shows in nearly any function, and an atomic in few.
_BUDGETS = {"x86_64": (2_000, 15_000), "aarch64": (20_000, 150_000)}
# Mask, value and the extension. Compilers use the atomics wherever their flags allow, and never behind a test of ours.
_ARM_ATOMICS = (
    (0x3FFFFC00, 0x38BFC000, "ARMv8.3 RCpc"),
    (0x3F200C00, 0x38200000, "ARMv8.1 atomics"),
    (0x3FA07C00, 0x08A07C00, "ARMv8.1 atomics"),
    (0xBFA07C00, 0x08207C00, "ARMv8.1 atomics"),
)
_ARM_OTHERS = (
    (0x1E000000, 0x04000000, "SVE"),
    (0x9FE0FC00, 0x0E809400, "ARMv8.2 dot product"),
    (0xFFE00C00, 0x1EE00800, "ARMv8.2 FP16"),
    (0x3F200C00, 0x19000000, "ARMv8.4 RCpc"),
    (0xFFFFFBFF, 0xD65F0BFF, "ARMv8.3 pointer authentication"),
)
_X86 = ("AVX512", "AVX2", "AVX", "AMX", "FMA", "F16C", "BMI2", "LZCNT", "MOVBE")
_RELOCATION = struct.Struct("<Q4xIQ")  # The slot, the symbol and the addend.
_SYMBOL = struct.Struct("<4xBxHQ8x")  # The binding and type, the section and the address.
_GLOBAL_FUNCTION, _INDIRECT_FUNCTION = 0x12, 10
_CHOOSES = re.compile(rb"(?i)avx|amx|sve|DispatchStub|cpuinfo|getauxval|cpu_?(capab|features|model)")
_CPUID = b"\x0f\xa2"
_MAX_ROOTS, _MAX_EXPORTS = 4096, 200
_SMALL_BYTES = 2**21


class _Step(NamedTuple):
    """What one instruction does that matters here."""

    extension: str | None = None
    unguarded: bool = False
    """Whether `extension` is of a kind that no program chooses at run time."""
    target: int | None = None
    conditional: bool = False
    ends: bool = False


class Code:
    """An ELF file's code, by address. `pointer` gives the function of its own that a slot will point at."""

    def __init__(self, data: mmap.mmap, segments: Sequence[Segment], pointer: Callable[[int], int | None]) -> None:
        self._data, self._segments, self.pointer = data, segments, pointer

    def at(self, address: int, length: int = _WINDOW) -> bytes:
        for segment in self._segments:
            if 0 <= (inside := address - segment.address) < segment.size:
                return self._data[segment.offset + inside : segment.offset + min(inside + length, segment.size)]
        return b""


def _signed(value: int, bits: int) -> int:
    value &= (1 << bits) - 1
    return value - (value >> (bits - 1) << bits)


@cache
def _arm_extension(word: int) -> _Step | None:
    found = (row for row in (*_ARM_ATOMICS, *_ARM_OTHERS) if word & row[0] == row[1])
    return next((_Step(row[2], row in _ARM_ATOMICS) for row in found), None)


def _arm(code: Code, start: int) -> Iterator[tuple[int, _Step | None]]:
    while (data := code.at(start))[3:]:
        words = memoryview(data)[: len(data) & ~3].cast("I")
        for index, word in enumerate(words):
            here, step = start + 4 * index, None
            if word & 0x7C000000 == 0x14000000:  # b, bl
                step = _Step(target=here + 4 * _signed(word, 26), ends=not word >> 31)
            elif word & 0xFF00001F == 0x34000010:  # cbz w16: libgcc's atomics ask what the processor has.
                step = _Step(ends=True)
            elif word & 0xFF000010 == 0x54000000 or word & 0x7C000000 == 0x34000000:  # b.cond; cbz, tbz
                bits = 14 if word & 0x7E000000 == 0x36000000 else 19
                step = _Step(target=here + 4 * _signed(word >> 5, bits), conditional=True)
            elif word == 0xD61F0220 and index >= 3:  # br x17 ends a PLT entry, which starts with adrp and ldr.
                page, load = words[index - 3], words[index - 2]
                pages = (here - 12 >> 12) + _signed(page >> 3 & 0x1FFFFC | page >> 29 & 3, 21)
                step = _Step(target=code.pointer((pages << 12) + 8 * (load >> 10 & 0xFFF)), ends=True)
            elif word & 0xFFBFFC1F == 0xD61F0000 or word >> 24 == 0xD4 or word < 0x10000:  # br, ret; brk; udf
                step = _Step(ends=True)
            elif word & 0x1A000000 not in (0x10000000, 0x12000000):  # Those are arithmetic with a constant.
                step = _arm_extension(word)
            yield here, step
        start += len(data)


@cache
def _x86_names() -> dict[int, str]:
    from iced_x86 import CpuidFeature

    names = {name: next((n for n in _X86 if name.startswith(n)), None) for name in dir(CpuidFeature)}
    return {getattr(CpuidFeature, name): family for name, family in names.items() if family}


def _x86(code: Code, start: int) -> Iterator[tuple[int, _Step | None]]:
    from iced_x86 import Decoder, FlowControl

    names = _x86_names()
    while data := code.at(start):
        for one in Decoder(64, data, ip=start):
            if one.is_invalid and one.ip - start > _WINDOW - 16:  # The window's end has cut it.
                break
            flow, step = one.flow_control, None
            if extension := next(filter(None, map(names.get, one.cpuid_features())), None):
                step = _Step(extension)
            elif flow != FlowControl.NEXT:
                target = code.pointer(one.memory_displacement) if one.is_ip_rel_memory_operand else None
                conditional = flow == FlowControl.CONDITIONAL_BRANCH
                returns = flow in (FlowControl.CALL, FlowControl.INDIRECT_CALL)
                step = _Step(None, False, target or one.near_branch_target, conditional, not (conditional or returns))
            yield one.ip, step
            end = one.next_ip
        start = end


def above_baseline(code: Code, machine: str, roots: Iterable[int], *, chooses: bool) -> str | None:
    """The most demanding extension used without a test. `chooses`: the binary has a way to test the processor.

    In such a binary any branch may be that test, so only the code before a function's first branch counts.
    """
    if machine not in _BUDGETS:
        return None
    decode, (each, in_all), seen = _arm if machine == "aarch64" else _x86, _BUDGETS[machine], set[int]()
    used = []
    for root in roots:
        todo, limit = [(root, True)], min(len(seen) + each, in_all)
        while todo and len(seen) < limit:
            start, certain = todo.pop()
            for address, step in decode(code, start):
                if address in seen or len(seen) >= limit:
                    break
                seen.add(address)
                if step is None:
                    continue
                if step.extension and (certain or step.unguarded):
                    used.append(step.extension)
                if step.conditional and chooses:
                    if machine == "x86_64":
                        break
                    certain = False
                if step.target:
                    todo.append((step.target, certain))
                if step.ends:
                    break
    return max(dict.fromkeys(used), key=_demand, default=None)


def _demand(extension: str) -> int:
    """How many processor levels lack it."""
    return sum(not cpus.has_instructions(level, extension) for level in cpus.LEVELS)


def above_baseline_in_elf(
    stream: BinaryIO, machine: str, segments: Sequence[Segment], regions: Mapping[str, Region], *, own: bool
) -> str | None:
    """`own`: this is one of PyTorch's libraries, whose callers take every export to run anywhere."""
    with mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as data:

        def section(name: str, unit: int = 1) -> bytes:
            offset, size = regions.get(name, Region(0, 0))
            return data[offset : offset + size - size % unit]

        symbols = section(".dynsym", _SYMBOL.size)

        def address(symbol: int) -> int | None:
            if (symbol + 1) * _SYMBOL.size > len(symbols):
                return None
            info, index, value = _SYMBOL.unpack_from(symbols, symbol * _SYMBOL.size)
            return int(value) if index and info & 15 != _INDIRECT_FUNCTION else None

        @cache
        def imports() -> dict[int, int]:
            return {slot: symbol for slot, symbol, _ in _RELOCATION.iter_unpack(section(".rela.plt", _RELOCATION.size))}

        code = Code(data, segments, lambda slot: address(imports().get(slot, 0)))
        roots = [value for (value,) in struct.iter_unpack("<Q", section(".init_array", 8)[: 8 * _MAX_ROOTS])]
        if not all(roots):  # Some linkers leave the slots to the loader.
            offset = regions[".init_array"].offset
            first = next((s.address + offset - s.offset for s in segments if 0 <= offset - s.offset < s.size), 0)
            slots = range(first, first + 8 * len(roots))
            relocations = _RELOCATION.iter_unpack(section(".rela.dyn", _RELOCATION.size))
            roots += [(address(symbol) if symbol else addend) for slot, symbol, addend in relocations if slot in slots]
        chooses = (
            regions.get(".text", Region(0, 0)).size > _SMALL_BYTES
            or _CHOOSES.search(section(".dynstr")) is not None
            or _CPUID in section(".text")
        )
        if own and not chooses:
            exports = (at for info, index, at in _SYMBOL.iter_unpack(symbols) if index and info == _GLOBAL_FUNCTION)
            roots += islice(exports, _MAX_EXPORTS)
        return above_baseline(code, machine, filter(None, roots), chooses=chooses)
