"""Real torchvision and torchaudio, against the real torch 2.6.0 that TORCHKILN_TESTS_TORCH names."""

import os
import re
from pathlib import Path

import pytest
from support import venvs
from support.running import run_program

from torchkiln import api

USE = """
import io, numpy, torch, torchaudio, torchvision
from PIL import Image

pixels = numpy.zeros((16, 16, 3), "uint8") + numpy.array([200, 100, 50], "uint8")
for form, tolerance in (("PNG", 0), ("JPEG", 4), ("WEBP", 4)):
    Image.fromarray(pixels).save(saved := io.BytesIO(), form, quality=95)
    decoded = torchvision.io.decode_image(torch.frombuffer(bytearray(saved.getvalue()), dtype=torch.uint8))
    assert abs(decoded.permute(1, 2, 0).numpy().astype(int) - pixels).max() <= tolerance, form
boxes = torch.tensor([[0.0, 0, 10, 10], [1, 1, 11, 11], [20, 20, 30, 30]])
print(torchvision.ops.nms(boxes, torch.tensor([0.8, 0.9, 0.7]), 0.5).tolist())
assert torchaudio._extension._IS_TORCHAUDIO_EXT_AVAILABLE
impulse, a, b = torch.tensor([1.0, 0, 0]), torch.tensor([1.0, -0.5]), torch.tensor([1.0, 0])
print(torchaudio.functional.lfilter(impulse, a, b).tolist())
"""


@pytest.mark.slow
@pytest.mark.network
def test_the_stack_installs_decodes_images_and_runs_its_operators(tmp_path):
    ctx = api.load()
    if not (torch := os.environ.get("TORCHKILN_TESTS_TORCH")):
        pytest.skip("set TORCHKILN_TESTS_TORCH to the wheel of `torchkiln build linux-cpu`")
    made = [
        api.extension(ctx, name, Path(torch), source="mirror", out=tmp_path).wheel
        for name in ("torchvision", "torchaudio")
    ]
    minor = re.search(r"-cp3(\d+t?)-(many)?linux", torch)[1]
    python = venvs.create(tmp_path / "venv", torch, *made, python=f"3.{minor}")
    venvs.uv("pip", "check", "--python", python)
    assert run_program([python, "-I", "-c", USE]).stdout.splitlines() == ["[1, 2]", "[1.0, 0.5, 0.25]"]
