"""The JSON schema of ``torchkiln.toml``, for editors. Run this module to print it."""

from typing import Any

import msgspec

from torchkiln.config import CacheSettings, CiSettings, Skip, Suite, Table, Target
from torchkiln.config._targets import COMPUTED
from torchkiln.core import console

# Where the file may say more, or less, than the finished target holds.
_AS_WRITTEN: dict[str, Any] = {"extends": str, "platform": str, "python": str | list[str], "arch": str | list[str]}


def schema() -> dict[str, Any]:
    kinds = {field.name: field.type for field in msgspec.structs.fields(Target) if field.name not in COMPUTED}
    target = _table("TargetTable", kinds | _AS_WRITTEN)
    sections = {
        "targets": dict[str, target],  # type: ignore[valid-type]
        "cache": CacheSettings,
        "ci": dict[str, CiSettings],
        "suites": dict[str, Suite],
        "skips": list[Skip],
    }
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **msgspec.json.schema(_table("File", sections))}


def _table(name: str, kinds: dict[str, Any]) -> type:
    """A model in which every key is optional."""
    fields = [(key, kind | msgspec.UnsetType, msgspec.UNSET) for key, kind in kinds.items()]
    return msgspec.defstruct(name, fields, bases=(Table,), kw_only=True)


if __name__ == "__main__":
    console.print_json(schema())
