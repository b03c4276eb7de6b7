import os

import pytest
from support.files import write

from benchmarks import groups
from torchkiln.unity.commands import Command


@pytest.mark.linux
@pytest.mark.parametrize(
    ("second", "result", "why"),
    [
        ("static int other;", groups.PASSES, ""),
        ("static int count;", groups.FALLS_BACK, "b.cpp: the compiler: redefinition"),
        ("int other = missing;", groups.FAILS, "was not declared"),
    ],
)
def test_a_group_is_told_from_a_file_that_fails_alone(tmp_path, second, result, why):
    unit = '#include "../src/a.cpp"\n#include "../src/b.cpp"\n'
    sources = {"src/a.cpp": "static int count;\n", "src/b.cpp": f"{second}\n"}
    write(tmp_path, sources | {"build/batch-x-1.cpp": unit, "build/compile_commands.json": "[]"})
    words = "g++ -fdiagnostics-color=always -o unit.o -c batch-x-1.cpp"
    command = Command(str(tmp_path / "build"), words, "batch-x-1.cpp", "unit.o")
    row = groups.check(command, tmp_path / "src", [], dict(os.environ))
    assert (row["files"], row["result"]) == (2, result)
    assert why in row["why"]
    assert list(row.get("refused", {})) == ["b.cpp"] * (result == groups.FALLS_BACK)
