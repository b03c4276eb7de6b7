import json

import pytest

from ci.__main__ import main


@pytest.fixture
def step(tmp_path, monkeypatch, capsys):
    """Run a workflow's step in this process, in the test's folder. Its errors and its outputs are returned."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("RUNNER_ENVIRONMENT", "self-hosted")
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(tmp_path / "summary"))

    def run(name, status=0, **settings):
        outputs = tmp_path / "outputs"
        outputs.write_text("")
        with monkeypatch.context() as patch:
            patch.setenv("GITHUB_OUTPUT", str(outputs))
            for key, value in settings.items():
                patch.setenv(f"KILN_{key.upper()}", value if isinstance(value, str) else json.dumps(value, indent=2))
            actual, said = main([name]), capsys.readouterr().err
        assert actual == status, said
        return said, dict(line.split("=", 1) for line in outputs.read_text().splitlines())

    return run
