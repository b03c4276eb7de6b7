import shutil

import pytest
from support import miniature


@pytest.fixture(scope="module")
def wheels(tmp_path_factory):
    return {
        name: miniature.built(tmp_path_factory, f"linux-{name}").wheels(f"linux-{name}")[0] for name in ("cpu", "cuda")
    }


@pytest.fixture
def last_build(tmp_path_factory, tmp_path):
    """The miniature's CPU wheel, in the test's own ``dist``."""
    shutil.copytree(miniature.built(tmp_path_factory).path / "dist/linux-cpu", tmp_path / "dist/linux-cpu")
    return next(tmp_path.glob("dist/linux-cpu/torch-*.whl"))
