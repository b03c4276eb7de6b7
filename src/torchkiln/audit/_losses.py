"""What one artifact offers and another does not."""

import re
from collections.abc import Iterable, Iterator

from torchkiln.audit import gpu_support
from torchkiln.audit.subject import Subject
from torchkiln.inspect import _symbols
from torchkiln.inspect.binaries import stem

_FILES = {"modules": (".py",), "headers": (".h", ".hpp", ".cuh"), "CMake files": (".cmake",)}
# An operator's entry point, or its kernel for one kind of device.
_OPERATOR = re.compile(rb"_ZN2at(?:4_ops\d+\w+?4callE|3cpu|4cuda|3mps)|\?call@\w+@_ops@at@@|\?\w+@(?:cpu|cuda)@at@@")
_SERVED = ("machine code", "PTX")


def portable(subject: Subject, name: str) -> str:
    """A member's name without what differs between any two: the version, the Python and the folder around ``torch``."""
    name = re.sub(r"^[^/]+\.dist-info/", "dist-info/", name.removeprefix(subject.artifact.site))
    return re.sub(r"\.(cpython-|cp)\d+[^/]*\.(so|pyd)$", r".\2", name)


def between(old: Subject, new: Subject) -> dict[str, list[str]]:
    before, after = _offered(old), _offered(new)
    lost = {
        "features": [name for name, on in old.facts.features.items() if on and new.facts.features.get(name) is False],
        "GPU kernels": list(_fewer_kernels(old, new)),
        **{kind: [name for key, name in before[kind].items() if key not in after[kind]] for kind in before},
        "execute permission": [name for name, on in _programs(old).items() if on and _programs(new).get(name) is False],
    }
    if old.facts.system != new.facts.system:  # Each system exports other symbols, and spells them in its own way.
        del lost["operators and kernels"]
    return {kind: names for kind, names in lost.items() if names}


def _offered(subject: Subject) -> dict[str, dict[str, str]]:
    """By kind, what identifies each thing, and its name."""

    def by_name(names: Iterable[str]) -> dict[str, str]:
        return {name: name for name in sorted(names)}

    artifact, facts = subject.artifact, subject.facts
    names = [portable(subject, name) for name in artifact.members]
    own = [artifact.binaries.get(artifact.library(name) or "") for name in ("torch_cpu", "torch_cuda")]
    symbols = (symbol for binary in own if binary for symbol in binary.defined if _OPERATOR.match(symbol))
    binaries = [portable(subject, name) for name in sorted(artifact.binaries)]
    served = (row for row in facts.gpus if row.support in _SERVED)
    return {
        "GPUs": {row.capability: f"{row.capability} ({', '.join(row.examples)})" for row in served},
        "CPU variants": by_name(facts.cpu_variants),
        "operators and kernels": by_name(_symbols.readable(symbol).removesuffix("::call") for symbol in symbols),
        "libraries and programs": {stem(name) or name: name for name in binaries},
        **{kind: by_name(name for name in names if name.endswith(endings)) for kind, endings in _FILES.items()},
    }


def _programs(subject: Subject) -> dict[str, bool]:
    artifact = subject.artifact
    names = (name for name, binary in artifact.binaries.items() if binary.executable and binary.format != "pe")
    return {portable(subject, name): artifact.members[name].executable for name in names}


def _fewer_kernels(old: Subject, new: Subject) -> Iterator[str]:
    before, after = (gpu_support.counted(gpu_support.main_code(one.artifact)) for one in (old, new))
    for code, was, now in (("machine code", before.sass, after.sass), ("PTX", before.ptx, after.ptx)):
        for arch, count in was.items():
            if now.get(arch, 0) < count:
                yield f"{code} for {arch}: {count - now.get(arch, 0)} of {count} kernel files"
