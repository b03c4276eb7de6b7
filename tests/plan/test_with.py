import pytest


@pytest.mark.parametrize(
    ("target", "words", "expected"),
    [
        ("linux-cpu", ["--with=mamba-ssm"], "made of CUDA kernels"),
        ("linux-cuda", ["--with=flash-attn", "--arch=t4"], "capability 8.0 or later"),
        ("linux-cuda", ["--with=xformers,xformers==0.0.35"], "names xformers twice"),
        ("linux-cuda", ["--with=torchvision:TORCHVISION_USE_PNG"], "Write torchvision:VARIABLE=VALUE"),
    ],
)
def test_with_is_refused_before_torch_is_compiled(kiln, target, words, expected):
    assert expected in kiln("build", target, *words, "--dry-run", status=2).err
