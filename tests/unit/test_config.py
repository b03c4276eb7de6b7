"""The cost of reading a configuration, and the schema that is made from its types."""

import json
from pathlib import Path
from unittest import mock

import jsonschema

from torchkiln.core import console
from torchkiln.model import config, schema, targets


def test_each_target_of_a_long_chain_is_resolved_once(tmp_path, monkeypatch):
    rows = (f'[targets.t{number}]\nextends = "t{number + 1}"\n' for number in range(200))
    (tmp_path / "torchkiln.toml").write_text("".join(rows) + '[targets.t200]\nextends = "linux-cpu"\nblas = "mkl"\n')
    overlay = mock.Mock(wraps=targets._overlay)
    monkeypatch.setattr(targets, "_overlay", overlay)
    assert config.load(tmp_path).target("t0").blas == "mkl"
    assert overlay.call_count < 400


DOCS = Path(__file__).parents[2] / "docs"


PUBLISHED = json.loads((DOCS / "torchkiln.schema.json").read_bytes())


def test_the_published_schema_is_current():
    jsonschema.Draft202012Validator.check_schema(PUBLISHED)
    current = json.loads(console.to_json(schema.schema()))
    assert current == PUBLISHED, "run: python -m torchkiln.model.schema > docs/torchkiln.schema.json"
