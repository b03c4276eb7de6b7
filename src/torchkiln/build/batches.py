"""Which unity groups a build uses, from its first configure to the end of its compile."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import msgspec

from torchkiln.build import compiler_cache, compiling
from torchkiln.build.ninja import Ninja
from torchkiln.build.workspace import Workspace
from torchkiln.core import console, files, secrets, twins
from torchkiln.errors import UsageError
from torchkiln.model.context import Context
from torchkiln.plan import Plan, Run
from torchkiln.toolchain import failures
from torchkiln.unity import automatic, layout, proofs, refusals, script, survey, units
from torchkiln.unity.compiler import Compiler
from torchkiln.unity.layout import Proof

_IN_USE = "batches-proved.json"
_VARIABLES = "compiler-variables.json"


def note_variables(root: Path, env: Mapping[str, str]) -> None:
    files.write_if_changed(root / _VARIABLES, msgspec.json.encode(secrets.scrub_values(dict(env))))


def compiler_of(ctx: Context, root: Path) -> Compiler:
    """The compiler of the build in the folder `root`, with the variables that its last run gave it."""
    try:
        return Compiler(ctx, root, msgspec.json.decode((root / _VARIABLES).read_bytes(), type=dict[str, str]))
    except (FileNotFoundError, msgspec.DecodeError) as problem:
        remedy = "Run its `torchkiln build` command with --stop-after generate."
        raise UsageError(f"the build in {root} is not ready for proofs", remedy) from problem


class Batches:
    """A method that returns True has written another script, so the tree has to be configured again."""

    def __init__(self, ctx: Context, plan: Plan, run: Run, workspace: Workspace, deadline: float | None) -> None:
        self.ctx = ctx
        self.run, self.workspace, self.deadline = run, workspace, deadline
        self.device = plan.device.tools
        self.release, self.jobs = plan.target.release, compiling.job_count(plan, run, ctx.cache)
        self.proved = run.batch and not run.unproved_batches
        self.stored = layout.Layout()
        if self.proved and (path := layout.find(ctx, self.release)):
            self.stored = layout.load(path)
        self.offered = files.digest(self.stored.proofs, self.stored.excluded)
        self.compiled: Counter[str] = Counter()
        """The statistics of the objects that generators needed."""
        self.in_use: list[Proof] = []
        with suppress(OSError, msgspec.DecodeError):
            digests = msgspec.json.decode((workspace.root / _IN_USE).read_bytes(), type=set[str])
            self.in_use = [proof for proof in self.stored.proofs if files.digest(proof) in digests]
        self.drop_refused()

    def _allowed(self, candidates: Iterable[Proof]) -> list[Proof]:
        barred = self.stored.excluded | refusals.load(self.workspace.root)
        return [proof for proof in candidates if not proofs.is_barred(proof, barred)]

    def _use(self, chosen: list[Proof]) -> bool:
        changed, self.in_use = chosen != self.in_use, chosen
        made = script.of_proofs(self.workspace.root, chosen)
        self.script, self.digest, self.summary = made.script, made.digest, made.summary
        files.write_if_changed(self.workspace.root / _IN_USE, msgspec.json.encode(list(map(files.digest, chosen))))
        return changed

    def drop_refused(self) -> None:
        """Write the script without the sources that the compiler has refused in a unit."""
        if self.proved:
            self._use(self._allowed(self.in_use))
            return
        with self.workspace.timed("batches"):
            made = script.prepare(
                self.ctx, self.workspace.source, self.release, self.workspace.root, enabled=self.run.batch
            )
        self.script, self.digest, self.summary = made.script, made.digest, made.summary

    def propose(self) -> bool:
        """Analyse a configured tree for which nothing is stored, if unproved groups are asked for."""
        if self.proved or not self.run.batch:
            return False
        with self.workspace.timed("batches"):
            facts = script.facts_cache(self.ctx, self.release)
            found = automatic.analyse(self.ctx, self.workspace.source, self.release, self.workspace.build, facts)
        if found:
            self.drop_refused()
        return found

    def generate(self, ninja: Ninja, targets: Iterable[str]) -> bool:
        """Make the files that the targets' sources may include. If that fails, the compile will deal with it."""
        workspace, log = self.workspace, self.workspace.logs / "generate.log"
        goals = [f"cmake_object_order_depends_target_{target}" for target in sorted(targets)]
        console.step(f"Generating sources and headers; the log is {log}")
        log.unlink(missing_ok=True)
        ninja = replace(
            ninja, env=compiling.with_launchers(self.ctx, self.device, self.ctx.cache, workspace, ninja.env)
        )
        with workspace.timed("compile"):
            outcome = ninja.run([f"-j{self.jobs}", *goals], log, self.deadline, lambda _: None, workspace.note_memory)
        self.compiled += compiler_cache.statistics(workspace) + Counter(objects=len(outcome.compiled))
        if outcome.status and self.run.stop_after:
            compiling.stop_if_cut_short(outcome, self.run)
            raise failures.explain("the generators", outcome.failure, log)
        twins.set_apart(twins.side_by_side(workspace.build))
        return not outcome.status

    def _holding(self, ninja: Ninja, links: dict[str, survey.Link], candidates: list[Proof]) -> list[Proof]:
        compiler = Compiler(self.ctx, self.workspace.root, ninja.env)
        with self.workspace.timed("batches"):
            held = proofs.holding(proofs.place(candidates, links, compiler), links, compiler, self.jobs)
        return [one.proof for one in held if len(one.sources) > 1]

    def choose(self, ninja: Ninja, needless: Collection[str]) -> bool:
        """Use the stored proofs that hold. They rest on generated headers too, so those are made first.

        `needless` are the targets that are not compiled.
        """
        candidates = [proof for proof in self._allowed(self.stored.proofs) if proof.target not in needless]
        links = survey.links(self.workspace.root) if candidates or self.run.stop_after else {}
        placed = proofs.place(candidates, links, Compiler(self.ctx, self.workspace.root, ninja.env))
        targets = {one.proof.target for one in placed if len(one.sources) > 1}
        if self.run.stop_after:
            targets = {target for target, link in links.items() if sum(bool(source.name) for source in link) > 1}
        if targets and not self.generate(ninja, targets):
            return False
        if self.proved and self._use(self._holding(ninja, links, candidates)):
            return True
        fitting = sum(len(one.sources) > 1 for one in placed)
        lost = f"; {fitting - len(self.in_use)} proofs are for other code" if fitting > len(self.in_use) else ""
        console.info(f"Batches: {self.summary}{lost}")
        return False

    def drop_overtaken(self, ninja: Ninja) -> bool:
        """A file may have been saved between the check of a proof and the compile of its unit."""
        if not self.in_use:
            return False
        targets = {proof.target for proof in self.in_use}
        candidates = [proof for proof in self._allowed(self.stored.proofs) if proof.target in targets]
        held = self._holding(ninja, survey.links(self.workspace.root), candidates)
        return self._use([proof for proof in self.in_use if proof in held])

    def counts(self) -> dict[str, int]:
        """As ``build.json`` has them."""
        number = len(units.members(self.workspace.build))
        return {"proved": number if self.proved else 0, "unproved": 0 if self.proved else number}
