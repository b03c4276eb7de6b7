"""The stages of a build, in order."""

import os
import shutil
import time
from collections import Counter
from pathlib import Path

from torchkiln import __version__, console, files, gpus, record, source, venvs
from torchkiln.audit import policy
from torchkiln.build import (
    architectures,
    backend,
    batching,
    compiler_cache,
    compiling,
    configure,
    delivery,
    environment,
    gate,
    hosts,
    options,
    toolchain,
)
from torchkiln.build import plan as plans
from torchkiln.build import workspace as workspaces
from torchkiln.build.finish import FinishSpec, finish_wheel
from torchkiln.build.ninja import Ninja
from torchkiln.build.request import Request
from torchkiln.build.workspace import Finished, Workspace
from torchkiln.rewrite import zips


def build(request: Request) -> list[Path]:
    """The finished wheels; none for a shard or an early stop."""
    deadline = time.monotonic() + request.time_budget if request.time_budget else None
    target = request.target
    expected = source.describe(request.source, target, request.ref)
    draft = plans.make(request, expected.kind, expected.release, venvs.RUNNING_VERSION)
    policy.of_target(draft.target)  # A misspelt waiver is refused now, not after hours of compiling.
    if request.stop_after != "source":
        hosts.check(target, request.host)
        workspaces.check_path(files.cache_dir(), "TORCHKILN_CACHE")
    for warning in filter(None, (*draft.warnings, environment.stray_warning(os.environ))):
        console.warn(warning)
    pythons = {version: venvs.find_python(version) for version in draft.target.python}
    origin = source.obtain(request.source, target, request.ref)
    plan = plans.make(request, origin.kind, origin.release, venvs.RUNNING_VERSION)
    root = request.build_dir or workspaces.default_root(target.name, request.profile, origin.key)
    workspaces.check_path(root, "--build-dir", windows=os.name == "nt" and request.stop_after != "source")
    with workspaces.opened(root) as workspace:
        with workspace.timed("source"):
            tree = source.prepare(origin, plan.target, workspace.source)
        if request.stop_after == "source":
            console.step(f"The patched source is in {tree.path}")
            return []
        try:
            return _Build(request, plan, workspace, tree, deadline).run(pythons)
        finally:
            delivery.copy_logs(workspace, request.out)


