import json
import shutil

import pytest
from support import artifacts

from torchkiln import cli


@pytest.fixture(scope="session")
def clean(tmp_path_factory):
    return artifacts.linux(tmp_path_factory.mktemp("clean"))


@pytest.fixture
def tree(clean, tmp_path):
    """A Linux PyTorch in which the audit finds nothing."""
    return shutil.copytree(clean, tmp_path / "tree")


@pytest.fixture
def audit(capsys, monkeypatch, tmp_path):
    """The JSON for the first artifact, with `checks` added: the set of (check, severity)."""
    monkeypatch.chdir(tmp_path)

    def run(*words):
        status = cli.main(["audit", "--format=json", *map(str, words)])
        results = json.loads(capsys.readouterr().out)["artifacts"]
        assert bool(status) == any(not result["passed"] for result in results)
        first = results[0]
        return first | {"checks": {(f["check"], f["severity"]) for f in first["findings"]}, "status": status}

    return run
