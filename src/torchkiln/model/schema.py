"""The JSON schema of ``torchkiln.toml``, for editors. Run this module to print it."""

from typing import Any

import msgspec

from torchkiln.core import console, files
from torchkiln.core.tables import Table, read_toml
from torchkiln.model import targets
from torchkiln.model.sections import CacheSettings, CiSettings, Skip, Suite
from torchkiln.model.targets import SiteToolchain, Supplier, Target, Waiver
from torchkiln.model.toolchains import tables

_ONE_OR_MORE = str | list[str]


def schema() -> dict[str, Any]:
    # The file may say more, or less, than the finished target holds.
    site = _table("Toolchain", _kinds(SiteToolchain) | dict.fromkeys(("variables", "roots", "packages"), _ONE_OR_MORE))
    written = {"extends": str, "platform": str, "python": _ONE_OR_MORE, "arch": _ONE_OR_MORE}
    kinds = {name: kind for name, kind in _kinds(Target).items() if name not in targets.COMPUTED}
    target = _table("Target", kinds | written | {"toolchain": Supplier | site})
    sections = {
        "targets": dict[str, target],  # type: ignore[valid-type]
        "cache": CacheSettings,
        "ci": dict[str, CiSettings],
        "suites": dict[str, Suite],
        "skips": list[Skip],
    }
    made = msgspec.json.schema(_table("File", sections))
    keys = {name: table["properties"] for name, table in made["$defs"].items()}
    keys["Target"]["platform"] = {"enum": list(read_toml(files.DATA / "targets.toml")["platforms"])}
    keys["Target"]["blas"] = {"enum": sorted(tables().blas)}
    for name in keys.keys() - {Waiver.__name__}:
        keys[name] |= {key.replace("_", "-"): value for key, value in keys[name].items()}
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **made}


def _kinds(model: type[msgspec.Struct]) -> dict[str, Any]:
    return {field.name: field.type for field in msgspec.structs.fields(model)}


def _table(name: str, kinds: dict[str, Any]) -> type:
    """A model in which every key is optional."""
    fields = [(key, kind | msgspec.UnsetType, msgspec.UNSET) for key, kind in kinds.items()]
    return msgspec.defstruct(name, fields, bases=(Table,), kw_only=True)


if __name__ == "__main__":
    console.print_json(schema())
