"""What the pinned compiler links runs on every manylinux_2_28 system."""

import zipfile

import pytest
from support import miniature, tools, venvs
from support.running import run_program

pytestmark = pytest.mark.linux


def test_the_wheel_imports_with_glibc_2_28_and_the_runtime_of_gcc_7(tmp_path_factory, tmp_path):
    (wheel,) = miniature.built(tmp_path_factory).wheels("linux-cpu")
    assert wheel.name.endswith("-manylinux_2_28_x86_64.whl")
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(tmp_path)
    python = tools.from_conda("python", [f"python={venvs.VERSION}"]) / "bin/python"
    code = (
        "import os, torch; print(os.confstr('CS_GNU_LIBC_VERSION'), torch.call('digits', 1234));"
        "print(*{line.split('/')[-1] for line in open('/proc/self/maps') if 'libstdc++' in line})"
    )
    said = run_program([*tools.old_system(), python, "-c", code], cwd=tmp_path).stdout
    assert said.split() == ["glibc", "2.28", "4.0", "libstdc++.so.6.0.24"]
