"""A real tree that is configured and not compiled, for the benchmarks that run its commands themselves."""

import argparse
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from msgspec.structs import replace

from rehearsals import older, source, trees
from torchkiln import api
from torchkiln.build import backends, compiler_cache, compiling, prefixes, workspace
from torchkiln.build.ninja import Ninja
from torchkiln.cache import venvs
from torchkiln.cli import add_format, options
from torchkiln.core import console, process
from torchkiln.toolchain import environment
from torchkiln.unity import commands, compiler

_TREES = ("source", "older")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--tree", choices=_TREES, help="in place of --source, the tree of the rehearsal of this name")
    parser.add_argument("--unproved-batches", action="store_true", help="as for `torchkiln build`")
    options.add_target_options(parser)
    add_format(parser)


def plan(target: str, arguments: argparse.Namespace) -> tuple[api.Context, api.Plan]:
    if arguments.tree == "source":
        arguments.source, arguments.ref = "submodule", source.serve(trees.Tree("source.toml"))
    elif arguments.tree == "older":
        arguments.source = str(trees.Tree("older.toml").folder())
        arguments.set = [*older.OPTIONS, *arguments.set]
    ctx = api.load()  # Only now, as it keeps a copy of the environment.
    return ctx, api.plan(ctx, target, options.overrides(arguments))


class Build:
    def __init__(self, ctx: api.Context, opened: workspace.Workspace, jobs: int) -> None:
        self.ctx, self.workspace, self.jobs = ctx, opened, jobs
        self.env = environment.inherited(ctx.env)
        self.env |= backends.header_env(ctx, venvs.find_python(ctx, venvs.RUNNING_VERSION))
        self.env |= compiler_cache.environment(ctx, opened)
        self._ninja = Ninja.of(ctx, opened.build, self.env)
        self.weights = compiling.objects(ctx, self._ninja)
        self.commands = {one.object: one for one in commands.load(opened.build) if one.object in self.weights}

    def launcher(self) -> list[Path]:
        """The words that a build puts before the compiler."""
        return list(filter(None, [prefixes.for_gcc(self.ctx, self.workspace, self.env)]))

    def generate(self, needed: Iterable[commands.Command]) -> None:
        console.step("Generating the sources and headers that these objects need")
        goals = {f"cmake_object_order_depends_target_{command.target}" for command in needed}
        process.run(
            self.ctx, [self._ninja.program, f"-j{self.jobs}", *sorted(goals)], cwd=self.workspace.build, env=self.env
        )


def _run(ctx: api.Context, planned: api.Plan, run: api.Run) -> Path:
    with tempfile.TemporaryDirectory() as out:
        return api.build(ctx, planned, replace(run, out=Path(out))).build_dir


def cost_of_proofs(ctx: api.Context, planned: api.Plan, arguments: argparse.Namespace) -> float:
    """CPU seconds of a run that finds the tree generated and without groups, checks the proofs and configures again.

    That includes what every run does first, so it is a little more than a user pays.
    """
    run = api.Run(build_dir=arguments.build_dir, stop_after="generate", unproved_batches=arguments.unproved_batches)
    root = _run(ctx, planned, replace(run, batch=False))
    remembered = root / compiler.FOLDER
    with tempfile.TemporaryDirectory(dir=root) as aside:
        remembered.mkdir(exist_ok=True)
        remembered.rename(Path(aside, "kept"))
        try:
            before = sum(os.times()[:4])
            _run(ctx, planned, run)
            return sum(os.times()[:4]) - before
        finally:
            remembered.mkdir(exist_ok=True)
            for path in Path(aside, "kept").iterdir():
                shutil.move(path, remembered / path.name)


@contextmanager
def build(ctx: api.Context, planned: api.Plan, arguments: argparse.Namespace) -> Iterator[Build]:
    unproved = arguments.unproved_batches
    run = api.Run(
        build_dir=arguments.build_dir, stop_after="configure" if unproved else "generate", unproved_batches=unproved
    )
    with opened(ctx, planned, run) as made:
        yield made


@contextmanager
def opened(ctx: api.Context, planned: api.Plan, run: api.Run) -> Iterator[Build]:
    with workspace.opened(ctx, _run(ctx, planned, run)) as folder:
        yield Build(ctx, folder, compiling.job_count(planned, run, ctx.cache))
