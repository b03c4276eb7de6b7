"""Put built wheels into an environment, and keep installers from swapping them for others."""

import json
import shutil
from collections.abc import Sequence
from pathlib import Path

import msgspec
from packaging import tags
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from torchkiln.commands import environments
from torchkiln.commands.context import in_context
from torchkiln.core import console, files, process
from torchkiln.core.shell import Shell
from torchkiln.errors import KilnError, UsageError
from torchkiln.inspect import artifact, claims, site_packages
from torchkiln.inspect.interpreter import Environment
from torchkiln.model import record
from torchkiln.model.context import Context
from torchkiln.remedy import applying, installers, pins
from torchkiln.wheel import archive

# The environment need not have the package `packaging`, so it borrows ours.
_LIST_TAGS = (
    "import json, sys; sys.path.append(sys.argv[1]); from packaging import tags; "
    "print(json.dumps([str(tag) for tag in tags.sys_tags()]))"
)


class InstallResult(msgspec.Struct, frozen=True, kw_only=True):
    environment: Path
    wheels: tuple[Path, ...] = ()
    written: dict[str, str] = {}
    """Each file that pins them, with whom it binds. After `unpin`, each file that was changed back."""


@in_context
def install(ctx: Context, wheels: Sequence[Path] = (), *, into: Path) -> InstallResult:
    """Install the wheels that suit the Python of the environment `into`, and pin them for pip, uv and conda.

    A folder stands for the wheels in it, and the default is what was last built. If the environment then fails the
    audit or does not import, its earlier packages are put back.
    """
    folder = environments.folder_of(ctx, into)
    environment = environments.changeable(folder)
    installed = site_packages.installed(environments.own_site(ctx, environment))
    chosen = _choose(ctx, _given(ctx, wheels), environment, installed)
    if "torch" in chosen and any(environment.prefix.glob("conda-meta/pytorch-[0-9]*.json")):
        command = process.quote(installers.of_conda(ctx, environment).remove(["pytorch", "libtorch"]))
        raise UsageError(
            f"{folder} has conda's pytorch, whose files the wheel would overwrite", f"First run: {command}"
        )
    used_uv = "torch" in installed and installed["torch"].installer == "uv"
    pip = installers.of_environment(environment, lacks_pip="pip" not in installed, used_uv=used_uv)
    with environments.changing(ctx, environment):
        kept = _keep(chosen, environment, installed)
        written = pins.pin(ctx, environment, kept)
        paths = [str(kept[name]) for name in chosen]
        if replaced := [name for name in chosen if name in installed]:  # Another build may have the same version.
            applying.run(ctx, pip.remove(replaced))
        applying.run(ctx, pip.install(paths))
        _require_sound(ctx, folder, chosen)
        environments.require_working(ctx, environment, chosen, on_gpu=False)
    named = {str(path): what for path, what in written.items()}
    return InstallResult(environment=folder, wheels=tuple(chosen.values()), written=named)


@in_context
def unpin(ctx: Context, environment: Path) -> InstallResult:
    """Take out the pins that `install` wrote. The packages stay installed."""
    folder = environments.folder_of(ctx, environment)
    changed = pins.unpin(environments.changeable(folder))
    return InstallResult(environment=folder, written=dict.fromkeys(map(str, changed), "no longer pins"))


def _given(shell: Shell, named: Sequence[Path]) -> list[Path]:
    found = []
    for path in map(shell.path, named):
        inside = sorted(path.glob("*.whl")) if path.is_dir() else [path]
        if not inside or not all(wheel.is_file() and wheel.suffix.lower() == ".whl" for wheel in inside):
            raise UsageError(f"{path} is not a wheel, and holds none", "Give .whl files, or a folder of them.")
        found += inside
    return found or _last_built(shell)


def _last_built(shell: Shell) -> list[Path]:
    """The newest build with its extensions, or the extensions that were built since for some other torch."""
    loose = list(shell.path("dist/extensions").glob("*.whl"))
    records = shell.path("dist").glob(f"*/{record.FILE_NAME}")
    if loose and max(map(_changed, loose)) > max(map(_changed, records), default=0):
        return loose
    wheels = record.last_built(shell)
    built = record.beside(wheels[0]) if wheels else None
    return [*wheels, *(wheels[0].with_name(Path(one.file).name) for one in (built.extensions if built else ()))]


def _changed(path: Path) -> int:
    return path.stat().st_mtime_ns


def _choose(
    shell: Shell, wheels: Sequence[Path], environment: Environment, installed: dict[str, site_packages.Distribution]
) -> dict[str, Path]:
    """For each package, the newest wheel that suits the Python, and the torch that will be there."""
    assert environment.python
    listed = process.run(shell, [environment.python, "-I", "-c", _LIST_TAGS, Path(tags.__file__).parents[1]]).stdout
    supported = json.loads(listed.splitlines()[-1])
    fitting = [
        wheel for wheel in sorted(wheels, key=_changed) if set(map(str, archive.parse_name(wheel)[2])) & set(supported)
    ]
    if not fitting:
        raise UsageError(
            f"no wheel suits {environment.python}, which takes {supported[0]}: {', '.join(one.name for one in wheels)}",
            "Build for that Python with --python, or name another environment.",
        )
    torch = next((wheel for wheel in reversed(fitting) if _name(wheel) == "torch"), None)
    version = (
        str(archive.parse_name(torch)[1]) if torch else installed["torch"].version if "torch" in installed else None
    )
    chosen = {}
    for wheel in fitting:
        if version is None or _name(wheel) == "torch" or _admits(wheel, version):
            chosen[_name(wheel)] = wheel
        else:
            console.warn(f"{wheel.name} is left out, as it is for another torch than {version}")
    if not chosen:
        raise UsageError(f"no wheel is for torch {version}", f"Build them with --torch {environment.prefix}.")
    return chosen


def _name(wheel: Path) -> str:
    return canonicalize_name(archive.parse_name(wheel)[0])


def _admits(wheel: Path, version: str) -> bool:
    with archive.opened(wheel) as opened:
        names = [name for name in opened.namelist() if name.endswith(".dist-info/METADATA")]
        held = artifact.Artifact(wheel, texts={name: opened.read(name).decode(errors="replace") for name in names})
    wanted = (one.versions for one in claims.read(held).dependencies if one.name == "torch")
    return all(SpecifierSet(versions).contains(version, prereleases=True) for versions in wanted)


def _keep(
    chosen: dict[str, Path], environment: Environment, installed: dict[str, site_packages.Distribution]
) -> dict[str, Path]:
    """Copy the wheels into the environment. Return them with those of earlier calls that are still installed."""
    store, kept = pins.folder(environment), {}
    for wheel in sorted(store.glob("*.whl")):
        name, version = _name(wheel), str(archive.parse_name(wheel)[1])
        if name not in chosen and name in installed and installed[name].version == version:
            kept[name] = wheel
        elif not any(wheel.samefile(one) for one in chosen.values()):
            wheel.unlink()
    for name, wheel in chosen.items():
        kept[name] = store / wheel.name
        with files.replacing(kept[name]) as scratch:
            shutil.copyfile(wheel, scratch)
    return kept


def _require_sound(shell: Shell, folder: Path, chosen: dict[str, Path]) -> None:
    console.step(f"Auditing {folder}")
    for finding in environments.judged(shell, folder, ()).findings:
        if finding.severity != "error":
            continue
        if (finding.extension or "torch") in chosen:
            raise KilnError(f"the environment fails the audit: {finding.message}", finding.remedy)
        console.warn(f"{finding.message}; `torchkiln fix {folder}` says what to do")
