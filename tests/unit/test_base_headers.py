"""A base's headers beside a tree's, laid out as upstream lays them out."""

import json

from support.files import write

from torchkiln.build.base import headers
from torchkiln.devices import backends

GUARDED = "#if !defined(TORCH_STABLE_ONLY)\n{}#else\n#error\n#endif\n"


def test_each_kind_of_header_is_told_apart(tmp_path):
    upstreams = {"aten/src/ATen/Same.h": "same\n", "aten/src/ATen/Other.h": "new\n", "aten/src/ATen/Patched.h": "old\n"}
    upstreams |= {"third_party/pybind11/include/pybind11/cast.h": "2.14\n", "torch/nn.py": "new\n"}
    write(tmp_path / "origin", upstreams)
    write(tmp_path / "src", upstreams | {"aten/src/ATen/Patched.h": "patched\n", "aten/src/ATen/Config.h": "ours\n"})
    searched = "-Iaten/src -I../src/aten/src -isystem ../src/third_party/pybind11/include"
    command = {"directory": "", "file": "a.cpp", "command": f"c++ {searched} -o a.o -c a.cpp"}
    write(
        tmp_path / "build", {"aten/src/ATen/ops/add.h": "from here\n", "compile_commands.json": json.dumps([command])}
    )
    theirs = {"ATen/Same.h": "same\n", "ATen/Other.h": "old\n", "ATen/Patched.h": "old\n", "ATen/Config.h": "theirs\n"}
    theirs |= {"ATen/ops/add.h": "from there\n", "pybind11/cast.h": "2.13\n", "tensorpipe/core.h": "\n"}
    write(tmp_path / "base/torch/include", {name: GUARDED.format(text) for name, text in theirs.items()})
    write(tmp_path / "base", {"torch/nn.py": "old\n", "torch/version.py": "generated\n"})

    folders = (tmp_path / name for name in ("base", "origin", "src", "build"))
    assert headers.compare(*folders, ["../src/aten/src/ATen/Config.h.in"], tmp_path / "ours") == headers.Comparison(
        of_another_tree=["torch/nn.py", "ATen/Other.h"],
        third_party=["pybind11/cast.h"],
        only_in_base=["tensorpipe/core.h"],
        configured={"ATen/Config.h": tmp_path / "src/aten/src/ATen/Config.h"},
    )


def test_a_configuration_header_follows_the_base_but_for_the_device():
    theirs = '#define AT_NNPACK_ENABLED() 1\n/* #undef CAFFE2_USE_CUDNN */\n{"USE_CUDA", "OFF"},\n{"USE_ITT", "ON"},\n'
    ours = '#define AT_NNPACK_ENABLED() 0\n#define CAFFE2_USE_CUDNN\n{"USE_CUDA", "ON"},\n{"USE_ITT", ""},\n'
    merged = headers.merged(theirs, ours, backends.ALL["cuda"].own_words)
    assert (
        merged == '#define AT_NNPACK_ENABLED() 1\n#define CAFFE2_USE_CUDNN\n{"USE_CUDA", "ON"},\n{"USE_ITT", "ON"},\n'
    )
