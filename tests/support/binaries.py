"""What a binary says of itself."""

import re
from types import SimpleNamespace

from support import tools
from support.running import run_program

from torchkiln import api


def macho(path):
    said = run_program([tools.llvm("llvm-objdump"), "--macho", "--private-headers", path]).stdout
    return SimpleNamespace(
        needed=tuple(re.findall(r"LC_LOAD_DYLIB\s+cmdsize \d+\s+name (\S+)", said)),
        rpath=tuple(re.findall(r"LC_RPATH\s+cmdsize \d+\s+path (\S+)", said)),
    )


def audited(path):
    """The audit's result for one file, or the error that says why it cannot be read."""
    ((_, result),) = api.audit(api.load(path.parent), [path]).outcomes
    return result


def gpu_code(path):
    """As the audit counts it, such as ``{"sass": {"9.0": 1}, "ptx": {}}``."""
    return audited(path).subject.facts.gpu_code[path.name]
