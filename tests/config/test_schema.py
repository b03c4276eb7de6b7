import json
import re
import tomllib
from pathlib import Path

import jsonschema
import pytest

from torchkiln import api
from torchkiln.api import UsageError

DOCS = Path(__file__).parents[2] / "docs"
PUBLISHED = json.loads((DOCS / "torchkiln.schema.json").read_bytes())
EVERY_SECTION = """
[targets.laptop]
platform = "macos-arm64"
backend = "mps"
release = "latest"
blas = "accelerate"
deployment-target = "15.0"
python = "3.13t"
toolchain = "system"

[targets.linux-cuda]
toolchain = { cuda = "/opt/cuda", variables = "LD_LIBRARY_PATH" }
flags = { USE_NCCL = false, MAX_THINGS = 4 }

[cache]
max-size = "35G"

[ci.laptop]
test_shards = 3

[suites.ours]
files = ["test_nn.py"]

[[skips]]
pattern = "test_nn.py::*"
reason = "It hangs here"
target = ["laptop"]
"""


def example(page):
    return re.search(r"```toml\n(.*?)```", (DOCS / page).read_text("utf-8"), re.DOTALL)[1]


@pytest.mark.parametrize(
    "text", ["", EVERY_SECTION, example("reference/configuration.md")], ids=["empty", "full", "manual"]
)
def test_a_good_file_suits_the_schema_and_loads(tmp_path, text):
    (tmp_path / "torchkiln.toml").write_text(text)
    jsonschema.validate(tomllib.loads(text), PUBLISHED)
    loaded = api.load(tmp_path).config
    for section in ("targets", "suites", "ci"):
        assert tomllib.loads(text).get(section, {}).keys() <= getattr(loaded, section).keys()


@pytest.mark.parametrize(
    "text",
    [
        "[target.mine]",
        '[targets.linux-cpu]\ncuptu = "off"',
        '[targets.linux-cpu]\ndefaulted = ["cuda"]',
        '[targets.linux-cpu]\nplatform = "linux-riscv"',
        '[targets.linux-cpu]\ntoolchain = { complier = "system" }',
        "[targets.linux-cuda]\ncuda = 12.6",
        '[[targets.linux-cpu.waivers]]\ncheck = "rpath"',
        "[ci.linux-cpu]\ntest_shards = 0",
        '[suites.ours]\nfile = ["test_nn.py"]',
    ],
)
def test_the_schema_and_the_loader_refuse_the_same_mistakes(tmp_path, text):
    (tmp_path / "torchkiln.toml").write_text(text)
    assert not jsonschema.Draft202012Validator(PUBLISHED).is_valid(tomllib.loads(text))
    with pytest.raises(UsageError):
        api.load(tmp_path)
