"""Run by the interpreter under test. Prints the operators, their kernels and the extension's modules."""

import json
import sys
import types

import torch

KEYS = "CPU SparseCPU SparseCsrCPU QuantizedCPU MkldnnCPU Meta Autograd CompositeImplicitAutograd".split()
KEYS += "CompositeExplicitAutograd Functionalize FuncTorchBatched AutocastCPU".split()


def modules(module, path):
    """Each by the way to it and by the name that it gives itself."""
    yield f"{path} is {module.__name__}"
    for name, inner in vars(module).items():
        if isinstance(inner, types.ModuleType) and not hasattr(inner, "__file__"):
            yield from modules(inner, f"{path}.{name}")


operators = torch._C._dispatch_get_all_op_names()
kernels = [f"{name} {key}" for key in KEYS for name in torch._C._dispatch_get_registrations_for_dispatch_key(key)]
json.dump({"operators": operators, "kernels": kernels, "modules": list(modules(torch._C, "torch._C"))}, sys.stdout)
