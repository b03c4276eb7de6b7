import sys

import pytest

from torchkiln import api, config
from torchkiln.catalog.manylinux import numbers
from torchkiln.fetch import _wheels
from torchkiln.verify import probes


@pytest.mark.network
@pytest.mark.parametrize("end", [min, max])
def test_what_probes_and_suites_install_has_wheels_for_the_oldest_and_the_newest_python(end):
    version = end((one for release in api.releases(api.load()) for one in release.python), key=numbers)
    wanted = (*probes.REQUIREMENTS, *config.load().suites["smoke"].requirements)
    chosen = _wheels.solve(_wheels.Wanted(sys.executable, wanted, (f"--python-version={version}",)))
    assert {"numpy", "scipy", "pytest", "cmake"} < {package.name for package in chosen}
