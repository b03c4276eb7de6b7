"""Build real PyTorch by the submodule route, from a local remote. Then audit the wheel, probe it and run `smoke`.

Other options go to `torchkiln build`. With `--stop-after configure`, it ends after the check of the build graph.
"""

import argparse
import contextlib
import os
import tempfile
from pathlib import Path

from rehearsals import remote, trees
from torchkiln import api, cli
from torchkiln.build import ordering
from torchkiln.build.ninja import Ninja
from torchkiln.core import console, files, process
from torchkiln.core.shell import Shell
from torchkiln.source.git import REMOTE_VARIABLE

_WITHOUT_SCIKIT_BUILD = """@builtin
-0001-build-with-scikit-build-core.patch
-0002-install-what-setup-py-packaged.patch
"""


def _check_graph(build: Path, *, compiled: bool) -> None:
    """A build goes on with a graph that it cannot prove. The rehearsal does not."""
    shell = Shell.here()
    ninja = Ninja.of(shell, build, os.environ)
    faults = [f"{race.generated} does not wait for {race.needs}" for race in ordering.races(shell, ninja)]
    if compiled:  # Only now does ninja know which generated headers each object includes.
        found = process.run(shell, [ninja.program, "-t", "missingdeps"], cwd=build, check=False)
        faults += found.stdout.splitlines()[:20] if found.returncode else []
    if faults:
        raise api.KilnError("\n".join(["the build graph lacks edges:", *faults]), "Add the dependencies in a patch.")
    console.step(f"Every generated file waits for its generator{', and every object for its headers' * compiled}")


def serve(tree: trees.Tree) -> str:
    """Point this process's builds at a local remote that holds `tree`. The result is the commit to build."""
    repository = remote.ensure(tree)
    os.environ.update(remote.ALLOW_LOCAL_SUBMODULES | {REMOTE_VARIABLE: repository.as_uri()})
    return remote.git(repository, "rev-parse", "HEAD")


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(prog="nox -s rehearse -- source", description=__doc__, allow_abbrev=False)
    parser.add_argument("--build-dir", type=Path, metavar="DIR")
    parser.add_argument("--out", type=Path, metavar="DIR")
    parser.add_argument("--stop-after", type=str.lower, choices=("source", "configure"))
    parser.add_argument("--setuptools", action="store_true", help="leave out the patches that bring scikit-build-core")
    own, others = parser.parse_known_args(argv)
    name = "rehearsal-setuptools" if own.setuptools else "rehearsal-source"
    own.build_dir = (own.build_dir or api.load().builds_dir / name).absolute()
    own.out = (own.out or Path("dist", name)).absolute()

    tree = trees.Tree("source.toml")
    commit = serve(tree)
    tree.show_stand_ins()
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch if own.setuptools else "."):
        files.write_if_changed(Path(scratch, "patches/2.6/series"), _WITHOUT_SCIKIT_BUILD)
        return _rehearse(own, [f"--ref={commit}", *others])


def _rehearse(own: argparse.Namespace, others: list[str]) -> int:
    build = ["build", trees.TARGET, "--source=submodule", *others]
    build += [f"--build-dir={own.build_dir}", f"--out={own.out}"]
    if status := cli.main([*build, *([f"--stop-after={own.stop_after}"] if own.stop_after else [])]):
        return status
    if own.stop_after == "source" or any(word.startswith(("--dry-run", "--shard")) for word in others):
        return 0
    _check_graph(own.build_dir / "build", compiled=not own.stop_after)
    if own.stop_after:
        return 0
    wheel = str(max(own.out.glob("*.whl")))
    tests = ["test", wheel, "--probe", "--suite=smoke", f"--out={own.out / 'test-smoke'}"]
    return cli.main(["audit", wheel, "--strict"]) or cli.main(tests)
