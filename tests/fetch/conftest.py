import os

import pytest
from support import indexes


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCHKILN_CACHE", str(tmp_path / "cache"))
    monkeypatch.delenv("TORCHKILN_BUILDS", raising=False)
    return tmp_path / "cache"


@pytest.fixture
def site(cache, tmp_path, monkeypatch):
    """A server that is the Debian mirror, the conda channel and the package index of an empty cache."""
    for name in [name for name in os.environ if name.startswith(("UV_", "PIP_", "TORCHKILN_DEBIAN"))]:
        monkeypatch.delenv(name)
    with indexes.site() as served:
        monkeypatch.setenv("TORCHKILN_DEBIAN_MIRROR", f"{served.address}/debian")
        monkeypatch.setenv("TORCHKILN_CONDA_CHANNEL", f"{served.address}/channel")
        monkeypatch.setenv("TORCHKILN_PYPI_INDEX", f"{served.address}/simple")
        monkeypatch.setenv("UV_DEFAULT_INDEX", f"{served.address}/simple")
        monkeypatch.setenv("UV_CACHE_DIR", str(tmp_path / "uv"))
        monkeypatch.setenv("UV_NO_CONFIG", "1")
        yield served
