"""``build.json`` and other JSON, as any program reads them."""

import json
from pathlib import Path

import msgspec

FILE_NAME = "build.json"


class Fields(dict):
    """A JSON object whose keys also read as attributes."""

    def __getattr__(self, name):
        if name not in self:
            raise AttributeError(name)
        return self[name]


def parse(text):
    return json.loads(text, object_hook=Fields)


def read(folder):
    return parse((folder / FILE_NAME).read_bytes())


def write(folder, record):
    (folder / FILE_NAME).write_text(json.dumps(record))


def holds(old, new):
    """Whether `new` has all that `old` has. It may have more keys."""
    if isinstance(old, dict):
        return all(key in new and holds(value, new[key]) for key, value in old.items())
    if isinstance(old, list):
        return len(old) == len(new) and all(map(holds, old, new))
    return old == new


def plain(value):
    return json.loads(msgspec.json.encode(value))


def cache_entries(kiln, *words):
    """What ``cache list`` or ``cache clean`` names, under keys such as ``sources/tar``."""
    found = json.loads(kiln("cache", *words, "--format", "json").out)["entries"]
    return {f"{entry['part']}/{Path(entry['path']).name.partition('-')[0]}": entry for entry in found}
