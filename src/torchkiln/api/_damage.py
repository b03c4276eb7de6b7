"""What ``doctor`` says of damaged folders. Nothing is written here."""

from collections.abc import Iterator
from pathlib import Path

from torchkiln.api import _needs
from torchkiln.api._build import build_dir_of
from torchkiln.build import _guard, workspace
from torchkiln.core import files
from torchkiln.fetch import _manifest, conda
from torchkiln.plan import Plan, Run


def found(plan: Plan, run: Run) -> Iterator[tuple[str, str]]:
    """The fault and its remedy, for each damaged folder that the plan's build may use."""
    for folder, fault in _examined(plan, run):
        if fault:
            yield fault, f"The next build repairs {folder}; deleting that folder works too."


def _examined(plan: Plan, run: Run) -> Iterator[tuple[Path, str | None]]:
    for packages in _needs.conda_to_build(plan):
        yield conda.prefix_path(*packages), conda.damage(*packages)
    unpacked = "tar-*" if plan.source.kind == "path" else f"mirror-{plan.target.release}-*"
    yield from map(_sealed, filter(Path.is_dir, sorted(files.cache_dir().glob(f"sources/{unpacked}"))))
    root = build_dir_of(plan, run)
    # The end of the default name depends on a source that may not have been looked at yet.
    roots = [root] if run.build_dir else sorted(root.parent.glob(f"{root.name.rpartition('-')[0]}-*"))
    for build in map(workspace.Workspace, filter(Path.is_dir, roots)):
        yield _sealed(build.venv)
        yield build.root, _guard.damage(build)


def _sealed(folder: Path) -> tuple[Path, str | None]:
    fault = _manifest.fault(folder, None) if folder.is_dir() else None
    return folder, None if fault in (None, _manifest.UNRECORDED) else f"in {folder}, {fault}"
