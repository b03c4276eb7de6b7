"""A real environment of packages that have several libraries, held against importing them and against cuobjdump."""

import json
import re
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from torchkiln import api
from torchkiln.cache import conda, venvs
from torchkiln.core import process
from torchkiln.core.shell import Shell

TORCH = ("torch==2.14.1", "numpy")
# They are installed without their requirements, of which vLLM has hundreds. Each has the modules that show whether
# its compiled code loads.
PACKAGES = {
    "bitsandbytes==0.51.0": ["bitsandbytes.cextension"],
    "torchao==0.18.0": ["torchao"],
    "torchcodec==1.0.0": ["torchcodec"],
    "torchrl==0.15.0": ["torchrl._torchrl"],
    "vllm==0.36.0": ["vllm._C_stable_libtorch", "vllm._moe_C_stable_libtorch"],
}
# A compiled module is loaded without its package, whose own imports are not installed.
_IMPORT = """
import importlib, importlib.util, sys, torch
for name in sys.argv[1:]:
    package, _, module = name.partition(".")
    if module.startswith("_"):
        sys.modules[package] = importlib.util.module_from_spec(importlib.util.find_spec(package))
    importlib.import_module(name)
"""


def _listed(cuobjdump: Path, library: Path) -> dict[str, dict[str, int]]:
    found = {}
    for kind, option in (("sass", "--list-elf"), ("ptx", "--list-ptx")):
        said = process.run(Shell.here(), [cuobjdump, option, library], check=False).stdout
        archs = re.findall(r"(?m)sm_(\d+)(\d[af]?)\.(?:cubin|ptx)$", said)
        found[kind] = dict(Counter(f"{major}.{minor}" for major, minor in archs))
    return found


def check(venv: Path) -> Iterator[tuple[str, list[str]]]:
    """Each package, with what the audit has wrong about it."""
    ctx = api.load()
    if not venv.exists():
        python = venvs.create(ctx, venv, Path(sys.executable))
        venvs.install(ctx, python, TORCH)
        venvs.install(ctx, python, ["--no-deps", *PACKAGES])
    tools = conda.ensure(ctx, "cuobjdump", ["cuda-cuobjdump", "cuda-driver-dev", "cuda-version=13.0"]).path
    # The driver's stub lets libraries load on a machine that has no GPU.
    stub = next(tools.glob("targets/*/lib/stubs/libcuda.so"))
    with_driver = {**ctx.env, "LD_PRELOAD": str(stub)}
    audit = process.run(ctx, [sys.executable, "-m", "torchkiln", "audit", venv, "--format=json"], check=False)
    (audited,) = json.loads(audit.stdout)["artifacts"]
    described = {one["name"]: one for one in audited["facts"]["extensions"]}
    errors = [one for one in audited["findings"] if one["severity"] == "error"]
    (site,) = venv.glob("lib/python3*/site-packages")
    for requirement, modules in PACKAGES.items():
        name, mistakes = requirement.partition("==")[0], []
        tried = process.run(ctx, [venvs.python_in(venv), "-c", _IMPORT, *modules], env=with_driver, check=False)
        said = [one["message"] for one in errors if name in f"{one['message']} {one['file']}"]
        if bool(tried.returncode) != bool(said):
            mistakes.append(f"the import says {tried.stderr.strip().splitlines()[-1:]}, and the audit {said}")
        for library in sorted((site / name).rglob("*.so")):
            known = _listed(tools / "bin" / "cuobjdump", library)
            code = described[name]["gpu_code"].get(library.relative_to(site).as_posix(), {})
            if (ours := {kind: code.get(kind, {}) for kind in known}) != known:
                mistakes.append(f"{library.name} has {known}, not {ours}")
        yield requirement, mistakes
