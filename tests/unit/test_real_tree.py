"""PyTorch 2.6.0 itself, from the mirror: its unity groups, its shards and its options."""

import os
import re

import pytest

from torchkiln import api, source, unity
from torchkiln.build import compiling, options
from torchkiln.build.ninja import Ninja
from torchkiln.core import shards
from torchkiln.core.shell import Shell
from torchkiln.model import config
from torchkiln.source import series
from torchkiln.unity import layout

pytestmark = pytest.mark.linux


def test_the_mirror_has_the_nvtx_header_that_the_profiler_includes():
    tree = source.obtain(api.load(), "mirror", config.load().target("linux-cuda"), None).path
    (header,) = re.findall(r"#include <(nvtx3/.+)>", (tree / "torch/csrc/profiler/stubs/cuda.cpp").read_text())
    assert (tree / "third_party/NVTX/c/include" / header).is_file()


@pytest.mark.slow
def test_it_configures_as_asked_and_knows_every_targets_options(kiln, tmp_path):
    shell = Shell.here()
    root = tmp_path / "work"
    build = ("build", "linux-cpu", "--source=mirror", "--build-dir", root)
    said = kiln(*build, "--stop-after=configure", "--unproved-batches").err
    assert "CMake obeyed every option" in said
    assert "on its own" not in said

    units = [
        {path.relative_to(root / "src").as_posix() for path in paths}
        for paths in unity.members(root / "build").values()
    ]
    assert sum(map(len, units)) > 1000
    # Both have a file-local `_module`. In one unit they compile, and torch._C._dynamo gets the wrong name.
    assert not any({"torch/csrc/dynamo/init.cpp", "torch/csrc/dynamo/guards.cpp"} <= unit for unit in units)
    # Ahead of the file that registers their classes, these kernels abort the import.
    assert not any("aten/src/ATen/native/quantized/cpu/qconv_prepack.cpp" in unit for unit in units)
    # In a batch its templates lose their constructors, which unoptimised code then lacks at import.
    assert not any("third_party/protobuf/src/google/protobuf/repeated_field.cc" in unit for unit in units)
    copies = list((root / "build/aten").rglob("*.DEFAULT.cpp"))
    assert copies
    assert not any(str(root) in copy.read_text() for copy in copies)

    ninja = Ninja.of(shell, root / "build", os.environ)
    slices = shards.split(compiling.objects(shell, ninja), 7)
    assert sorted(name for one in slices for name in one) == sorted(ninja.pending())

    known = options.scan(root / "src")
    for target in config.load().targets.values():
        patches = "".join(entry.path.read_text() for entry in series.load(shell, "2.6.0").select(target, "submodule"))
        made = api.plan(api.load(tmp_path), target.name, api.Overrides(release="2.6"))
        assert made.options.keys() - known.mentioned - set(re.findall(r"\w+", patches)) == set(), target.name


@pytest.mark.slow
def test_the_shipped_proofs_hold_for_the_tree_that_they_were_made_for(kiln, tmp_path):
    root = tmp_path / "work"
    kiln("build", "linux-cpu", "--source=mirror", "--stop-after=generate", "--build-dir", root)
    shipped = [proof for proof in layout.load(layout.find(Shell.here(), "2.6.0")).proofs if len(proof.members) > 1]
    assert len(unity.members(root / "build")) == len(shipped) > 0
