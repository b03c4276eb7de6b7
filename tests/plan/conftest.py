import json
import shlex

import pytest


@pytest.fixture
def planned(kiln):
    """The dry run of a command line such as ``linux-cuda --release 2.9``, with its warnings under ``said``."""

    def run(words):
        printed = kiln("build", *shlex.split(words), "--dry-run", "--format=json")
        return json.loads(printed.out) | {"said": printed.err}

    return run


@pytest.fixture
def tree(tmp_path):
    """Write ./tree with a version and some files, as upstream spells them."""

    def write(version, files=None):
        for name, text in {"version.txt": f"{version}\n", **(files or {})}.items():
            (tmp_path / "tree" / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / "tree" / name).write_text(text)

    return write
