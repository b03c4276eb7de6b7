"""What a batched wheel exports and registers, against one that was compiled file by file.

Symbols are compared by their names without parameters, as the official wheel has another C++ ABI. Needs binutils.
The status is 1 if an operator, a kernel or a module differs, or a symbol that is not listed here.
"""

import argparse
import json
import re
import subprocess
from pathlib import Path

from benchmarks import pair
from torchkiln.core import console, process
from torchkiln.core.shell import Shell
from torchkiln.verify.installation import Installation

LIBRARIES = ("libc10.so", "libtorch_cpu.so", "libtorch_python.so")
NAMES = Path(__file__).with_name("parity_names.py")
# A linker takes a unity group out of an archive whole, so the unused internals of these libraries come and go.
# One function of PyTorch's own is exported because a neighbour includes the header that marks it so.
MAY_DIFFER = re.compile(r"xnn_|_?pytorch_|(qnnpack|gloo|libkineto|dnnl)(::|_)|at::native::is_vulkan_available$")


def differences(ours: dict[str, set[str]], peer: dict[str, set[str]]) -> list[str]:
    """The names that only one side has and that may not differ."""
    odd = ((kind, name) for kind in ours for name in sorted(ours[kind] ^ peer[kind]))
    return [f"{kind}: {name}" for kind, name in odd if not (kind in LIBRARIES and MAY_DIFFER.match(name))]


def _symbols(library: Path) -> set[str]:
    """Weak symbols are left out: which inline functions get a copy is the optimiser's choice."""
    rows = map(str.split, process.run(Shell.here(), ["nm", "--dynamic", "--defined-only", library]).stdout.splitlines())
    strong = "\n".join(row[2] for row in rows if row[1] in "BDRT")
    names = subprocess.check_output(["c++filt", "--no-params"], input=strong, text=True).splitlines()
    return {re.sub(r"\[abi:cxx11\]|<.*>", "", name) for name in names}


def _names(installed: Installation) -> dict[str, set[str]]:
    listed = json.loads(process.run(Shell.here(), [installed.python, NAMES], env=installed.env).stdout)
    folder = Path(installed.identity.folder, "lib")
    return {kind: set(names) for kind, names in listed.items()} | {name: _symbols(folder / name) for name in LIBRARIES}


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(prog="nox -s bench -- parity", description=__doc__)
    pair.add_arguments(parser)
    arguments = parser.parse_args(argv)
    with pair.installed(arguments) as both:
        ours, peer = map(_names, both)
    kinds = {
        kind: {
            "both": len(ours[kind] & peer[kind]),
            "only_ours": sorted(ours[kind] - peer[kind]),
            "only_peer": sorted(peer[kind] - ours[kind]),
        }
        for kind in ours
    }
    faults = differences(ours, peer)
    for fault in faults[:20]:
        console.error(f"only one wheel has this name among its {fault}")
    if arguments.format == "json":
        console.print_json({"wheels": [one.name for one in both], "names": kinds, "passed": not faults})
        return int(bool(faults))
    rows = [(kind, str(k["both"]), str(len(k["only_ours"])), str(len(k["only_peer"]))) for kind, k in kinds.items()]
    console.print_text(console.table(("names", "in both", "only ours", "only the peer's"), rows))
    console.print_text("--format json lists the differences.")
    return int(bool(faults))
