"""How CMake's answers are held against what was asked, for answers that the miniature cannot give."""

import pytest

from torchkiln.api import KilnError
from torchkiln.build import options


@pytest.mark.parametrize(("effective", "obeyed"), [("1", True), ("ON", True), ("4", False), ("OFF", False)])
def test_one_may_be_a_number(effective, obeyed):
    assert (not options.differences({"THREADS": "1"}, {"THREADS": effective}, "", {})) == obeyed


def test_so_does_a_tree_that_goes_back_to_its_submodule():
    difference = options.Difference("USE_SYSTEM_EIGEN_INSTALL", "ON", "OFF", "Did not find system Eigen.")
    with pytest.raises(KilnError) as refusal:
        options.enforce([difference])
    assert all(way in refusal.value.remedy for way in ("toolchain.packages", "toolchain.roots", "--toolchain system"))


@pytest.mark.parametrize(("reported", "effective"), [("veclib", "vecLib"), ("open", "open")])
def test_accelerate_is_known_by_the_name_that_upstream_reports(planned, reported, effective):
    given = {"BLAS": planned("osx-mps")["requested"]["BLAS"]}
    assert options.effective_values(given, given | {"BLAS_INFO": reported}) == {"BLAS": effective}
