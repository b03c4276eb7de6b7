"""Proofs are made, stored and checked on a small CMake project, with the script that builds use."""

import ctypes
import os
import shutil

import pytest
from support import tools
from support.files import write
from support.running import run_program

from torchkiln import api
from torchkiln.api import UsageError
from torchkiln.unity import proofs, prove, script, survey, units
from torchkiln.unity.compiler import Compiler
from torchkiln.unity.layout import Layout
from torchkiln.unity.tree import Tree

pytestmark = pytest.mark.linux

PROJECT = """cmake_minimum_required(VERSION 3.20)
project(small CXX)
file(GLOB sources *.cpp)
add_library(small SHARED ${sources})
target_include_directories(small PRIVATE first second)
set_source_files_properties(wide.cpp PROPERTIES COMPILE_OPTIONS -mavx2)
include(../batches.cmake)
"""
NOTE = 'static int notes; int note(int n) { return notes = 10 * notes + n; }\nextern "C" int noted() { return notes; }'


def starts(number, more=""):
    return f"#include <note.h>\n{more}\nint start{number} = note({number});"


class Small:
    def __init__(self, root, sources):
        self.root = root
        self.save(sources | {"CMakeLists.txt": PROJECT})

    def save(self, sources):
        write(self.root / "src", {name: f"{text}\n" for name, text in sources.items()})

    def configure(self, chosen=()):
        script.of_proofs(self.root, chosen)
        defines = ["-DCMAKE_EXPORT_COMPILE_COMMANDS=ON", f"-DCMAKE_CXX_COMPILER={shutil.which('g++')}"]
        defines.append(f"-DCMAKE_MAKE_PROGRAM={tools.cmake().with_name('ninja')}")
        run_program([tools.cmake(), "-GNinja", "-S", self.root / "src", "-B", self.root / "build", *defines])

    def prove(self, stored=(), only=()):
        self.configure()
        tree = Tree(api.load(), self.root / "src", ["first", "second"], self.root / "facts")
        return prove.prove(Layout(proofs=list(stored)), Compiler(api.load(), self.root, os.environ), tree, 2, only)

    def use(self, stored):
        """The names of the members of each unit that CMake makes of the proofs that hold."""
        self.configure()
        compiler, links = Compiler(api.load(), self.root, os.environ), survey.links(self.root)
        held = proofs.holding(proofs.place(stored, links, compiler), links, compiler, 2)
        self.configure([one.proof for one in held if len(one.sources) > 1])
        return sorted("".join(path.stem for path in paths) for paths in units.members(self.root / "build").values())

    def library(self):
        run_program([tools.cmake().with_name("ninja")], cwd=self.root / "build")
        return ctypes.CDLL(self.root / "build/libsmall.so")


def test_a_member_that_the_analysis_admits_and_the_compiler_does_not_leaves_its_unit(tmp_path):
    sources = {
        "first/tile.h": "#pragma once\n#define TILE 2",
        "first/sizes.h": "#pragma once\n#ifndef TILE\n#define TILE 32\n#endif\nconstexpr int tile = TILE;",
        "a.cpp": "#include <tile.h>\nint a;",
        "b.cpp": '#include <sizes.h>\nextern "C" int b() { return tile; }',
        "c.cpp": "int c;",
    }
    small = Small(tmp_path, sources)
    found = small.prove()
    assert list(found.differences) == ["b.cpp"]
    assert small.use(found.proofs) == ["ac"]
    assert small.library().b() == 32


def test_constructors_keep_their_order_and_quiet_sources_pass_them(tmp_path):
    clash = "static int mine; int* of{}() {{ return &mine; }}"
    sources = {
        "a.cpp": starts(1),
        "first/note.h": "#pragma once\nint note(int);",
        "b.cpp": f"#include <note.h>\n{NOTE}",
        "c.cpp": starts(2, clash.format(2)),
        "d.cpp": starts(3, clash.format(3)),
        "e.cpp": starts(4),
        "wide.cpp": "int wide;",
        "x.cpp": "int x;",
    }
    small = Small(tmp_path, sources)
    stored = small.prove().proofs
    assert small.use(stored) == ["acb", "de"]
    assert small.library().noted() == 1234

    small.save({"a2.cpp": starts(5)})
    assert small.use(stored) == ["de"]


def test_a_proof_holds_in_any_folder_and_only_for_the_code_that_it_was_made_for(tmp_path):
    sources = {
        "second/size.h": "#pragma once\nconstexpr int size = 1;",
        "second/other.h": "#pragma once\n#define SEEN",
        "second/alone.h": "#pragma once\nconstexpr int unused = 1;",
        "a.cpp": "#include <size.h>\n#include <other.h>\nint a() { return size; }",
        "second/maybe.h": "#pragma once\n#ifndef SEEN\n#include <alone.h>\n#endif",
        "b.cpp": "#include <maybe.h>\n#define S(x) #x\n#define T(x) S(x)\n"
        "const char* b() { return __FILE__ T(__FILE__); }",
    }
    stored = Small(tmp_path / "there", sources).prove().proofs
    small = Small(tmp_path / "here", sources)
    assert small.use(stored) == ["ab"]

    def with_change(name, text):
        path = small.root / "src" / name
        before = path.read_text() if path.exists() else None
        small.save({name: text})
        used = small.use(stored)
        path.write_text(before) if before else path.unlink()
        return used

    assert with_change("second/size.h", f"// A comment.\n#define UNREAD\n{sources['second/size.h']}") == ["ab"]
    assert with_change("second/size.h", "constexpr int size = 2;") == []
    assert with_change("first/size.h", "constexpr int size = 2;") == []
    # The unit does not read these two.
    assert with_change("second/alone.h", "constexpr int unused = 2;") == []
    assert with_change("first/alone.h", "constexpr int unused = 2;") == []
    assert with_change("CMakeLists.txt", f"add_compile_options(-funsigned-char)\n{PROJECT}") == []
    assert with_change("CMakeLists.txt", f"add_compile_definitions(UNREAD)\n{PROJECT}") == ["ab"]


def test_a_tree_can_be_proved_part_by_part(tmp_path):
    small = Small(tmp_path, {f"{name}.cpp": f"int {name};" for name in "abcd"})
    first = small.prove(only=["[ab].cpp"]).proofs
    assert small.use(first) == ["ab"]
    assert small.use(small.prove(first).proofs) == ["ab", "cd"]
    with pytest.raises(UsageError, match="matches 'jit/"):
        small.prove(only=["jit/*"])


def test_with_the_same_files_a_check_reads_the_units_and_not_their_members(tmp_path):
    sources = {f"{name}.cpp": f"int {name};" for name in ("a", "b", "wide", "x", "y")}
    stored = [proof for proof in Small(tmp_path / "there", sources).prove().proofs if len(proof.members) > 1]
    small = Small(tmp_path / "here", sources)
    assert small.use(stored) == ["ab", "xy"]
    assert len(list((small.root / "proofs").glob("*.seen"))) == 2
