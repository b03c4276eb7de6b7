"""What upstream's tests need around them: their own folder, away from the source, and their imports."""

import os
import shutil
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from torchkiln import source
from torchkiln.cache import folders, venvs
from torchkiln.core import console, files
from torchkiln.errors import UsageError
from torchkiln.model import releases
from torchkiln.model.context import Context
from torchkiln.model.targets import Target
from torchkiln.model.versions import series_of
from torchkiln.source import checkouts, series
from torchkiln.source.origin import VERSION_FILE
from torchkiln.source.patching import Overlay
from torchkiln.verify.installation import Installation

FOLDER = "test"
_HARNESS = ("hypothesis", "pytest")


def origin_for(
    ctx: Context, installed: Installation, target: Target, spec: str | None, ref: str | None
) -> source.Origin:
    """The source that the build used if that is known and still there, or else its release."""
    used = installed.built.source if installed.built else None
    if used and ref is None and spec in (None, used.kind):
        if used.kind == "mirror":
            spec = used.kind
        # A clone without submodules has an empty folder where the build had its source.
        elif used.location and (Path(used.location).is_file() or Path(used.location, VERSION_FILE).is_file()):
            spec = used.location
        elif used.commit and used.commit != releases.release(used.release).pins.commit:
            ref = used.commit
    if spec is None and checkouts.locate(ctx, installed.release, ref).is_release:
        spec = "auto"  # The mirror has the same tests.
    origin = source.obtain(ctx, spec, replace(target, release=installed.release, defaulted=()), ref, submodules=False)
    # Upstream often leaves X.Y.0 in the version file at the tag of X.Y.1.
    if origin.release not in (installed.release, f"{series_of(installed.release)}.0"):
        raise UsageError(
            f"the source is PyTorch {origin.release}, and {installed.name} is {installed.release}",
            "Give --source or --ref for the same release: another one's tests prove nothing.",
        )
    if used and used.commit and origin.commit and used.commit != origin.commit:
        console.warn(f"the build is of commit {used.commit}, and the tests are from {origin.commit}")
    if not (origin.path / FOLDER).is_dir():
        raise UsageError(f"{origin.path} has no {FOLDER} folder", "Give --source a whole checkout.")
    return origin


def copy_tests(ctx: Context, origin: source.Origin, target: Target | None, work: Path) -> Path:
    """Tests write beside themselves, and in the source tree they would import its unbuilt ``torch``."""
    folders.remove_tree(work / FOLDER)
    shutil.copytree(origin.path / FOLDER, work / FOLDER, symlinks=True)
    overlay = Overlay(ctx, origin.path)
    entries = series.load(ctx, origin.release).select(target, origin.kind) if target else []
    for patch in (entry.read() for entry in entries):
        if any((diff.new or diff.old or "").startswith(f"{FOLDER}/") for diff in patch.diffs):
            overlay.apply(patch)
    for name, content in overlay.changes.items():
        if content and name.startswith(f"{FOLDER}/"):
            files.write_if_changed(work / name, content.data)
        elif name.startswith(f"{FOLDER}/"):
            (work / name).unlink(missing_ok=True)
    return work / FOLDER


def _is_met(line: str, installed: Installation) -> bool:
    wanted = Requirement(line)
    found = {canonicalize_name(name): version for name, version in installed.identity.distributions.items()}
    version = found.get(canonicalize_name(wanted.name))
    # A user's NumPy and SciPy stay, whatever their versions: torch is to be tested with those.
    return version is not None and (wanted.name not in _HARNESS or wanted.specifier.contains(version))


def environment(
    ctx: Context, installed: Installation, requirements: Sequence[str], jobs: int, cores: int
) -> dict[str, str]:
    """A user's environment is never changed: what it lacks goes into a folder of ours."""
    env = dict(installed.env)
    if missing := [line for line in requirements if not _is_met(line, installed)]:
        held = [f"numpy=={v}" for name, v in installed.identity.distributions.items() if name == "numpy"]
        name = files.digest(str(installed.python), installed.identity.python, missing, held)[:12]
        extra = folders.made_once(
            ctx,
            ctx.cache_dir / "venvs" / f"extras-{name}",
            lambda folder: _install_beside(ctx, installed, folder, [*missing, *held]),
        )
        env["PYTHONPATH"] = os.pathsep.join(filter(None, [str(extra), env.get("PYTHONPATH")]))
        env["PATH"] = os.pathsep.join([env["PATH"], str(extra / "bin")])
    # Upstream's own CI profile. Its default draws new inputs each time, so a test could fail by chance.
    env.setdefault("PYTORCH_HYPOTHESIS_PROFILE", "pytorch_ci")
    env.setdefault("OMP_NUM_THREADS", str(max(1, cores // jobs)))
    return env


def _install_beside(ctx: Context, installed: Installation, folder: Path, requirements: Sequence[str]) -> None:
    console.step(f"Installing what the tests import, outside {installed.python}'s environment")
    venvs.install(ctx, installed.python, ["--target", folder, "--", *requirements])
    if "numpy" in installed.identity.distributions:  # It was named only so that the others would fit it.
        for copy in folder.glob("numpy*"):
            folders.remove_tree(copy)
