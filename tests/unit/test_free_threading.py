"""3.13 and 3.13t are two Pythons, on a machine that has neither."""

import json
import sys

import pytest
from support import artifacts
from support.running import run_program

from torchkiln.model import sections
from torchkiln.verify import children, extensions


def test_each_torch_gets_the_extensions_for_its_own_abi(tmp_path):
    def wheel(stem, python):
        return artifacts.pack(tmp_path, {}, stem, python=python)

    usual, free = (wheel("torch-2.7.0", python) for python in ("cp313-cp313", "cp313-cp313t"))
    given = [wheel("ops-1.0", python) for python in ("cp313-cp313", "cp39-abi3", "py3-none", "cp313-cp313t")]
    assert extensions.pair([usual, free, *given]) == {usual: given[:3], free: given[2:]}


def test_an_interpreter_says_that_it_is_free_threaded():
    code = "import runpy, sys, sysconfig; sysconfig.get_config_vars()['Py_GIL_DISABLED'] = 1; "
    code += "runpy.run_path(sys.argv[1], run_name='__main__')"
    answer = run_program([sys.executable, "-S", "-c", code, children.script("identify")]).stdout
    assert json.loads(answer)["python"] == f"3.{sys.version_info.minor}t"


@pytest.mark.parametrize(
    ("word", "covered"), [("3.13", ["3.13", "3.13t"]), (">=3.13", ["3.13", "3.13t"]), ("3.13t", ["3.13t"])]
)
def test_a_skip_covers_both_unless_it_names_the_free_threaded_one(word, covered):
    skip = sections.Skip(pattern="*", reason="It hangs", python=word)
    assert [python for python in ("3.12", "3.13", "3.13t") if skip.applies({"python": python})] == covered
