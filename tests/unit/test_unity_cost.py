import json

import pytest
from support.files import write

from torchkiln.core.shell import Shell
from torchkiln.unity import automatic, cost
from torchkiln.unity.layout import Batch, Layout

KERNELS = "aten/src/ATen/native/cpu"
BIG, SMALL = f"{KERNELS}/BigKernel.cpp", f"{KERNELS}/SmallKernel.cpp"


@pytest.fixture
def configured(tmp_path, monkeypatch):
    """Makes a build folder that compiles the files given, as name -> text."""
    monkeypatch.chdir(tmp_path)
    write(tmp_path / "src", {"version.txt": "9.1.0", BIG: "int x;\n" * 10_000, SMALL: "int y;\n"})

    def make(compiled):
        build = tmp_path / "build"
        rows = [{"directory": str(build), "command": "c++", "file": name, "output": f"{name}.o"} for name in compiled]
        write(build, {**compiled, "compile_commands.json": json.dumps(rows)})
        return build

    return make


def test_a_kernels_copy_for_an_instruction_set_weighs_as_much_as_the_kernel(configured, tmp_path):
    weights = cost.weights(
        Shell.here(), configured({f"{name}.AVX2.cpp": f"#include <{name}>\n" for name in (BIG, SMALL)})
    )
    assert weights[f"{BIG}.AVX2.cpp.o"] == cost.estimate(tmp_path / "src" / BIG, tmp_path)
    assert weights[f"{BIG}.AVX2.cpp.o"] > 5 * weights[f"{SMALL}.AVX2.cpp.o"]


def test_a_batchs_files_have_the_times_recorded_for_its_instruction_set(configured, tmp_path):
    batches = [{"name": name, "sources": [BIG, SMALL], "copies": f".{name}.cpp"} for name in ("AVX2", "AVX512")]
    seconds = {f"build/{SMALL}.AVX2.cpp": 90, f"build/{SMALL}.AVX512.cpp": 4}
    write(tmp_path, {"batches/9.1.0.json": json.dumps({"batches": batches, "seconds": seconds})})
    unit = f'#include "../src/{BIG}"\n#include "../src/{SMALL}"\n'
    times = cost.file_by_file(Shell.here(), configured({"batch-AVX2.cpp": unit, "batch-AVX512.cpp": unit}))
    guess = cost.estimate(tmp_path / "src" / BIG, tmp_path)
    assert {name: list(files.values()) for name, files in times.items()} == {
        "batch-AVX2.cpp.o": [guess, 90],
        "batch-AVX512.cpp.o": [guess, 4],
    }


def test_a_release_with_nothing_stored_has_the_times_of_the_nearest(configured, tmp_path):
    write(tmp_path, {"batches/9.0.0.json": json.dumps({"seconds": {"build/short.cu": 300, "build/batch-a-1.cu": 900}})})
    build = configured({"short.cu": "", "batch-a-1.cu": '#include "new.cu"\n', "new.cu": ""})
    weights = cost.weights(Shell.here(), build)
    assert weights["short.cu.o"] == 300
    assert weights["batch-a-1.cu.o"] == weights["new.cu.o"] < 100


def test_a_source_that_is_named_like_a_unit_is_not_one(configured):
    name = "operators/batch-matrix-multiply.c"
    build = configured({name: '#include "a.h"\n#include "b.h"\n'})
    assert list(cost.file_by_file(Shell.here(), build)[f"{name}.o"]) == [build / name]


def test_a_new_release_inherits_the_times_of_sources_and_of_groups_that_are_the_same():
    before = Layout(
        batches=[Batch("c10-1", ["a.cpp", "b.cpp"]), Batch("c10-2", ["c.cpp", "d.cpp"])],
        seconds={"build/batch-c10-1.cpp": 9.0, "build/batch-c10-2.cpp": 5.0, "src/xnn/batch-matmul.c": 2.0},
    )
    after = Layout(batches=[Batch("c10-1", ["a.cpp", "e.cpp"]), Batch("c10-3", ["d.cpp", "c.cpp"])])
    assert automatic._times(before, after) == {"build/batch-c10-3.cpp": 5.0, "src/xnn/batch-matmul.c": 2.0}
