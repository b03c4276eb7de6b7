"""Build for macOS or Windows on Linux, with that system's own plan and stand-ins for what only it has."""

import argparse
import os
import shlex
import shutil
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path

import msgspec
from msgspec.structs import replace

from rehearsals import trees
from torchkiln import api
from torchkiln.cache import conda, folders
from torchkiln.commands.context import in_context
from torchkiln.core import console, files
from torchkiln.inputs import obtain
from torchkiln.model import config
from torchkiln.model.toolchains import Component
from torchkiln.plan.cmake_options import parse_assignments

STAND_INS = trees.HERE / "stand_ins"
MINIATURE = trees.HERE.parent / "tests" / "miniature"
# Wine 8 cannot run a later one.
PYTHON = "3.11"
PYTHON_HEADERS = ("Python_INCLUDE_DIR", "PYTHON_INCLUDE_DIR")
LLVM = "19"
HOST = "linux-x86_64"
_NO_SOURCE = ("USE_FBGEMM", "USE_ITT", "USE_NNPACK", "USE_TENSORPIPE")


class System(msgspec.Struct, frozen=True, kw_only=True):
    """What makes this machine pass for another."""

    target: str
    project: dict[str, str] = {}
    """The files of the working folder, such as ``torchkiln.toml``."""
    env: dict[str, str]
    """What torchkiln finds in its environment. PATH goes before this machine's."""
    cmake: Component
    """What CMake and the build back end would have found out by themselves."""
    libuv: Path
    pins: dict[str, tuple[str, ...]] = {}
    """Other packages for a component, where its own are not served everywhere."""
    replaced: dict[str, Path] = {}
    """Files of the miniature that cannot be compiled here."""
    stand_ins: dict[str, str]


def parse(name: str, description: str | None, argv: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog=f"nox -s rehearse -- {name}", description=description, allow_abbrev=False)
    parser.add_argument(
        "--real", action="store_true", help="configure PyTorch 2.6.0, in place of building the miniature"
    )
    parser.add_argument("--set", action="append", default=[], metavar="NAME=VALUE", help="a CMake option; may repeat")
    parser.add_argument("--no-batch", dest="batch", action="store_false", help="do not look for unity groups")
    parser.add_argument("--build-dir", type=Path, metavar="DIR")
    parser.add_argument("--out", type=Path, metavar="DIR")
    own = parser.parse_args(argv)
    folder = f"rehearsal-{name}{'-real' * own.real}"
    own.build_dir = (own.build_dir or api.load().builds_dir / folder).absolute()
    own.out = (own.out or Path("dist", folder)).absolute()
    host = config.load(trees.HERE).host()
    if host is None or host.name != HOST:
        raise api.UsageError(f"this rehearsal runs on {HOST}", "On the system itself, run: nox -s miniature")
    return own


def llvm() -> Path:
    return conda.ensure(api.load(), "llvm", [f"clang-{LLVM}", f"lld={LLVM}", f"llvm-tools={LLVM}"]).path


def made_once(name: str, module: str, inputs: object, fill: Callable[[Path], None]) -> Path:
    """A folder of stand-ins, which is made again when their code or `inputs` change."""
    ctx = api.load()
    code = [files.sha256(path) for path in (Path(module), Path(__file__), *sorted(STAND_INS.glob("*.[ch]")))]
    return folders.made_once(ctx, ctx.cache_dir / "rehearsals" / f"{name}-{files.digest(code, inputs)[:8]}", fill)


def write_scripts(folder: Path, scripts: Mapping[str, str]) -> None:
    """In each, ``$here`` is the folder above its own."""
    for name, text in scripts.items():
        files.write_if_changed(folder / name, f"#!/bin/sh\nhere=${{0%/*/*}}\n{text}\n")
        (folder / name).chmod(0o755)


def calling(program: Path, *words: str) -> str:
    """The script that passes its arguments on. `words` are the shell's."""
    return " ".join(["exec", shlex.quote(str(program)), *words, '"$@"'])


def build(system: System, own: argparse.Namespace) -> Path | None:
    """The miniature's wheel, once it has passed a strict audit. The real tree is only configured."""
    console.info(console.table(("not on this machine", "stand-in"), list(system.stand_ins.items())))
    with tempfile.TemporaryDirectory() as scratch:
        project = Path(scratch)
        for name, text in system.project.items():
            files.write_if_changed(project / name, text)
        path = os.pathsep.join([system.env["PATH"], os.environ["PATH"]])
        ctx = api.load(project, {**os.environ, **system.env, "PATH": path})
        source = _real_tree() if own.real else _miniature(system, project / "miniature")
        left_out = dict.fromkeys(_NO_SOURCE if own.real else (), "OFF")
        options = {"CMAKE_PREFIX_PATH": str(system.libuv), **left_out, **parse_assignments(own.set)}
        plan = api.plan(ctx, system.target, api.Overrides(source=str(source), python=PYTHON, options=options))
        plan = _for_this_machine(in_context(obtain.settle)(ctx, plan), system)
        run = api.Run(
            out=own.out, build_dir=own.build_dir, batch=own.batch, stop_after="configure" if own.real else None
        )
        wheels = api.build(ctx, plan, run).wheels
        return wheels[0] if wheels else None


def _miniature(system: System, folder: Path) -> Path:
    shutil.copytree(MINIATURE, folder, ignore=shutil.ignore_patterns("__pycache__"))
    for name, stand_in in system.replaced.items():
        shutil.copyfile(stand_in, folder / name)
    return folder


def _real_tree() -> Path:
    tree = trees.Tree("source.toml")
    tree.show_stand_ins()
    return tree.folder()


def _for_this_machine(plan: api.Plan, system: System) -> api.Plan:
    """The plan keeps every option and setting. Its libraries are the other system's, and its tools are this one's."""
    spec, platform = plan.toolchain, plan.target.platform
    components = [replace(one, linked=False) if one.name == "libuv" else one for one in spec.components]
    linked = {one.name for one in components if one.linked}
    packages = {
        name: replace(one, specs=system.pins.get(name, one.specs), subdir=platform.conda_subdir)
        if name in linked
        else one
        for name, one in spec.packages.items()
        if name != "libuv"
    }
    words = spec.words | {"libuv": str(system.libuv)}
    return replace(
        plan,
        target=replace(plan.target, platform=replace(platform, cross_from=(HOST,))),
        toolchain=replace(spec, components=(*components, system.cmake), packages=packages, words=words),
    )
