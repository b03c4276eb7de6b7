import sys

import pytest

from torchkiln import api
from torchkiln.cache import pypi
from torchkiln.model import config
from torchkiln.model.versions import version_of
from torchkiln.verify import probes


@pytest.mark.network
@pytest.mark.parametrize("end", [min, max])
def test_what_probes_and_suites_install_has_wheels_for_the_oldest_and_the_newest_python(end):
    ctx = api.load()
    version = end((one for release in api.releases(ctx) for one in release.python), key=version_of)
    wanted = (*probes.REQUIREMENTS, *config.load().suites["smoke"].requirements)
    chosen = pypi.solve(ctx, pypi.Wanted(sys.executable, wanted, (f"--python-version={version}",)))
    assert {"numpy", "scipy", "pytest", "cmake"} < {package.name for package in chosen}
