"""Build real PyTorch by the submodule route, from a local remote. Then audit the wheel, probe it and run `smoke`.

Other options go to `torchkiln build`. With `--stop-after configure`, it ends after the check of the build graph.
"""

import argparse
import os
from pathlib import Path

from rehearsals import remote
from torchkiln import api, cli
from torchkiln.build import _graph
from torchkiln.build.ninja import Ninja
from torchkiln.core import console, files, process
from torchkiln.source.git import REMOTE_VARIABLE

TARGET = "linux-cpu"


def _check_graph(build: Path, *, compiled: bool) -> None:
    """A build goes on with a graph that it cannot prove. The rehearsal does not."""
    ninja = Ninja.of(build, os.environ)
    faults = [f"{race.generated} does not wait for {race.needs}" for race in _graph.races(ninja)]
    if compiled:  # Only now does ninja know which generated headers each object includes.
        found = process.run([ninja.program, "-t", "missingdeps"], cwd=build, check=False)
        faults += found.stdout.splitlines()[:20] if found.returncode else []
    if faults:
        raise api.KilnError("\n".join(["the build graph lacks edges:", *faults]), "Add the dependencies in a patch.")
    console.step(f"Every generated file waits for its generator{', and every object for its headers' * compiled}")


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(prog="nox -s rehearse -- source", description=__doc__, allow_abbrev=False)
    parser.add_argument("--build-dir", type=Path, default=files.builds_dir() / "rehearsal-source", metavar="DIR")
    parser.add_argument("--out", type=Path, default=Path("dist", "rehearsal-source"), metavar="DIR")
    parser.add_argument("--stop-after", type=str.lower, choices=("source", "configure"))
    own, others = parser.parse_known_args(argv)

    repository = remote.ensure(api.load().config.target(TARGET))
    console.info(console.table(("no source is served for", "stand-in"), list(remote.additions().stand_ins.items())))
    os.environ.update(remote.ALLOW_LOCAL_SUBMODULES | {REMOTE_VARIABLE: repository.as_uri()})
    build = ["build", TARGET, "--source=submodule", f"--ref={remote.git(repository, 'rev-parse', 'HEAD')}", *others]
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