class _Build:
    def __init__(
        self,
        request: Request,
        plan: plans.Plan,
        workspace: Workspace,
        tree: source.Tree,
        deadline: float | None,
    ) -> None:
        self.request, self.plan, self.workspace, self.tree = request, plan, workspace, tree
        self.deadline = deadline
        self.counts: Counter[str] = Counter()
        architectures.check_tree(gpus.parse_archs(plan.target.arch), tree.path, plan.target.release)
        with workspace.timed("toolchain"):
            self.toolchain = toolchain.ensure(plan, request.cuda_home, environment.inherited(os.environ))
        self.known = options.scan(tree.path)
        cmake = self.toolchain.tool("cmake")
        self.given, self.absent = options.settle(plan.requested, self.known, tree.path, cmake)
        self.batches = self._prepare_batches()

    def _prepare_batches(self) -> batching.Batching:
        with self.workspace.timed("batches"):
            release, enabled = self.plan.target.release, self.request.batch
            batches = batching.prepare(self.tree.path, release, self.workspace.root, enabled=enabled)
        console.info(f"Batches: {batches.summary}")
        return batches

    def run(self, pythons: dict[str, Path]) -> list[Path]:
        finished = []
        for version, python in pythons.items():
            if len(pythons) > 1:
                console.step(f"Python {version}")
            if done := self._for_python(version, python):
                finished.append(done)
        if not finished:
            return []
        return delivery.deliver(self.workspace, self._record(finished), self.plan.target.platform, self.request.out)

    def _for_python(self, version: str, python: Path) -> Finished | None:
        while True:
            try:
                return self._attempt(version, python)
            except compiling.BatchesChanged as changed:
                self.counts += changed.counts
                self.batches = self._prepare_batches()

    def _attempt(self, version: str, python: Path) -> Finished | None:
        request, workspace, state = self.request, self.workspace, self.workspace.state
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
        inputs = files.digest(settings, self.tree.record.sha256, self.batches.digest, self.toolchain.versions)
        spec = self._finish_spec()
        wheel_inputs = files.digest(inputs, spec, delivery.code_digest())
        whole = not request.stop_after and not request.shard
        done = state.finished.get(version)
        if whole and done and done.inputs == wheel_inputs and delivery.is_intact(workspace, done.wheel):
            console.step(f"Nothing has changed since {done.wheel.file} was built")
            _say_left_out(done.left_out)
            return done

        backend.ensure_venv(workspace, python)
        env = {
            **self.toolchain.env,
            **settings.env,
            **compiler_cache.environment(request.cache, workspace),
            workspaces.MARKER: str(workspace.root),
        }
        variables, log = configure.configure(workspace, settings, inputs, env)
        effective = gate.effective_values(self.given, variables)
        left_out = self.absent | gate.enforce(gate.differences(self.given, effective, log, self.known.conditions))
        _say_left_out(left_out)
        if request.stop_after:
            console.step(f"CMake obeyed every option; the configured tree is {workspace.build}")
            return None
        if whole:
            delivery.withdraw(request.out)
        ninja = Ninja(self.toolchain.tool("ninja"), workspace.build, env)
        self.counts += compiling.compile_tree(request, workspace, ninja, settings.flat(), self.deadline)
        if not whole:
            console.step(f"Shard {request.shard} is in the compiler cache")
            return None

        console.step("Making the wheel")
        with workspace.timed("wheel"):
            build_settings = settings.for_backend() | {"build.tool-args": [f"-j{compiling.jobs_for(request)}"]}
            raw = backend.build_wheel(workspace, build_settings, env, workspace.logs / "wheel.log")
            wheel = finish_wheel(raw, workspace.wheels, spec)
            shutil.rmtree(raw.parent)
            if done and done.wheel.file != wheel.name:
                (workspace.wheels / done.wheel.file).unlink(missing_ok=True)
            made = record.WheelRecord(
                file=wheel.name, python=version, sha256=files.sha256(wheel), bytes=wheel.stat().st_size
            )
            state.finished[version] = Finished(wheel_inputs, made, effective, left_out)
        return state.finished[version]

    def _finish_spec(self) -> FinishSpec:
        chain, source = self.toolchain, self.workspace.source
        searched = (Path(folder) for folder in self.given.get("CMAKE_PREFIX_PATH", "").split(";") if folder)
        return FinishSpec(
            target=self.plan.target,
            library_dirs=(
                *(prefix / name for prefix in searched for name in ("lib", "lib64", "bin")),
                *chain.library_dirs,
                *sorted(source.glob("third_party/*/lib")),
            ),
            build_paths=(self.workspace.root, *chain.folders.values(), files.cache_dir()),
            versions=chain.versions,
            cupti_library=chain.cupti,
            epoch=zips.source_date(),
        )

    def _record(self, finished: list[Finished]) -> record.BuildRecord:
        target, state = self.plan.target, self.workspace.state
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
            deployment_target=target.deployment_target,
            source=self.tree.record,
            toolchain=self.toolchain.versions,
            requested=self.plan.requested,
            effective=finished[0].effective,
            left_out=finished[0].left_out,
            waivers=target.waivers,
            timings=dict(state.timings),
            peak_memory_bytes=state.peak_memory_bytes,
            objects_compiled=self.counts["objects"],
            cache={name: self.counts[name] for name in ("hits", "misses")},
            wheels=tuple(done.wheel for done in finished),
        )


def _say_left_out(left_out: dict[str, str]) -> None:
    if left_out:
        rows = sorted(left_out.items())
        console.info(console.table(("Left out, as not available", "reason"), rows))
