"""Build one extension against one torch wheel, and repair the result."""

import os
import re
import shutil
from collections.abc import Mapping
from functools import partial
from pathlib import Path

import msgspec
from msgspec.structs import replace
from packaging.version import Version

from torchkiln.build import backends, compiler_cache, finishing, ledger, ninja, no_network, provenance
from torchkiln.build.extension import compilers, reads, setting, watching
from torchkiln.build.extension.against import Torch
from torchkiln.build.extension.source import TORCH, Source
from torchkiln.build.workspace import Finished, Workspace
from torchkiln.cache import folders, venvs
from torchkiln.core import console, files, process, resources
from torchkiln.core.shell import Shell
from torchkiln.core.units import Shard
from torchkiln.errors import KilnError
from torchkiln.inspect.binaries import uses_torch
from torchkiln.model.context import Context
from torchkiln.model.extensions import Option, Row
from torchkiln.model.record import WheelRecord
from torchkiln.model.sbom import Component
from torchkiln.model.targets import Target
from torchkiln.model.toolchains import fill
from torchkiln.plan.device import Device
from torchkiln.source import git
from torchkiln.toolchain import environment
from torchkiln.toolchain.install import Toolchain
from torchkiln.wheel import archive, zips
from torchkiln.wheel.spec import Provenance, RepairSpec

_WHERE_TORCH_IS = "import torch; print(torch.__path__[0])"
_GIGABYTES_PER_JOB = 2


class Job(msgspec.Struct, frozen=True, kw_only=True):
    source: Source
    torch: Torch
    device: Device
    target: Target
    """As torch was built, with its one Python, and with the extension's architectures."""
    variables: Mapping[str, str]
    options: list[Option]
    toolchain: Toolchain
    jobs: int
    deadline: float | None
    shard: Shard | None


def job_count(row: Row | None) -> int:
    return resources.workers((row.gigabytes_per_job if row and row.gigabytes_per_job else _GIGABYTES_PER_JOB) * 2**30)


def requirements(ctx: Context, source: Source) -> list[str]:
    """What the build's environment holds beside torch."""
    lines = (*backends.requirements(ctx, source.path), *(source.row.build_requires if source.row else ()))
    return [line for line in lines if not re.match(TORCH, line, re.IGNORECASE)]


def make_wheel(ctx: Context, job: Job, workspace: Workspace) -> WheelRecord | None:
    """The wheel is in the workspace. If any input has changed, all is built again, through the compiler cache.

    A shard makes none.
    """
    (version,), chain, source = job.target.python, job.toolchain, job.source
    python = job.torch.python or venvs.find_python(ctx, version)
    contents, commit = source.digest(ctx), git.head(ctx, source.path)
    settings, tools = _settings(ctx, job, python, commit), workspace.root / compilers.FOLDER
    if version in workspace.state.finished and not job.shard:
        inputs = files.digest(settings, source.digest_as_copied(ctx), reads.digest(tools))
        if done := finishing.unchanged(workspace, version, inputs):
            return done.wheel

    log = workspace.logs / f"{source.name}.log"
    console.step(f"Building {source.name} against {job.torch}, {job.jobs} at a time; the log is {log}")
    copied = source.copy_to(ctx, workspace.source)
    interpreter = job.torch.install(ctx, workspace.venv, python, requirements(ctx, source))
    remedy = "An extension's build imports torch. `torchkiln probe` says why this one does not import here."
    asking: process.Command = [interpreter, "-I", "-B", "-c", _WHERE_TORCH_IS]
    torch = Path(process.run(ctx, asking, env=chain.env, remedy=remedy).stdout.splitlines()[-1])
    raw, read = _run_back_end(ctx, job, workspace, _environment(ctx, job, workspace, python, torch), log)
    counts = compiler_cache.statistics(workspace)
    console.info(f"{counts['hits']} objects came from the cache, and {counts['misses']} were compiled")
    if job.shard:
        shutil.rmtree(raw.parent)
        return None

    with archive.unpacked(raw, near=raw.parent, is_torch=False) as wheel:
        _check(job, wheel, log)
        wheel.set_version(_labelled(wheel.version.public, job.torch.version))
        wheel.edit_metadata(rf"(?i)\nRequires-Dist: {TORCH}.*", "")
        wheel.add_metadata("Requires-Dist", [f"torch=={job.torch.version}"])
        notes = (("commit", commit or ""), ("tree-sha256", contents))
        origin = Component(role="source", name=wheel.name, version=wheel.version.public, notes=notes)
        made = finishing.repair(ctx, workspace, wheel, _repair_spec(ctx, job, workspace, torch, origin), version)
    shutil.rmtree(raw.parent)
    inputs = files.digest(settings, copied, read) if read else ""
    finishing.note(workspace, Finished(inputs, made, dict(job.variables), {}))
    return made


def _check(job: Job, wheel: archive.Wheel, log: Path) -> None:
    binaries = wheel.binaries()
    setting.enforce_options(job.options, job.source, binaries, log)
    if not any(map(uses_torch, binaries.values())):
        raise KilnError(
            f"{job.source.name} was built with no compiled code that uses torch",
            f"{log} may say why its build left that out. A project that has none needs only `pip wheel`.",
        )


