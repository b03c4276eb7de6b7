"""The stages of a build, in order: toolchain, configure, option check, compile, wheel and repair."""

import os
import shutil
from collections import Counter
from collections.abc import Callable
from pathlib import Path

from msgspec.structs import replace

from torchkiln import __version__, source
from torchkiln.build import (
    backends,
    batches,
    compiler_cache,
    compiling,
    configure,
    ledger,
    link_check,
    no_network,
    options,
    ordering,
    provenance,
)
from torchkiln.build.ninja import Ninja
from torchkiln.build.workspace import Finished, Workspace
from torchkiln.cache import venvs
from torchkiln.core import ambient, console, files
from torchkiln.errors import KilnError
from torchkiln.model import architectures, cpus, gpus, record
from torchkiln.model.sections import CacheSettings
from torchkiln.plan import Plan, Run, official
from torchkiln.toolchain import environment, generators, install
from torchkiln.wheel import zips
from torchkiln.wheel.repair import repair_with_edits
from torchkiln.wheel.spec import RepairSpec

_SIX = "PYTHON_SIX_SOURCE_DIR"
_ORDERED = "generators-in-cmake-order"


class _GraphChanged(Exception):
    """The tree has to be configured again: with unity groups, or with the order that CMake gives its generators."""


class Build:
    """One run of a plan on a patched tree."""

    def __init__(
        self,
        plan: Plan,
        run: Run,
        cache: CacheSettings,
        workspace: Workspace,
        tree: source.Tree,
        deadline: float | None,
        before_compiling: Callable[[], None],
    ) -> None:
        self.plan, self.run, self.cache, self.workspace, self.tree = plan, run, cache, workspace, tree
        self.deadline, self.before_compiling = deadline, before_compiling
        self.counts: Counter[str] = Counter()
        architectures.check_tree(gpus.parse_archs(plan.target.arch), tree.path, plan.target.release)
        _check_processor(plan, run)
        with workspace.timed("toolchain"):
            self.toolchain = install.install(
                plan.toolchain, plan.target, plan.options, environment.inherited(ambient.env())
            )
        self.known = options.scan(tree.path)
        cmake = self.toolchain.tool("cmake")
        self.given, self.absent = options.settle(plan.options, self.known, tree.path, cmake)
        with workspace.timed("toolchain"):
            self.host_tools = generators.build(self.toolchain, tree.path, workspace.root / "host-tools", self.given)
        self.batches = batches.Batches(plan, run, cache, workspace, deadline)

    def make_wheels(self, pythons: dict[str, Path]) -> record.BuildRecord | None:
        """The record of the wheels, which are in the workspace. A shard or an early stop makes none."""
        finished = []
        for version, python in pythons.items():
            if len(pythons) > 1:
                console.step(f"Python {version}")
            if done := self._for_python(version, python):
                finished.append(done)
        return self._record(finished) if finished else None

    def _for_python(self, version: str, python: Path) -> Finished | None:
        while True:
            try:
                return self._attempt(version, python)
            except _GraphChanged:
                continue
            except compiling.BatchesChanged as changed:
                self.counts += changed.counts
                self.batches.drop_refused()

    def _attempt(self, version: str, python: Path) -> Finished | None:
        run, workspace, state = self.run, self.workspace, self.workspace.state
        settings = configure.settings_for(
            self.plan,
            self.toolchain,
            workspace,
            self.given,
            self.known.from_environment,
            self.tree.record.commit,
            self.batches.script,
            python,
        )
        settings = replace(settings, defines=settings.defines | self._local_defines(version))
        packages = [wheel.name for wheel in venvs.wheels_for(python, backends.requirements(workspace.source)) or ()]
        inputs = files.digest(settings, self.tree.record.sha256, self.batches.digest, self.toolchain.identity, packages)
        spec = self._repair_spec()
        libraries = ledger.bundleable(spec.library_dirs)
        wheel_inputs = files.digest(inputs, spec, files.own_digest(), libraries, self.batches.offered)
        whole = run.makes_wheels
        done = state.finished.get(version)
        if whole and done and done.inputs == wheel_inputs and workspace.holds(done.wheel):
            console.step(f"Nothing has changed since {done.wheel.file} was built")
            _say_left_out(done.left_out)
            return done

        backends.ensure_venv(workspace, python)
        env = {
            **no_network.environment(self.toolchain.env),
            **settings.env,
            **compiler_cache.environment(self.cache, workspace),
        }
        variables, log = configure.configure(workspace, settings, inputs, env)
        effective = options.effective_values(self.given, variables)
        left_out = self.absent | options.enforce(options.differences(self.given, effective, log, self.known.conditions))
        _say_left_out(left_out)
        link_check.check(self.toolchain, workspace.build, (workspace.root, backends.include_dir(python)[0]), self.given)
        batches.note_variables(workspace.root, {**self.toolchain.env, **settings.env})
        if self.batches.propose():
            raise _GraphChanged
        ninja = Ninja(self.toolchain.tool("ninja"), workspace.build, env)
        self._check_graph(ninja)
        if run.stop_after == "configure":
            console.step(f"CMake obeyed every option; the configured tree is {workspace.build}")
            return None
        if self.batches.choose(ninja):
            raise _GraphChanged
        if run.stop_after:
            console.step(f"The generated sources and headers are in {workspace.root}")
            return None
        if whole:
            self.before_compiling()
        self.counts += compiling.compile_objects(
            self.plan, run, self.cache, workspace, ninja, settings.flat(), self.deadline
        )
        if self.batches.drop_overtaken(ninja):
            raise _GraphChanged
        if not whole:
            console.step(f"Shard {run.shard} is in the compiler cache")
            return None

        console.step("Making the wheel")
        with workspace.timed("wheel"):
            jobs = compiling.job_count(self.plan, run, self.cache)
            back_end = backends.of(workspace.source)
            raw = back_end.build_wheel(workspace, settings.defines, env, workspace.logs / "wheel.log", jobs)
            if (as_built := source.as_built(self.tree)) != self.tree:
                self.tree = as_built
                spec, wheel_inputs = self._repair_spec(), files.digest(wheel_inputs, as_built.record)
            wheel, edits = repair_with_edits(raw, workspace.wheels, provenance.after_compiling(spec, ninja))
            shutil.rmtree(raw.parent)
            if done and done.wheel.file != wheel.name:
                (workspace.wheels / done.wheel.file).unlink(missing_ok=True)
            made = record.WheelRecord(
                file=wheel.name, python=version, sha256=files.sha256(wheel), bytes=wheel.stat().st_size, edits=edits
            )
            state.finished[version] = Finished(wheel_inputs, made, effective, left_out)
        return state.finished[version]

    def _local_defines(self, version: str) -> dict[str, str]:
        """What follows from this tree and this build folder, not from the plan."""
        defines = {ordering.EXPLICIT_ONLY: "OFF"} if (self.workspace.root / _ORDERED).exists() else {}
        if _SIX in self.known.mentioned and _SIX not in self.given:
            packages = "Lib/site-packages" if os.name == "nt" else f"lib/python{version}/site-packages"
            defines[_SIX] = (self.workspace.venv / packages).as_posix()
        return defines | self.host_tools

    def _check_graph(self, ninja: Ninja) -> None:
        """Shards are quickest if generators wait only for what they list, but only a sound graph may do that."""
        if not (races := ordering.races(ninja)):
            return
        fault = f"{races[0].generated} is made with {races[0].needs}, and does not wait for it"
        if (self.workspace.root / _ORDERED).exists():
            console.warn(f"{fault}; if the compile stops there, run the same command again")
            return
        console.info(f"Leaving the order of generators to CMake: {fault}")
        (self.workspace.root / _ORDERED).touch()
        raise _GraphChanged

    def _repair_spec(self) -> RepairSpec:
        chain, source = self.toolchain, self.workspace.source
        searched = (Path(folder) for folder in self.given.get("CMAKE_PREFIX_PATH", "").split(";") if folder)
        return RepairSpec(
            target=self.plan.target,
            library_dirs=(
                *(prefix / name for prefix in searched for name in ("lib", "lib64", "bin")),
                *chain.library_dirs,
                *sorted(source.glob("third_party/*/lib")),
            ),
            build_paths=(self.workspace.root, *chain.folders.values(), files.cache_dir()),
            versions=chain.versions,
            cupti_library=chain.cupti,
            outside=chain.outside,
            epoch=zips.source_date(),
            provenance=provenance.of_source(self.plan, self.tree),
        )

    def _record(self, finished: list[Finished]) -> record.BuildRecord:
        target, state = self.plan.target, self.workspace.state
        counts = self.counts + self.batches.compiled
        of_farm = ("remote", "fell_back") if self.cache.scheduler else ()
        settled = finished[0].effective | dict.fromkeys(finished[0].left_out, "OFF")
        return record.BuildRecord(
            torchkiln=__version__,
            target=target.name,
            platform=target.platform.name,
            backend=target.backend,
            profile=self.plan.profile,
            version=self.plan.version,
            cuda=target.cuda,
            arch=target.arch,
            cupti=target.cupti,
            blas=target.blas,
            cpu=target.cpu,
            deployment_target=target.deployment_target,
            source=self.tree.record,
            toolchain=self.toolchain.versions,
            requested=self.plan.options,
            effective=finished[0].effective,
            left_out=finished[0].left_out,
            differs_from_official=official.differences(self.plan, settled),
            waivers=target.waivers,
            timings=dict(state.timings),
            peak_memory_bytes=state.peak_memory_bytes,
            objects_compiled=counts["objects"],
            cache={name: counts[name] for name in ("hits", "misses", *of_farm)},
            batches=self.batches.counts(),
            wheels=tuple(done.wheel for done in finished),
            site=self.toolchain.used,
            outside=tuple(map(str, self.toolchain.outside)),
            packages=self.toolchain.checksums,
        )


def _check_processor(plan: Plan, run: Run) -> None:
    """A plan may be made anywhere, so only the machine that builds is held against its level."""
    reason = None if plan.toolchain.cross else cpus.why_not_here(cpus.find(plan.target.cpu))
    if reason is None:
        return
    if plan.overrides.extensions and run.makes_wheels:
        raise KilnError(
            f"an extension's build imports torch, and {reason}",
            "Build on a machine of that level, or leave --with out and run `torchkiln extension` on one.",
        )
    console.warn(
        f"{reason}. The wheel cannot be probed here, and a generator that the tree compiles, such as protoc, "
        "may stop the build with 'Illegal instruction'"
    )


def _say_left_out(left_out: dict[str, str]) -> None:
    if left_out:
        rows = sorted(left_out.items())
        console.info(console.table(("Left out, as not available", "reason"), rows))
