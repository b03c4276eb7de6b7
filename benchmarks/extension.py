"""An extension's build for one GPU, beside ``pip wheel --no-build-isolation`` of the same sdist with its defaults.

pip's build gets the same compilers, and is told to compile where it would download a wheel.
"""

import argparse
import sys
import tempfile
from pathlib import Path

from benchmarks import measure
from torchkiln import api
from torchkiln.build import backends
from torchkiln.build.extension import compilers, job, setting, source
from torchkiln.cache import venvs
from torchkiln.cli import positive
from torchkiln.commands.extension_plan import ExtensionPlan, plan_extension
from torchkiln.core import console, files
from torchkiln.core.units import parse_shard

LEAST_GAIN, MOST_FOR_A_SECOND_BUILD = 3, 0.1


def _by_pip(ctx: api.Context, plan: ExtensionPlan, scratch: Path, sample: api.Shard | None) -> float:
    found, target = source.obtain(ctx, plan.source), plan.target
    spec = setting.toolchain_for(ctx, target, [], None)
    chain = setting.install_toolchain(ctx, plan.device.tools, spec, target, {})
    python = plan.torch.python or venvs.find_python(ctx, target.python[0])
    interpreter = plan.torch.install(ctx, scratch / "pip-venv", python, ["pip", *job.requirements(ctx, found)])
    found.copy_to(ctx, scratch / "pip-source")
    for path in compilers.left_to_others(scratch / "pip-source", sample):
        Path(path).write_bytes(b"")
    files.write_script(scratch / "cuda/bin/nvcc", f'#!/bin/sh\nexec "{chain.kit.compiler}" "$@"\n')
    (scratch / "cuda/include").symlink_to(chain.kit.root / "include")
    (scratch / "cuda/lib64").symlink_to(next(one for one in chain.kit.library_dirs if (one / "libcudart.so").exists()))
    env = {**chain.env, **backends.header_env(ctx, python), **(found.row.env if found.row else {})}
    env |= {"CC": chain.defines["CMAKE_C_COMPILER"], "CXX": chain.defines["CMAKE_CXX_COMPILER"]}
    env |= {"CUDA_HOME": str(scratch / "cuda"), "MAX_JOBS": str(plan.job_count)}
    command = [interpreter, "-m", "pip", "wheel", "--no-build-isolation", "--no-deps", scratch / "pip-source"]
    return measure.cost(command, env=env, cwd=scratch).cpu_seconds


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(prog="nox -s bench -- extension", description=__doc__)
    parser.add_argument("name", help="such as mamba-ssm")
    parser.add_argument("--torch", type=Path, required=True, help="a wheel or an environment")
    parser.add_argument("--second", type=Path, help="the same torch for another Python")
    parser.add_argument("--arch", default="9.0")
    parser.add_argument("--jobs", type=positive, default=2)
    parser.add_argument(
        "--sample",
        type=parse_shard,
        metavar="K/N",
        help="compare with pip on this shard alone, with the other sources empty",
    )
    arguments, ctx = parser.parse_args(argv), api.load()
    plan = plan_extension(ctx, arguments.name, arguments.torch, arch=arguments.arch, jobs=arguments.jobs)
    sample = arguments.sample
    with tempfile.TemporaryDirectory(dir=ctx.cache_dir) as folder:
        scratch = Path(folder)

        def ours(torch: Path, builds: str, cache: str = "ccache", shard: api.Shard | None = None) -> float:
            env = {"TORCHKILN_COMPILER_CACHE": str(scratch / cache), "TORCHKILN_BUILDS": str(scratch / builds)}
            command = [sys.executable, "-m", "torchkiln", "extension", arguments.name, "--torch", torch]
            command += ["--arch", arguments.arch, "--jobs", str(arguments.jobs), "--out", scratch / "out"]
            if shard:
                command.append(f"--shard={shard}")
            seconds = measure.cost(command, env={**ctx.env, **env}).cpu_seconds
            console.info(f"The {builds} build took {seconds:.0f} CPU seconds")
            return seconds

        pip = _by_pip(ctx, plan, scratch, sample)
        console.info(f"pip's build took {pip:.0f} CPU seconds")
        sampled = ours(arguments.torch, "sampled", "sampled-ccache", sample) if sample else None
        first = ours(arguments.torch, "first")
        again = {"in a new build folder": ours(arguments.torch, "second")}
        if arguments.second:
            again["for a second Python"] = ours(arguments.second, "third")
    beside_pip = sampled or first
    rows = [(f"pip wheel, shard {sample}" if sample else "pip wheel", pip, beside_pip)]
    rows += [(f"torchkiln, {name}", seconds, first) for name, seconds in again.items()]
    cells = [(name, f"{seconds:.0f}", f"{cold:.0f}", f"{seconds / cold:.2f}") for name, seconds, cold in rows]
    header = (str(plan.source), "CPU seconds", "torchkiln with an empty cache", "ratio")
    console.print_text(console.table(header, cells))
    console.print_text(f"for {arguments.arch}, on {measure.machine()}")
    return int(pip < LEAST_GAIN * beside_pip or max(again.values()) > MOST_FOR_A_SECOND_BUILD * first)