def _repair_spec(ctx: Context, job: Job, workspace: Workspace, torch: Path, origin: Component) -> RepairSpec:
    chain, tree = job.toolchain, job.source.path
    libraries = [chain.folders[setting.LIBRARIES]] if setting.LIBRARIES in chain.folders else []
    library_dirs = [prefix / name for prefix in libraries for name in ("lib", "bin")]
    spec = finishing.repair_spec(ctx, job.device, job.target, chain, workspace, [*library_dirs, *chain.library_dirs])
    made_of = Provenance(
        source=origin,
        tree=tree,
        folders=tuple(provenance.submodules(ctx, tree)),
        archives=provenance.of_compiler(ctx, chain),
    )
    return replace(spec, provenance=made_of, torch_lib=torch / "lib", private=tuple(libraries), variables=job.variables)


def _settings(ctx: Context, job: Job, python: Path, commit: str | None) -> str:
    """A digest of all the inputs but the source and the files that the build reads."""
    chain = job.toolchain
    of_session = environment.inherited(ctx.env).keys() - {"PATH"}
    env = {name: value for name, value in chain.env.items() if name not in of_session}
    toolchain = (chain.defines, chain.folders, chain.identity, env, ledger.bundleable(ctx, chain.library_dirs))
    given = (job.target, job.variables, job.torch.digest(), python, commit, zips.source_date(ctx))
    return files.digest(toolchain, given, files.own_digest())


def _call_back_end(shell: Shell, job: Job, workspace: Workspace, env: Mapping[str, str], log: Path, jobs: int) -> Path:
    limits = dict.fromkeys(("MAX_JOBS", "CMAKE_BUILD_PARALLEL_LEVEL"), str(jobs))
    runner = partial(watching.run, workspace=workspace, deadline=job.deadline)
    try:
        return backends.call_backend(shell, workspace, workspace.source, {}, {**env, **limits}, log, runner)
    except watching.OutOfMemory:
        console.warn(f"{job.source.name} ran out of memory with {jobs} jobs; going on with {jobs // 2}")
        return _call_back_end(shell, job, workspace, env, log, jobs // 2)


def _run_back_end(
    ctx: Context, job: Job, workspace: Workspace, env: Mapping[str, str], log: Path
) -> tuple[Path, str | None]:
    """The raw wheel and, if they are known, a digest of the machine's files that it was made from."""
    if job.target.platform.system != "linux":
        return _call_back_end(ctx, job, workspace, env, log, job.jobs), None
    tools, compiler = workspace.root / compilers.FOLDER, job.toolchain.defines["CMAKE_C_COMPILER"]
    raw = _call_back_end(ctx, job, workspace, reads.noting(ctx, env, compiler, tools), log, job.jobs)
    try:
        if any("file:" in line for line in requirements(ctx, job.source)):
            raise reads.Unknown("one of its build requirements is a file of this machine")
        return raw, reads.finish(tools, [workspace.root, ctx.cache_dir / "toolchains", Path(env["CCACHE_DIR"])])
    except reads.Unknown as reason:
        console.info(f"The next run will build {job.source.name} again: {reason}")
        return raw, None


def _labelled(public: str, torch: Version) -> Version:
    """The local version decides which index a wheel goes into. Beside a nightly, each day has its own version."""
    if torch.dev is not None and not Version(public).is_devrelease:
        public += f".dev{torch.dev}"
    return Version(f"{public}+{torch.local}" if torch.local else public)


def _environment(ctx: Context, job: Job, workspace: Workspace, python: Path, torch: Path) -> dict[str, str]:
    chain, source, tools = job.toolchain, job.source, workspace.root / compilers.FOLDER
    folders.remove_tree(tools)
    tools.mkdir()
    env = setting.variables(chain, job.target)
    if job.target.platform.system != "windows":
        env |= compilers.write(ctx, chain, job.target, workspace, python, torch, job.shard)
    env |= compiler_cache.environment(ctx, workspace) | compiler_cache.counting(workspace)
    # Python's own header comes first, and the folders of the site and of --set stay.
    searched = (backends.header_env(ctx, python), job.variables, chain.env)
    headers = os.pathsep.join(one["CPATH"] for one in searched if one.get("CPATH"))
    env |= {"NINJA_STATUS": ninja.STATUS, "PYTORCH_VERSION": str(job.torch.version)}
    # Or a setup.py would take the commit of whatever repository lies above the build folder for its own.
    env["GIT_CEILING_DIRECTORIES"] = str(workspace.root)
    # Python would take an edited module's old bytecode if the file had kept its size and its time.
    env["PYTHONPYCACHEPREFIX"] = str(tools / "bytecode")
    env = no_network.environment(env)
    if source.version:
        env["BUILD_VERSION"] = str(_labelled(source.version, job.torch.version))
    if source.row:
        libraries = chain.folders.get(setting.LIBRARIES)
        for name, value in source.row.env.items():
            if libraries or setting.LIBRARIES not in value:
                env[name] = fill(value, {setting.LIBRARIES: str(libraries)})
    added = {
        name: f"{env[name]} {value}" for name, value in job.variables.items() if name.endswith("FLAGS") and name in env
    }
    return env | dict(job.variables) | added | ({"CPATH": headers} if headers else {})
