"""What a build needs and whether this machine has it. Nothing is downloaded or written."""

import os
import shutil
from collections.abc import Callable, Iterator
from functools import partial
from typing import Literal

import msgspec

from torchkiln import conda, files, resources, source, venvs
from torchkiln.build import backend, compiling, cuda, environment, hosts, toolchain, workspace
from torchkiln.build import plan as plans
from torchkiln.build.request import Request
from torchkiln.errors import KilnError
from torchkiln.source import mirror
from torchkiln.units import format_size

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


def examine(request: Request) -> list[Need]:
    described = source.describe(request.source, request.target, request.ref)
    plan = plans.make(request, described.kind, described.release, venvs.RUNNING_VERSION)
    host = _tried("host", partial(_host, request))
    if host.status == "missing":
        return [host]
    return [
        host,
        *(_tried(f"Python {version}", partial(_python, version)) for version in plan.target.python),
        _source(request, described),
        *_toolchain(request, plan),
        *_machine(request),
        *(Need("options", "warning", text) for text in plan.warnings),
        *(Need("environment", "warning", text) for text in filter(None, [environment.stray_warning(os.environ)])),
    ]


def _host(request: Request) -> str:
    hosts.check(request.target, request.host)
    workspace.check_path(files.cache_dir(), "TORCHKILN_CACHE")
    root = request.build_dir or workspace.default_root(request.target.name, request.profile, "0" * 8)
    workspace.check_path(root, "--build-dir or TORCHKILN_BUILDS", windows=os.name == "nt")
    return f"{'cross-compiling for ' if request.cross else ''}{request.target.platform.name}"


def _python(version: str) -> str:
    python = venvs.find_python(version)
    backend.include_dir(python)
    return str(python)


def _source(request: Request, described: source.Description) -> Need:
    patches = f"PyTorch {described.release} with {len(described.patches)} patches"
    if described.kind == "path":
        return Need("source", "ok", f"{patches}, from {request.source}")
    if described.kind != "mirror" and not shutil.which("git"):
        falls_back = described.kind == "auto" and not request.ref and not mirror.refusal(request.target)
        detail = f"git is not installed{', so the mirror will be used' if falls_back else ''}"
        return Need("source", "warning" if falls_back else "missing", detail, "Install git.")
    where = "the submodule, or else the mirror" if described.kind == "auto" else f"the {described.kind}"
    return Need("source", "ok" if described.present else "will be fetched", f"{patches}, from {where}")


def _toolchain(request: Request, plan: plans.Plan) -> Iterator[Need]:
    target, toolkit = plan.target, None
    for name, group in plan.packages.items():
        specs = ", ".join(spec for spec in group.specs if not spec.startswith("!"))
        yield Need(name, "ok" if conda.is_installed(name, group.specs, group.subdir) else "will be fetched", specs)
    for name, package in toolchain.programs(plan).items():
        yield _tried(name, partial(toolchain.find_program, name, package))
    if request.cuda_home:
        own = toolkit = cuda.read_toolkit(request.cuda_home)
        yield Need("toolkit", "ok", f"CUDA {own.version} in {own.home}")
        if target.cupti != "off":
            yield _tried("CUPTI", lambda: cuda.find_cupti(own, target.cupti, target.platform).library)
    if target.platform.system != "linux":
        env = environment.inherited(os.environ)
        yield _tried("SDK", lambda: " ".join(*hosts.prepare(target, toolkit, env).versions.items()))
    if request.cache.distcc_hosts:
        found = shutil.which("distcc")
        yield Need("distcc", "ok", found) if found else Need("distcc", "missing", "not on PATH", "Install distcc.")


def _machine(request: Request) -> Iterator[Need]:
    memory, each = resources.memory_bytes(), compiling.bytes_per_job(request)
    detail = f"{format_size(memory)} and {resources.cores()} cores allow {compiling.jobs_for(request)} jobs"
    if memory < each:
        yield Need("memory", "warning", detail, f"One job may take {format_size(each)}; add memory or swap.")
    else:
        yield Need("memory", "ok", detail)
    folder = request.build_dir or files.builds_dir()
    free = shutil.disk_usage(next(path for path in (folder, *folder.parents) if path.exists())).free
    wanted, detail = DISK_BYTES[request.target.backend], f"{format_size(free)} free for {folder}"
    if free < wanted:
        yield Need("disk", "warning", detail, f"A first build may take {format_size(wanted)}; see TORCHKILN_CACHE.")
    else:
        yield Need("disk", "ok", detail)
