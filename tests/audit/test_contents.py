"""What is lost, doubled, or needed at run time and declared nowhere."""

import json
import shutil

import pytest
from support import artifacts
from support.artifacts import core_code, relink, wheel
from support.files import write
from support.small_wheels import library

pytestmark = pytest.mark.linux
INCLUDE = "torch/include"
WARNING, ERROR = {("contents", "warning")}, {("contents", "error")}


def variants(*names):
    return "".join(f"int _ZN2at6native12DispatchStubIPFvvENS0_8add_stubEE{len(name)}{name}E;" for name in names)


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"torch/uses.py": "from torch.made import TABLE\n", "torch/made.py": ""}, set()),
        ({"torch/uses.py": "from torch.made import TABLE\n"}, WARNING),
        ({"torch/uses.py": "from .made import TABLE\n", "torch/__init__.py": "import torch.uses\n"}, ERROR),
        ({"torch/uses.py": '"""\nimport torch.example\n"""\ntry:\n    import torch.made\nfinally:\n    pass\n'}, set()),
        ({f"{INCLUDE}/ATen/Rare.h": "#include <c10/Gone.h>\n#include <vector>\n"}, WARNING),
        ({f"{INCLUDE}/ATen/Rare.h": "#ifdef MOBILE\n#include <c10/Gone.h>\n#endif\n"}, set()),
        ({f"{INCLUDE}/ATen/ATen.h": '#include "C++17.h"', f"{INCLUDE}/ATen/C++17.h": "#include <c10/Gone.h>"}, ERROR),
        ({"tools/shared/_utils_internal.py": ""}, WARNING),
        ({"torchgen/__init__.py": ""}, set()),
        ({"torch/__pycache__/version.cpython-312.pyc": ""}, WARNING),
        ({"torch/__pycache__/version.cpython-311.pyc": ""}, set()),
    ],
)
def test_modules_and_headers(tree, audit, files, expected):
    write(tree, files)
    assert audit(wheel(tree))["checks"] == expected


def test_a_library_twice_is_one_finding(tree, audit):
    shutil.copy(tree / "torch/lib/libc10.so", tree / "torch/lib/libc10.so.2")
    (finding,) = audit(wheel(tree))["findings"]
    assert sorted(finding["files"]) == ["torch/lib/libc10.so", "torch/lib/libc10.so.2"]


def test_diff_names_each_loss(tree, audit, kiln, tmp_path):
    files = {"torch/extra.py": "", f"{INCLUDE}/c10/Extra.h": ""}
    write(tree, files)
    relink(tree, "libtorch_cpu.so", code=core_code() + variants("DEFAULT", "AVX2") + "int _ZN2at4_ops3fft4callEv;")
    old = wheel(tree, fields=["Requires-Python: >=3.9"]).rename(tmp_path / "old.whl")
    for name in files:
        (tree / name).unlink()
    relink(tree, "libtorch_cpu.so", code=core_code(onednn=False) + variants("DEFAULT"))
    new = wheel(tree, fields=["Requires-Python: >=3.10"])
    changes = json.loads(kiln("diff", old, new, "--format=json").out)
    assert changes["build"]["Requires-Python"] == {"old": ">=3.9", "new": ">=3.10"}
    assert changes["lost"] == {
        "features": ["USE_MKLDNN"],
        "CPU variants": ["AVX2"],
        "operators and kernels": ["at::_ops::fft"],
        "modules": ["torch/extra.py"],
        "headers": [f"{INCLUDE}/c10/Extra.h"],
    }
    assert json.loads(kiln("diff", new, old, "--format=json").out)["lost"] == {}
    assert "no CPU kernels for AVX2" in audit(new)["findings"][0]["message"]


def test_numpy_1(tree, audit, tmp_path):
    relink(tree, "libtorch_python.so", code='char *module = "numpy.core._multiarray_umath";')
    assert audit(wheel(tree, requires=["numpy<2"]))["checks"] == set()
    assert audit(wheel(tree))["checks"] == {("runtime", "warning")}
    site = artifacts.install(tmp_path / "site", wheel(tree), artifacts.pack(tmp_path, {}, "numpy-2.2.0"))
    assert audit(site)["checks"] == {("runtime", "error")}


def test_a_library_that_is_opened_by_name(tree, audit):
    relink(tree, "libnvrtc.so.12", code='char *name = "libnvrtc-builtins.so.12.6";')
    assert audit(wheel(tree))["checks"] == {("runtime", "error")}
    hashed = relink(tree, "libnvrtc-builtins-4e5f6a7b.so.12.6")
    assert audit(wheel(tree))["findings"][0]["remedy"] == "Name the file libnvrtc-builtins.so.12.6."
    hashed.rename(hashed.with_name("libnvrtc-builtins.so.12.6"))
    assert audit(wheel(tree))["checks"] == set()


def test_a_conda_package_must_require_its_cxx_runtime(tree, audit, tmp_path):
    relink(tree, "libc10.so", library(tmp_path / "libstdc++.so.6"))
    assert audit(artifacts.conda_package(tree))["checks"] == {("runtime", "warning")}
    assert audit(artifacts.conda_package(tree, ["libstdcxx >=13"]))["checks"] == set()


def test_microsofts_runtimes(tmp_path, audit):
    tree, lock = artifacts.windows(tmp_path / "tree"), "__declspec({}) int _Mtx_lock(void)"
    runtime = artifacts.dll(tmp_path / "msvcp140.dll", code=lock.format("dllexport") + "{ return 0; }")
    uses = lock.format("dllimport") + "; __declspec(dllexport) int use(void) { return _Mtx_lock(); }"
    artifacts.dll(tree / "torch/lib/c10.dll", runtime, code=uses)
    assert audit(wheel(tree, "win_amd64"))["checks"] == {("runtime", "warning")}
    artifacts.dll(tree / "torch/lib/c10.dll", artifacts.dll(tmp_path / "msvcp140d.dll"))
    assert audit(wheel(tree, "win_amd64"))["checks"] == {("unresolved-library", "error")}
