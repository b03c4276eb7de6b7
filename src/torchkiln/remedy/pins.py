"""Keep installers from swapping installed wheels for others, by the means that each of them has.

One file of constraints names the wheels. pip finds it through the environment's own configuration. uv has none for an
environment, so it finds it through the activation script, and the wheels through the configuration of the project.
"""

import configparser
import io
import os
import shlex
from collections.abc import Mapping, MutableMapping
from pathlib import Path
from typing import Any

import msgspec
import tomlkit
from tomlkit.exceptions import TOMLKitError

from torchkiln.core import console, files, process
from torchkiln.core.shell import Shell
from torchkiln.errors import UsageError
from torchkiln.inspect.interpreter import Environment
from torchkiln.inspect.site_packages import name_in
from torchkiln.model import stored

SCHEMA = 1
_MARK = "# torchkiln"
_CONSTRAINTS = "constraint-dependencies"
# conda has no version below this, so it cannot put its own torch over a wheel.
_NO_CONDA_TORCH = "pytorch <0.0.0a0"


class _Record(msgspec.Struct, frozen=True, kw_only=True):
    schema: int = SCHEMA
    project: str | None = None
    """uv's file that was edited."""
    sources: dict[str, Any] = {}
    """The entries of its ``[tool.uv.sources]`` that were taken out."""
    pip: str | None = None
    """What pip's configuration in the environment had as constraints."""


def folder(environment: Environment) -> Path:
    """It holds the wheels too, as installers read them whenever they resolve."""
    return environment.prefix / "share" / "torchkiln"


def is_pinned(environment: Environment) -> bool:
    return _record_path(environment).is_file()


def _record_path(environment: Environment) -> Path:
    return folder(environment) / "pins.json"


def _constraints(environment: Environment) -> Path:
    return folder(environment) / "constraints.txt"


def _pip_file(environment: Environment) -> Path:
    return environment.prefix / ("pip.ini" if os.name == "nt" else "pip.conf")


def _activation(environment: Environment) -> Path:
    if environment.is_conda:
        return environment.prefix / "etc" / "conda" / "activate.d" / "torchkiln.sh"
    return environment.prefix / "bin" / "activate"


def _deactivation(environment: Environment) -> Path:
    return environment.prefix / "etc" / "conda" / "deactivate.d" / "torchkiln.sh"


def project_file(shell: Shell, environment: Environment) -> Path | None:
    """uv's configuration for the folder that holds a venv, unless that would bind other environments too."""
    holder = environment.prefix.parent
    if not environment.is_venv or holder in (shell.home.resolve(), holder.parent):
        return None
    if (holder / "uv.toml").is_file() or not (holder / "pyproject.toml").is_file():
        is_shared = environment.prefix.name != ".venv" and len(list(holder.glob("*/pyvenv.cfg"))) > 1
        return None if is_shared else holder / "uv.toml"
    return holder / "pyproject.toml"


def places(shell: Shell, environment: Environment) -> list[Path]:
    """All that `pin` and `unpin` may change, where the environment's packages are not."""
    own = [folder(environment), _pip_file(environment)]
    return [*own, *filter(None, [project_file(shell, environment)])]


def pin(shell: Shell, environment: Environment, wheels: Mapping[str, Path]) -> dict[Path, str]:
    """`wheels` are by the names of their packages. Return each file that was written, with whom it binds."""
    unpin(environment)
    constraints, project = _constraints(environment), project_file(shell, environment)
    lines = [f"{name} @ {wheel.as_uri()}" for name, wheel in sorted(wheels.items())]
    files.write_if_changed(constraints, "".join(f"{line}\n" for line in lines))
    written = {constraints: "names the wheels"}
    earlier = _set_for_pip(shell, environment, constraints.as_uri())
    written[_pip_file(environment)] = "binds pip"
    sources = {}
    if project:
        sources = _set_for_project(project, lines, {}, environment)
        written[project] = "binds uv pip and uv sync in that folder"
    if _set_for_shells(environment, constraints):
        written[_activation(environment)] = "binds uv wherever the environment is activated, from the next activation"
    if environment.is_conda and "torch" in wheels:
        pinned = environment.prefix / "conda-meta" / "pinned"
        files.write_if_changed(pinned, f"{_without_ours(pinned)}{_NO_CONDA_TORCH}\n")
        written[pinned] = "keeps conda's own pytorch out"
    record = _Record(project=str(project) if project else None, sources=sources, pip=earlier)
    files.write_if_changed(_record_path(environment), msgspec.json.encode(record))
    return written


