"""Pairs of files that compile as one unit and then mean something else. The compiler shows each to be so."""

import os
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.files import write
from support.running import run_program
from support.twin_headers import TWIN, times_read

from torchkiln import api
from torchkiln.core import twins
from torchkiln.unity import pack
from torchkiln.unity.clashes import Analysis
from torchkiln.unity.layout import Batch, Layout
from torchkiln.unity.scan import scan
from torchkiln.unity.tree import Tree

HEADER = """#pragma once
inline int pick(long) { return 1; }
namespace other { inline int pick(int) { return 2; } }
#ifndef WIDTH
#define WIDTH 1
#endif
"""
INCLUDE = '#include "shared.h"\n'
CHANGED = {
    "a name in a nested anonymous namespace": (
        "namespace torch::dynamo { namespace { int _module = 2; } }",
        "static int _module = 1; namespace torch::dynamo { int get() { return _module; } }"
        "int answer() { return torch::dynamo::get(); }",
    ),
    "an overload": (INCLUDE + "static int pick(int) { return 2; }", INCLUDE + "int answer() { return pick(0); }"),
    "a using-directive": (INCLUDE + "using namespace other;", INCLUDE + "int answer() { return pick(0); }"),
    "a using-declaration": (INCLUDE + "using other::pick;", INCLUDE + "int answer() { return pick(0); }"),
    "a macro that configures a header": ("#define WIDTH 2\n" + INCLUDE, INCLUDE + "int answer() { return WIDTH; }"),
    "a name that a macro pastes": (
        INCLUDE + "#define MAKE(end) static int pi##end(int) { return 2; }\nMAKE(ck)",
        INCLUDE + "int answer() { return pick(0); }",
    ),
    "a pragma": ("#pragma pack(1)", "struct S { char c; int i; }; int answer() { return sizeof(S) == 8 ? 1 : 2; }"),
}


def objection(folder, first, second):
    write(folder, {"shared.h": HEADER, "a.cpp": f"{first}\n", "b.cpp": f"{second}\n"})
    analysis = Analysis(Tree(api.load(), folder, [], folder / "cache"), ["a.cpp", "b.cpp"])
    return analysis.obstacle("a.cpp") or analysis.obstacle("b.cpp") or analysis.clash("a.cpp", "b.cpp")


def answer(folder, *sources):
    write(folder, {"main.cpp": "int answer(); int main() { return answer(); }"})
    run_program(["g++", "-std=c++17", "main.cpp", *sources], cwd=folder)
    return run_program([folder / "a.out"], check=False).returncode


@pytest.mark.linux
@pytest.mark.parametrize("case", CHANGED)
def test_a_silent_change_of_meaning_is_found(tmp_path, case):
    assert objection(tmp_path, *CHANGED[case])
    write(tmp_path, {"unit.cpp": '#include "a.cpp"\n#include "b.cpp"\n'})
    assert (answer(tmp_path, "a.cpp", "b.cpp"), answer(tmp_path, "unit.cpp")) == (1, 2)


def test_strangers_may_share_a_unit(tmp_path):
    first = INCLUDE + 'static int one() { int count = 1; return count; } // two\nconst char *text = "two";'
    assert objection(tmp_path, first, INCLUDE + "static int two() { int count = 2; return pick(count); }") is None


@pytest.mark.parametrize(("argument", "batches"), [("intrusive_ptr<Packed>", []), ("int", [["a.cpp", "c.cpp"]])])
def test_a_kernel_stays_behind_the_registration_of_its_class(tmp_path, argument, batches):
    sources = {
        "a.cpp": "static int unrelated;\n",
        "b.cpp": "static auto packed = torch::class_<Packed>();\n",
        "c.cpp": f"void run({argument});\nTORCH_LIBRARY_IMPL(quantized, CPU, m) {{ m.impl(run); }}\n",
    }
    write(tmp_path, sources)
    analysis = Analysis(Tree(api.load(), tmp_path, [], tmp_path / "cache"), list(sources))
    candidates = [pack.Candidate(name, "", "torch_cpu", "-O2" if name == "b.cpp" else "") for name in sources]
    assert [members for _, members in pack._Packer(analysis, {}).pack(candidates)] == batches


