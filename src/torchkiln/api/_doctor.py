"""What a build needs and whether this machine has it. Nothing is downloaded or written."""

import shutil
from collections.abc import Callable, Iterator
from functools import partial
from typing import Literal

import msgspec

from torchkiln.api._build import build_dir_of, check_machine
from torchkiln.api._context import Context, in_context
from torchkiln.build import _compiling, backend
from torchkiln.core import _ambient, resources
from torchkiln.core.units import format_size
from torchkiln.errors import KilnError
from torchkiln.fetch import conda, venvs
from torchkiln.plan import Plan, Run
from torchkiln.source import mirror
from torchkiln.toolchain import _install, cuda, environment, hosts

# For the toolchain, the source, the build tree, the compiler cache and the wheel.
DISK_BYTES = {"cpu": 8 * 10**9, "mps": 8 * 10**9, "cuda": 25 * 10**9}


class Need(msgspec.Struct, frozen=True):
    name: str
    status: Literal["ok", "will be fetched", "warning", "missing"]
    detail: str
    remedy: str = ""


def _tried(name: str, find: Callable[[], object]) -> Need:
    try:
        return Need(name, "ok", str(find()))
    except KilnError as problem:
        return Need(name, "missing", problem.message, problem.remedy or "")


@in_context
def doctor(ctx: Context, plan: Plan, run: Run = Run()) -> list[Need]:
    """What the plan needs, and whether this machine has it. A build can start unless a need is ``missing``."""
    host = _tried("host", partial(_host, ctx, plan, run))
    if host.status == "missing":
        return [host]
    return [
        host,
        *(_tried(f"Python {version}", partial(_python, version)) for version in plan.target.python),
        _source(plan),
        *_toolchain(ctx, plan),
        *_machine(ctx, plan, run),
        *(Need("environment" if text == _stray(ctx) else "options", "warning", text) for text in plan.warnings),
    ]


def _stray(ctx: Context) -> str | None:
    return environment.stray_warning(ctx.env)


def _host(ctx: Context, plan: Plan, run: Run) -> str:
    check_machine(ctx, plan, run)
    return f"{'cross-compiling for ' if plan.toolchain.cross else ''}{plan.target.platform.name}"


def _python(version: str) -> str:
    python = venvs.find_python(version)
    backend.include_dir(python)
    return str(python)


def _source(plan: Plan) -> Need:
    described = plan.source
    patches = f"PyTorch {described.release} with {len(described.patches)} patches"
    if described.kind == "path":
        return Need("source", "ok", f"{patches}, from {plan.overrides.source}")
    if described.kind != "mirror" and not _ambient.which("git"):
        falls_back = described.kind == "auto" and not plan.overrides.ref and not mirror.refusal(plan.target)
        detail = f"git is not installed{', so the mirror will be used' if falls_back else ''}"
        return Need("source", "warning" if falls_back else "missing", detail, "Install git.")
    where = "the submodule, or else the mirror" if described.kind == "auto" else f"the {described.kind}"
    return Need("source", "ok" if described.present else "will be fetched", f"{patches}, from {where}")


def _toolchain(ctx: Context, plan: Plan) -> Iterator[Need]:
    target, toolkit = plan.target, None
    for name, group in plan.toolchain.packages.items():
        specs = ", ".join(spec for spec in group.specs if not spec.startswith("!"))
        yield Need(name, "ok" if conda.is_installed(name, group.specs, group.subdir) else "will be fetched", specs)
    for name, package in _install.required_programs(plan.toolchain).items():
        yield _tried(name, partial(_install.find_program, name, package))
    if plan.toolchain.cuda_home:
        own = toolkit = cuda.read_toolkit(plan.toolchain.cuda_home)
        yield Need("toolkit", "ok", f"CUDA {own.version} in {own.home}")
        if target.cupti != "off":
            yield _tried("CUPTI", lambda: cuda.find_cupti(own, target.cupti, target.platform).library)
    if target.platform.system != "linux":
        env = environment.inherited(ctx.env)
        yield _tried("SDK", lambda: " ".join(*hosts.prepare(target, toolkit, env).versions.items()))
    if ctx.cache.distcc_hosts:
        found = _ambient.which("distcc")
        yield Need("distcc", "ok", found) if found else Need("distcc", "missing", "not on PATH", "Install distcc.")


def _machine(ctx: Context, plan: Plan, run: Run) -> Iterator[Need]:
    memory, each = resources.memory_bytes(), _compiling.memory_per_job(plan.target.backend, plan.profile)
    jobs = _compiling.job_count(plan, run, ctx.cache)
    detail = f"{format_size(memory)} and {resources.cores()} cores allow {jobs} jobs"
    if memory < each:
        yield Need("memory", "warning", detail, f"One job may take {format_size(each)}; add memory or swap.")
    else:
        yield Need("memory", "ok", detail)
    folder = build_dir_of(plan, run) if run.build_dir else build_dir_of(plan, run).parent
    free = shutil.disk_usage(next(path for path in (folder, *folder.parents) if path.exists())).free
    wanted, detail = DISK_BYTES[plan.target.backend], f"{format_size(free)} free for {folder}"
    if free < wanted:
        yield Need("disk", "warning", detail, f"A first build may take {format_size(wanted)}; see TORCHKILN_CACHE.")
    else:
        yield Need("disk", "ok", detail)
