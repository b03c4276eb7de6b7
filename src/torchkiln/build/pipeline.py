"""The stages of a build, in order: toolchain, configure, option check, compile, wheel and repair."""

import os
import shutil
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from torchkiln import __version__, source
from torchkiln.build import (
    backends,
    batches,
    compiler_cache,
    compiling,
    configure,
    finishing,
    ledger,
    link_check,
    no_network,
    options,
    ordering,
    provenance,
)
from torchkiln.build.base.keeping import Keeping
from torchkiln.build.ninja import Ninja
from torchkiln.build.workspace import Finished, Workspace
from torchkiln.cache import venvs
from torchkiln.core import console, files
from torchkiln.errors import KilnError
from torchkiln.model import cpus, record
from torchkiln.model.context import Context
from torchkiln.plan import Plan, Run, official, on_base
from torchkiln.toolchain import environment, generators, install
from torchkiln.wheel import archive
from torchkiln.wheel.spec import RepairSpec

_SIX = "PYTHON_SIX_SOURCE_DIR"
_ORDERED = "generators-in-cmake-order"


class _GraphChanged(Exception):
    """The tree has to be configured again: with unity groups, or with the order that CMake gives its generators."""


class Build:
    """One run of a plan on a patched tree."""

    def __init__(
        self,
        ctx: Context,
        plan: Plan,
        run: Run,
        workspace: Workspace,
        tree: source.Tree,
        deadline: float | None,
        before_compiling: Callable[[], None],
    ) -> None:
        self.ctx = ctx
        self.plan, self.run, self.workspace, self.tree = plan, run, workspace, tree
        self.deadline, self.before_compiling = deadline, before_compiling
        self.counts: Counter[str] = Counter()
        self.said_left_out: dict[str, str] = {}
        plan.device.check_tree(plan.target, tree.path)
        _check_processor(plan, run)
        with workspace.timed("toolchain"):
            env = environment.inherited(ctx.env)
            self.toolchain = install.install(ctx, plan.device.tools, plan.toolchain, plan.target, plan.options, env)
        self.known = options.scan(tree.path)
        cmake = self.toolchain.tool("cmake")
        self.given, self.absent = options.settle(ctx, plan.options, self.known, tree.path, cmake)
        with workspace.timed("toolchain"):
            folder = workspace.root / "host-tools"
            self.host_tools = generators.build(ctx, self.toolchain, tree.path, folder, self.given)
        self.batches = batches.Batches(ctx, plan, run, workspace, deadline)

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
        base = self.plan.base
        keeping = Keeping(self.ctx, self.plan, base, self.workspace, self.tree, version) if base else None
        while True:
            try:
                return self._attempt(version, python, keeping)
            except _GraphChanged:
                continue
            except compiling.BatchesChanged as changed:
                self.counts += changed.counts
                self.batches.drop_refused()

    def _attempt(self, version: str, python: Path, keeping: Keeping | None) -> Finished | None:
        workspace, settings = self.workspace, self._settings(version, python, keeping)
        requirements = backends.requirements(self.ctx, workspace.source)
        packages = [wheel.name for wheel in venvs.wheels_for(self.ctx, python, requirements) or ()]
        inputs = files.digest(settings, self.tree.record.sha256, self.batches.digest, self.toolchain.identity, packages)
        if keeping:
            inputs = files.digest(inputs, keeping.digest)
        spec = self._repair_spec()
        libraries = ledger.bundleable(self.ctx, spec.library_dirs)
        wheel_inputs = files.digest(inputs, spec, files.own_digest(), libraries, self.batches.offered)
        if self.run.makes_wheels and (done := finishing.unchanged(workspace, version, wheel_inputs)):
            _say_left_out(done.left_out)
            return done

        ninja, effective, left_out = self._configure(settings, inputs, python)
        if keeping and keeping.settle(effective, partial(self.batches.generate, ninja)):
            raise _GraphChanged
        if not self._compile(ninja, settings, keeping.needless if keeping else set()):
            return None
        before = self.tree
        made = self._make_wheel(version, ninja, settings, keeping)
        if self.tree != before:
            wheel_inputs = files.digest(wheel_inputs, self.tree.record)
        kept = tuple(keeping.graft.libraries) if keeping and keeping.graft else ()
        done = Finished(wheel_inputs, made, effective, left_out, kept)
        finishing.note(workspace, done)
        return done

    def _settings(self, version: str, python: Path, keeping: Keeping | None) -> configure.Settings:
        settings = configure.settings_for(
            self.ctx,
            self.plan,
            self.toolchain,
            self.workspace,
            self.given,
            self.known.from_environment,
            self.tree.record.commit,
            self.batches.script,
            python,
        )
        defines = settings.defines | self._local_defines(version)
        if keeping:
            defines["TORCHKILN_BASE"] = keeping.script.as_posix()
        return replace(settings, defines=defines)

    def _configure(
        self, settings: configure.Settings, inputs: str, python: Path
    ) -> tuple[Ninja, dict[str, str], dict[str, str]]:
        """Return the configured tree, the options as CMake left them, and why each absent feature is left out."""
        workspace = self.workspace
        backends.ensure_venv(self.ctx, workspace, python)
        env = {
            **no_network.environment(self.toolchain.env),
            **settings.env,
            **compiler_cache.environment(self.ctx, workspace),
        }
        variables, log = configure.configure(self.ctx, workspace, settings, inputs, env)
        effective = options.effective_values(self.given, variables)
        left_out = self.absent | options.enforce(options.differences(self.given, effective, log, self.known.conditions))
        link_check.check(
            self.toolchain, workspace.build, (workspace.root, backends.include_dir(self.ctx, python)[0]), self.given
        )
        batches.note_variables(workspace.root, {**self.toolchain.env, **settings.env})
        if left_out != self.said_left_out:
            _say_left_out(self._lacking(left_out))
            self.said_left_out = left_out
        if self.batches.propose():
            raise _GraphChanged
        ninja = Ninja(self.ctx, self.toolchain.tool("ninja"), workspace.build, env)
        self._check_graph(ninja)
        return ninja, effective, self._lacking(left_out)

    def _lacking(self, left_out: dict[str, str]) -> dict[str, str]:
        """What the tree cannot build, its base may have."""
        has = on_base.kept_features(self.plan.base, self.plan.device) if self.plan.base else {}
        return {name: reason for name, reason in left_out.items() if not has.get(name)}

    def _compile(self, ninja: Ninja, settings: configure.Settings, needless: set[str]) -> bool:
        """Return whether all is compiled that a wheel needs."""
        run, workspace = self.run, self.workspace
        if run.stop_after == "configure":
            console.step(f"CMake obeyed every option; the configured tree is {workspace.build}")
            return False
        if self.batches.choose(ninja, needless):
            raise _GraphChanged
        if run.stop_after:
            console.step(f"The generated sources and headers are in {workspace.root}")
            return False
        if run.makes_wheels:
            self.before_compiling()
        objects = compiling.Compile(self.ctx, self.plan, run, workspace, self.deadline, needless)
        self.counts += objects.all(ninja, settings.flat())
        if self.batches.drop_overtaken(ninja):
            raise _GraphChanged
        if not run.makes_wheels:
            console.step(f"Shard {run.shard} is in the compiler cache")
        return run.makes_wheels

    def _make_wheel(
        self, version: str, ninja: Ninja, settings: configure.Settings, keeping: Keeping | None
    ) -> record.WheelRecord:
        workspace = self.workspace
        console.step("Making the wheel")
        with workspace.timed("wheel"):
            jobs, log = compiling.job_count(self.plan, self.run, self.ctx.cache), workspace.logs / "wheel.log"
            raw = backends.of(workspace.source).build_wheel(self.ctx, workspace, settings.defines, ninja.env, log, jobs)
            self.tree = source.as_built(self.ctx, self.tree)
            spec = provenance.after_compiling(self._repair_spec(), ninja, keeping.copied if keeping else ())
            if keeping:
                spec = replace(spec, base=keeping.finish(self.tree))
            with archive.unpacked(raw, near=raw.parent) as wheel:
                made = finishing.repair(self.ctx, workspace, wheel, spec, version)
            shutil.rmtree(raw.parent)
        return made

    def _local_defines(self, version: str) -> dict[str, str]:
        """What follows from this tree and this build folder, not from the plan."""
        defines = {ordering.EXPLICIT_ONLY: "OFF"} if (self.workspace.root / _ORDERED).exists() else {}
        if _SIX in self.known.mentioned and _SIX not in self.given:
            packages = "Lib/site-packages" if os.name == "nt" else f"lib/python{version}/site-packages"
            defines[_SIX] = (self.workspace.venv / packages).as_posix()
        return defines | self.host_tools

    def _check_graph(self, ninja: Ninja) -> None:
        """Shards are quickest if generators wait only for what they list, but only a sound graph may do that."""
        if not (races := ordering.races(self.ctx, ninja)):
            return
        fault = f"{races[0].generated} is made with {races[0].needs}, and does not wait for it"
        if (self.workspace.root / _ORDERED).exists():
            console.warn(f"{fault}; if the compile stops there, run the same command again")
            return
        console.info(f"Leaving the order of generators to CMake: {fault}")
        (self.workspace.root / _ORDERED).touch()
        raise _GraphChanged

    def _repair_spec(self) -> RepairSpec:
        ctx, plan, chain = self.ctx, self.plan, self.toolchain
        searched = (Path(folder) for folder in self.given.get("CMAKE_PREFIX_PATH", "").split(";") if folder)
        library_dirs = [prefix / name for prefix in searched for name in ("lib", "lib64", "bin")]
        library_dirs += [*chain.library_dirs, *sorted(self.workspace.source.glob("third_party/*/lib"))]
        spec = finishing.repair_spec(ctx, plan.device, plan.target, chain, self.workspace, library_dirs)
        return replace(spec, provenance=provenance.of_source(ctx, plan, self.tree))

    def _base_record(self, finished: list[Finished]) -> record.BaseRecord | None:
        if not (base := self.plan.base):
            return None
        assert base.sha256
        kept = tuple(name for name in finished[0].kept if all(name in done.kept for done in finished))
        features = on_base.kept_features(base, self.plan.device)
        return record.BaseRecord(name=base.name, sha256=base.sha256, kept=kept, features=features)

    def _record(self, finished: list[Finished]) -> record.BuildRecord:
        target, state = self.plan.target, self.workspace.state
        counts = self.counts + self.batches.compiled
        of_farm = ("remote", "fell_back") if self.ctx.cache.scheduler else ()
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
            base=self._base_record(finished),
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