def test_sources_that_onednn_changes_share_a_group_only_with_each_other(tmp_path):
    switched = "#if AT_MKLDNN_ENABLED()\nint {};\n#endif\n"
    sources = {"a.cpp": "int a;\n", "b.cpp": switched.format("b"), "c.cpp": "int c;\n", "d.cpp": switched.format("d")}
    sources["e.cpp"] = switched.format("e") + "TORCH_LIBRARY(e, m) {}\n"
    write(tmp_path, sources)
    analysis = Analysis(Tree(api.load(), tmp_path, [], tmp_path / "cache"), list(sources))
    packed = pack._Packer(analysis, {}).pack([pack.Candidate(name, "", "torch_cpu", "") for name in sources])
    assert [members for _, members in packed] == [["a.cpp", "c.cpp", "e.cpp"], ["b.cpp", "d.cpp"]]


def test_groups_keep_the_sources_that_only_another_tree_has(tmp_path):
    write(tmp_path, {"a.cpp": "static int x;\n", "b.cpp": "static int x;\n"})
    stored = [Batch("dnnl-1", ["dnnl/a.cpp", "dnnl/b.cpp"]), Batch("mixed-1", ["a.cpp", "other.cpp", "b.cpp"])]
    after = pack.extend(api.load(), Layout(batches=stored), tmp_path, [], tmp_path / "cache")
    assert after.batches == [stored[0], Batch("mixed-1", ["a.cpp", "other.cpp"])]


@pytest.mark.parametrize(
    ("text", "guarded"),
    [
        ("// Licence\n#ifndef H\n#define H\nint x;\n#endif\n", True),
        ("#if !defined(H)\n#define H 1\n#ifdef A\nint x;\n#else\nint y;\n#endif\n#endif\n", True),
        ("#pragma once\n#define A\n", True),
        ("#ifndef DEFAULT\n#define DEFAULT\n#endif\n#define OTHER 1\n", False),
        ("#define OTHER 1\n#ifndef DEFAULT\n#define DEFAULT\n#endif\n", False),
        ("#ifndef H\n#define H\n#endif\nint x;\n", False),
        ("#ifndef H\n#define H\n#else\nint again;\n#endif\n", False),
        ("#ifndef H\n#define H\nint x;\n#undef H\n#endif\n", False),
    ],
)
def test_a_guard_must_enclose_its_file(text, guarded):
    assert scan(text, source=False).guarded == guarded


@pytest.mark.parametrize(
    ("header", "lost"),
    [
        ("#include <vendor/api.h>\n", "vendor/api.h"),
        ("#include <bare.h>\n", None),
        ('#define CHOSEN "shared.h"\n#include CHOSEN\n', "CHOSEN"),
        ("#ifdef PLUGIN\n#include PLUGIN\n#endif\n", None),
        ("#include <time.h>\n#include <vector>\n", None),
    ],
)
def test_a_source_whose_includes_cannot_be_followed_is_compiled_alone(tmp_path, header, lost):
    others = dict.fromkeys(("lib/src/vendor/api.h", "lib/include/bare.h", "lib/private/time.h"), "#pragma once\n")
    write(tmp_path, {**others, "own.h": f"#pragma once\n{header}"})
    expected = lost and f"the analysis cannot follow the #include of {lost} in own.h"
    assert objection(tmp_path, '#include "own.h"', "int other;") == expected


WORDS = "namespace static using template struct enum operator x y ( ) { } < > [ ] ; , = :: * ## \" ' /* // \\".split()
DIRECTIVES = ["\n#if A\n", "\n#else\n", "\n#endif\n", "\n#define x(y) y y\n", "\n#define y x\n", "\n#include\n", "\n"]


@given(st.lists(st.sampled_from(WORDS + DIRECTIVES), max_size=25).map(" ".join))
def test_any_text_is_scanned_the_same_however_it_is_saved(text):
    saved = "\ufeff" + text.replace("\n", "\r\n")
    assert scan(text, source=True).names == scan(saved, source=True).names


@pytest.mark.linux
def test_twins_of_one_second_are_all_read_once_they_are_set_apart(tmp_path):
    names = ["ops/a.h", "ops/b.h", "copy/a.h"]
    write(tmp_path, dict.fromkeys(names, TWIN))
    second = int(time.time())
    for name in names:
        os.utime(tmp_path / name, (second, second))
    assert times_read(tmp_path, "ops/a.h", "ops/b.h") == 1

    twins.set_apart(twins.side_by_side(tmp_path))

    assert times_read(tmp_path, "ops/a.h", "ops/b.h") == 2
    assert times_read(tmp_path, "ops/a.h", "copy/a.h") == 1
    assert all(second <= (tmp_path / name).stat().st_mtime <= time.time() for name in names)
