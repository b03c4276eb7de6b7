"""A local git remote in the shape of upstream's: a superproject with real and nested submodules."""

import os
import shutil
from pathlib import Path

from rehearsals import trees
from torchkiln import api
from torchkiln.cache import folders
from torchkiln.core import console, process
from torchkiln.core.shell import Shell

SUPERPROJECT = "pytorch"
# A fixed author and date give the remote the same commits on every machine.
_AUTHOR = {"NAME": "torchkiln", "EMAIL": "rehearsal@example.invalid", "DATE": "2025-01-01T00:00:00Z"}
# git refuses submodules from local folders unless it is told otherwise.
ALLOW_LOCAL_SUBMODULES = {
    "GIT_CONFIG_COUNT": "1",
    "GIT_CONFIG_KEY_0": "protocol.file.allow",
    "GIT_CONFIG_VALUE_0": "always",
}


def git(folder: Path, *arguments: str) -> str:
    env = {f"GIT_{role}_{key}": value for role in ("AUTHOR", "COMMITTER") for key, value in _AUTHOR.items()}
    env |= {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1", "PATH": os.environ["PATH"]}
    return process.run(
        Shell.here(), ["git", "-c", "core.compression=1", *arguments], cwd=folder, env=env
    ).stdout.strip()


def ensure(tree: trees.Tree) -> Path:
    """The superproject's bare repository. It is assembled once, and kept in the cache."""
    ctx = api.load()
    taken = (place.split("/") for piece in tree.recipe.pieces for place in piece.take.values() if place)
    submodules = sorted({"/".join(parts[:2]) for parts in taken} | set(tree.additions.nested))

    def fill(folder: Path) -> None:
        tree.assemble(folder / "tree")
        console.step(f"Making {len(submodules) + 1} git repositories")
        publish(folder / "tree", submodules, folder)
        shutil.rmtree(folder / "tree")

    return folders.made_once(ctx, ctx.cache_dir / "rehearsals" / f"remote-{tree.key}", fill) / SUPERPROJECT


def publish(tree: Path, submodules: list[str], folder: Path, name: str = SUPERPROJECT) -> str:
    """Commit `tree` to the bare repository `folder`/`name`, and each submodule to one beside it. Returns the commit.

    The submodules' folders are emptied on the way.
    """
    direct = [path for path in submodules if not any(path.startswith(f"{other}/") for other in submodules)]
    links, declarations = [], []
    for path in direct:
        inner = [other.removeprefix(f"{path}/") for other in submodules if other.startswith(f"{path}/")]
        own_name = f"{name}-{path.rpartition('/')[2]}"
        links += ["--cacheinfo", f"160000,{publish(tree / path, inner, folder, own_name)},{path}"]
        declarations.append(f'[submodule "{path}"]\n\tpath = {path}\n\turl = ../{own_name}\n')
        shutil.rmtree(tree / path)
    if declarations:
        (tree / ".gitmodules").write_text("".join(declarations))
    git(folder, "init", "--quiet", "--bare", "--initial-branch=main", name)
    there = (f"--git-dir={folder / name}", "--work-tree=.")
    # Large-file streaming writes one pack, where plain adding would write a file for each object.
    git(tree, *there, "-c", "core.bigFileThreshold=1", "add", "--force", "--all")
    if links:
        git(tree, *there, "update-index", "--add", *links)
    git(tree, *there, "commit", "--quiet", f"--message=Snapshot of {name}")
    return git(folder / name, "rev-parse", "HEAD")
