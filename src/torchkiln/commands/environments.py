"""What `fix` and `install` share: finding an environment, and changing it only for the better."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from torchkiln.audit.engine import Result
from torchkiln.audit.findings import Card, Policy
from torchkiln.commands.probe import probe
from torchkiln.core.shell import Shell
from torchkiln.delivery import auditing
from torchkiln.errors import KilnError, UsageError
from torchkiln.inspect import interpreter, site_packages, trees
from torchkiln.inspect.interpreter import Environment
from torchkiln.model.context import Context
from torchkiln.remedy import pins, snapshot
from torchkiln.report import document, probes

_WHAT = "Give a venv, a conda environment, or the Python of one."
# Set while `fix --apply` runs its steps, for the `install` among them: the environment is kept already.
KEPT_VARIABLE = "TORCHKILN_ENVIRONMENT_IS_KEPT"


def folder_of(shell: Shell, given: Path | None) -> Path:
    """By default it is the active environment."""
    path = shell.path(given) if given else interpreter.active(shell)
    if path is None:
        raise UsageError("no environment is active", _WHAT)
    if not path.exists() and given and (program := shell.which(str(given))):
        path = Path(program)
    folder = interpreter.folder_of(path)
    if not folder.is_dir():
        raise UsageError(f"{path} is not an environment" if path.exists() else f"{path} does not exist", _WHAT)
    return folder


def changeable(folder: Path) -> Environment:
    environment = trees.environment(folder)
    if environment is None or environment.python is None:
        raise UsageError(f"{folder} has no Python to install packages for", _WHAT)
    if any(environment.prefix.glob("lib/python3*/EXTERNALLY-MANAGED")) and not environment.is_venv:
        raise UsageError(
            f"{environment.prefix} belongs to the system's package manager",
            "Make a venv, with --system-site-packages if it is to see the system's packages, and name that.",
        )
    return environment


def own_site(shell: Shell, environment: Environment) -> Path:
    """The folder into which its installers put packages."""
    inside = (place.folder for place in site_packages.import_path(shell, environment.prefix) if place.link is None)
    return next((folder for folder in inside if folder.is_relative_to(environment.prefix)), environment.prefix / "lib")


def judged(shell: Shell, folder: Path, cards: Sequence[Card]) -> Result:
    ((_, result),) = auditing.audit(shell, [folder], lambda _: Policy(gpus=tuple(cards)))
    if isinstance(result, KilnError):
        raise result
    return result


@contextmanager
def changing(shell: Shell, environment: Environment) -> Iterator[None]:
    """Unless the block completes, the environment is put back as it was."""
    if shell.env.get(KEPT_VARIABLE) == str(environment.prefix):
        yield
        return
    places = snapshot.places_of(environment, own_site(shell, environment))
    places += [path for path in pins.places(shell, environment) if not any(map(path.is_relative_to, places))]
    try:
        with snapshot.kept(environment, places):
            yield
    except KilnError as problem:
        problem.message += f"\n{environment.prefix} is as it was before."
        raise


def require_working(ctx: Context, environment: Environment, extensions: Collection[str] | None, on_gpu: bool) -> None:
    """Import torch and its extensions, and use the GPU. Of the extensions only those named count, or with None all."""
    result = probe(ctx, python=str(environment.python), only=["import"], require_device="cuda" if on_gpu else None)
    for verdict in result.reports[0].probes:
        extension = verdict.name.removeprefix("import").strip() if verdict.name.startswith("import ") else None
        if verdict.status == "failed" and (extension is None or extensions is None or extension in extensions):
            message = f"the probes fail:\n{document.as_text(probes.blocks(result.reports))}"
            raise KilnError(message, "Correct the cause, and run the same command.")
