import pytest

from benchmarks import parity

SAME = {
    "operators": {"aten::add"},
    "kernels": {"aten::add CPU"},
    "modules": {"torch._C"},
    "libtorch_cpu.so": {"at::add"},
}


@pytest.mark.parametrize("kind", SAME)
def test_a_name_that_one_wheel_lacks_fails_the_comparison(kind):
    other = SAME | {kind: set()}
    assert not parity.differences(SAME, SAME)
    assert parity.differences(SAME, other) == parity.differences(other, SAME) == [f"{kind}: {min(SAME[kind])}"]


def test_only_symbols_may_differ_and_only_the_listed_ones():
    assert not parity.differences(SAME | {"libtorch_cpu.so": {"at::add", "xnn_unused"}}, SAME)
    assert parity.differences(SAME | {"operators": {"aten::add", "qnnpack::run"}}, SAME) == ["operators: qnnpack::run"]
