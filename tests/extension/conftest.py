import pytest


@pytest.fixture(autouse=True)
def builds(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCHKILN_BUILDS", str(tmp_path / "builds"))