def unpin(environment: Environment) -> list[Path]:
    """Take out what `pin` wrote, and nothing else. Return the files that changed."""
    if not is_pinned(environment):
        return []
    remedy = f"Take the lines that name {folder(environment)} out of pip's and uv's configuration, and delete it."
    record = stored.read(_record_path(environment), _Record, SCHEMA, "a record of pins", remedy)
    changed = [_pip_file(environment)]
    _write_for_pip(environment, record.pip)
    if record.project and Path(record.project).is_file():
        _set_for_project(Path(record.project), [], record.sources, environment)
        changed.append(Path(record.project))
    for path in (_activation(environment), _deactivation(environment), environment.prefix / "conda-meta" / "pinned"):
        if path.is_file() and (rest := _without_ours(path)) != files.read_text(path):
            _write_or_delete(path, rest)
            changed.append(path)
    _constraints(environment).unlink(missing_ok=True)
    _record_path(environment).unlink()
    return changed


def _without_ours(path: Path) -> str:
    lines = files.read_text(path).splitlines() if path.is_file() else []
    return "".join(f"{line}\n" for line in lines if not line.endswith(_MARK) and line != _NO_CONDA_TORCH)


def _write_or_delete(path: Path, text: str) -> None:
    if text.strip():
        files.write_if_changed(path.resolve(), text)
    else:
        path.unlink(missing_ok=True)


def _read_for_pip(environment: Environment) -> configparser.RawConfigParser:
    path, settings = _pip_file(environment), configparser.RawConfigParser()
    try:
        settings.read_string(files.read_text(path) if path.is_file() else "")
    except configparser.Error as problem:
        raise UsageError(f"{path} is not a configuration of pip: {problem}", "Correct the file.") from problem
    return settings


def _set_for_pip(shell: Shell, environment: Environment, address: str) -> str | None:
    """Return what the environment's file had. Its setting hides the user's and the system's, so those are added."""
    own = _read_for_pip(environment).get("install", "constraint", fallback=None)
    in_force = own
    if own is None and environment.python:
        command = [str(environment.python), "-m", "pip", "config", "get"]
        asked = (
            process.run(shell, [*command, f"{section}.constraint"], check=False) for section in ("install", "global")
        )
        in_force = next((answer.stdout.strip() for answer in asked if not answer.returncode), None)
    _write_for_pip(environment, " ".join(filter(None, [in_force, address])))
    if shell.env.get("PIP_CONSTRAINT"):
        console.warn(f"PIP_CONSTRAINT is set, and takes the place of the pin; add {address} to it")
    return own


def _write_for_pip(environment: Environment, value: str | None) -> None:
    settings, text = _read_for_pip(environment), io.StringIO()
    if value is not None:
        settings.read_dict({"install": {"constraint": value}})
    elif settings.has_section("install"):
        settings.remove_option("install", "constraint")
        if not settings.options("install"):
            settings.remove_section("install")
    settings.write(text)
    _write_or_delete(_pip_file(environment), text.getvalue())


def _set_for_project(
    path: Path, lines: list[str], sources: Mapping[str, Any], environment: Environment
) -> dict[str, Any]:
    """Put `lines` in place of our earlier ones, and `sources` back. Return the sources that had to give way."""
    try:
        document = tomlkit.parse(files.read_text(path) if path.is_file() else "")
    except TOMLKitError as problem:
        raise UsageError(f"{path} is not valid TOML: {problem}", "Correct the file at that place.") from problem
    table: MutableMapping[str, Any] = document
    if path.name == "pyproject.toml":
        table = document.setdefault("tool", tomlkit.table(is_super_table=True)).setdefault("uv", tomlkit.table())
    listed = table.setdefault(_CONSTRAINTS, tomlkit.array())
    for line in [line for line in listed if folder(environment).as_uri() in line]:
        listed.remove(line)
    listed.extend(lines)
    if not listed:
        del table[_CONSTRAINTS]
    names = set(map(name_in, lines))
    taken = {
        name: table["sources"].pop(name).unwrap() for name in list(table.get("sources", ())) if name_in(name) in names
    }
    for name, source in sources.items():
        table.setdefault("sources", tomlkit.table())[name] = _inline(source)
    if table is not document and not table:
        document.setdefault("tool", {}).pop("uv")
    _write_or_delete(path, tomlkit.dumps(document).rstrip("\n") + "\n")
    return taken


def _inline(source: Any) -> Any:
    if isinstance(source, list):
        listed = tomlkit.array()
        listed.extend(map(_inline, source))
        return listed
    table = tomlkit.inline_table()
    table.update(source)
    return table


def _set_for_shells(environment: Environment, constraints: Path) -> bool:
    """For sh, bash and zsh. The variable goes again when the environment is left."""
    script, value = _activation(environment), shlex.quote(constraints.as_uri())
    on = f'[ -n "${{UV_CONSTRAINT-}}" ] || export UV_CONSTRAINT={value}  {_MARK}\n'
    off = f'[ "${{UV_CONSTRAINT-}}" != {value} ] || unset UV_CONSTRAINT  {_MARK}\n'
    if environment.is_conda:
        files.write_if_changed(script, on)
        files.write_if_changed(_deactivation(environment), off)
        return True
    head, opening, rest = _without_ours(script).partition("deactivate () {\n")
    if opening:
        files.write_if_changed(script, f"{head}{opening}    {off}{rest}{on}")
    return bool(opening)
