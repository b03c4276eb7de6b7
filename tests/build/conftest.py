import pytest
from support import miniature


@pytest.fixture
def cpu(tmp_path_factory):
    return miniature.built(tmp_path_factory, "linux-cpu")


@pytest.fixture
def cold(tmp_path):
    """The environment of a machine whose compiler cache is empty."""
    return {"TORCHKILN_COMPILER_CACHE": str(tmp_path / "ccache")}
