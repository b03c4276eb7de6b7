"""Where each way of installing CUDA keeps its parts."""

import pytest
from support.files import write

from torchkiln import api
from torchkiln.api import KilnError
from torchkiln.core import files
from torchkiln.devices.cuda import toolkits
from torchkiln.model import config


@pytest.mark.parametrize(
    ("library", "include"),
    [
        ("extras/CUPTI/lib64/libcupti.so", "extras/CUPTI/include"),
        ("targets/x86_64-linux/lib/libcupti.so", "targets/x86_64-linux/include"),
        ("lib64/libcupti.so", "include"),
        ("nvidia/cuda_cupti/lib/libcupti.so.12", "nvidia/cuda_cupti/include"),
    ],
)
def test_every_toolkit_layout(tmp_path, library, include):
    toolkit, platform = (
        toolkits.Toolkit(tmp_path, tmp_path / "bin/nvcc", "12.6"),
        config.load().platforms["linux-x86_64"],
    )
    with pytest.raises(KilnError, match="no CUPTI"):
        toolkits.find_cupti(toolkit, "shared", platform)
    write(tmp_path, {library: "", f"{include}/cupti.h": ""})
    assert toolkits.find_cupti(toolkit, "shared", platform) == toolkits.Cupti(tmp_path / library, tmp_path / include)


@pytest.mark.parametrize("folder", ["cccl", "targets/x64"])
def test_cub_is_found_where_cuda_13_and_conda_forge_for_windows_keep_it(tmp_path, folder):
    toolkit, windows = (
        toolkits.Toolkit(tmp_path, tmp_path / "bin/nvcc", "13.0"),
        api.load().config.platforms["windows-x86_64"],
    )
    assert toolkit.cub_apart(windows) is None
    files.write_if_changed(tmp_path / "include" / folder / "cub/cub.cuh", "")
    assert toolkit.cub_apart(windows) == tmp_path / "include" / folder
