"""The compiler's verdict on pairs of files. No analysis stands before it here."""

import os
import shutil

import pytest
from support.files import write

from torchkiln import api
from torchkiln.unity import compare
from torchkiln.unity.assembly import NotUnderstood
from torchkiln.unity.compiler import Compiler

pytestmark = pytest.mark.linux

TEMPLATE = "template <class T> struct Kernel { template <int N> static int make(); };"
BODY = '#include "h.h"\ntemplate <> template <int N> int Kernel<char>::make() {{ return {0}; }}\n'
BODY += "template int Kernel<char>::make<{0}>();"
SHOWN = '__attribute__((visibility("default")))'

# The header h.h, then two sources. Each pair compiles as one unit, in which one file means something else.
HARMFUL = {
    "a macro that a header tests": (
        "#ifndef LANES\n#define LANES 8\n#endif",
        "#define LANES 2\nint a() { return LANES; }",
        '#include "h.h"\nint b() { return LANES; }',
    ),
    "packing": ("#pragma pack(2)", '#include "h.h"\nint a;', "struct S { char c; long n; };\nS b = {1, 2};"),
    "an optimiser's option": (
        '#pragma GCC optimize("no-signed-zeros")',
        '#include "h.h"\nint a;',
        "extern double b; double b = 1;",
    ),
    "an instruction set": ('#pragma GCC target("avx2")', '#include "h.h"\nint a;', "int b(int n) { return n; }"),
    "visibility": ("#pragma GCC visibility push(default)", '#include "h.h"\nint a;', "int b() { return 1; }"),
    "a better overload": (
        "int scale(long);",
        '#include "h.h"\nstatic int scale(int) { return 1; }\nint a() { return scale(1); }',
        '#include "h.h"\nint b() { return scale(1); }',
    ),
    "a nearer name": (
        "constexpr int depth = 3;",
        "namespace n { const int depth = 4; int a() { return depth; } }",
        '#include "h.h"\nnamespace n { int b() { return depth; } }',
    ),
    "a later overload, for a template": (
        "struct Tag {};\nint pick(...);\ntemplate <class T> int call(T t) { return pick(t); }",
        '#include "h.h"\nint a() { return call(Tag{}); }',
        '#include "h.h"\nint pick(Tag) { return 2; }',
    ),
    "a specialisation": (
        "template <class T> struct Width { static constexpr int value = 1; };",
        '#include "h.h"\ntemplate <> struct Width<int> { static constexpr int value = 2; };',
        '#include "h.h"\nint b() { return Width<int>::value; }',
    ),
    "a type that becomes complete": (
        "struct Late;\ntemplate <class T, int = sizeof(T)> int known(int) { return 1; }\n"
        "template <class T> int known(long) { return 0; }",
        "struct Late {};",
        '#include "h.h"\nint b() { return known<Late>(0); }',
    ),
    "two bodies of one template": (TEMPLATE, BODY.format(1), BODY.format(2)),
    "a header's variable": (
        "static int calls;",
        '#include "h.h"\nint a() { return ++calls; }',
        '#include "h.h"\nint b() { return ++calls; }',
    ),
    "a variable in a header's function": (
        "static int next() { static int last; return ++last; }",
        '#include "h.h"\nint a() { return next(); }',
        '#include "h.h"\nint b() { return next(); }',
    ),
    "a header's initialiser": (
        "int enrol();\nstatic const int ticket = enrol();",
        '#include "h.h"\nint a;',
        '#include "h.h"\nint b;',
    ),
    "the order of constructors": (
        "int note(int);",
        '#include "h.h"\nint a = note(1);',
        '#include "h.h"\n__attribute__((constructor)) static void b() { note(2); }',
    ),
    "a template's initialiser, which moves to the end": (
        "int note(int);\ntemplate <class T> struct Once { static int value; };\n"
        "template <class T> int Once<T>::value = note(1);",
        '#include "h.h"\ntemplate <class T> int* at() { return &Once<T>::value; }\nint* a() { return at<int>(); }',
        '#include "h.h"\nint b = note(2);',
    ),
    "an initialiser's argument": (
        "int note(int);\n#ifndef LEVEL\n#define LEVEL 1\n#endif",
        "#define LEVEL 2\nint a;",
        '#include "h.h"\nint b = note(LEVEL);',
    ),
    "a member of an initialiser's temporary": (
        "struct Pair { Pair(); int x, y; };\n#ifndef PART\n#define PART x\n#endif",
        "#define PART y\nint a;",
        '#include "h.h"\nint b = Pair().PART;',
    ),
    "variables of a thread": (
        "int note(int);",
        '#include "h.h"\nstatic thread_local int x = note(1);\nint a() { return x; }',
        '#include "h.h"\nstatic thread_local int y = note(2);\nint b() { return y; }',
    ),
    "the counter": ("", "int a() { return __COUNTER__; }", "int b() { return __COUNTER__; }"),
    "a string": (
        '#ifndef NAME\n#define NAME "one"\n#endif',
        '#define NAME "two"\nint a;',
        '#include "h.h"\nconst char* b() { return NAME; }',
    ),
    "a handler": (
        "struct Small {}; struct Large {}; void work();\n#ifndef CAUGHT\n#define CAUGHT Small\n#endif",
        "#define CAUGHT Large\nint a;",
        '#include "h.h"\nint b() { try { work(); } catch (CAUGHT&) { return 1; } return 0; }',
    ),
    "a weak declaration": (
        "",
        "__attribute__((weak)) int hook();\nint a() { return hook ? hook() : 0; }",
        "int hook();\nint b() { return hook(); }",
    ),
    "a static function in place of another object's": (
        "",
        "static int help() { return 1; }\nint a() { return help(); }",
        "int help();\nint b() { return help(); }",
    ),
    "an explicit instantiation's visibility": (
        f"template <class T> {SHOWN} int twice();",
        '#include "h.h"',
        "template <class T> int twice() { return 2; }\ntemplate int twice<int>();",
    ),
    "an export that only the neighbour declares": (f"{SHOWN} int b();", '#include "h.h"', "int b() { return 1; }"),
}

HARMLESS = {
    "the standard library": (
        "#include <iostream>\n#include <map>\n#include <string>",
        '#include "h.h"\nstatic std::map<std::string, int> x = {{"a", 1}, {"b", 2}};\nint a() { return x["a"]; }',
        '#include <string>\n#include "h.h"\nstd::string y = "text";\nvoid b() { std::cout << y << __FILE__; }',
    ),
    "calls from one to the other": (
        "int a(int); int b(int); extern int total;",
        '#include "h.h"\nint total;\nint a(int n) { try { return b(n); } catch (...) { return 0; } }',
        '#include "h.h"\nint b(int n) { switch (n) { case 1: return 5; case 2: return total; } return 1.5 * n; }',
    ),
    "an inline variable, which is set up once": (
        "int note(int);\ninline int shared = note(1);",
        '#include "h.h"\nint a = note(2);',
        '#include "h.h"\nint b = note(3);',
    ),
    "the visibility of an inline copy": (
        f"{SHOWN} inline int one();",
        '#include "h.h"',
        "inline int one() { return 1; }\nint b() { return one(); }",
    ),
    "names that the counter makes": (
        "int note(int);\n#define JOIN(a, b) a##b\n#define NAME(n) JOIN(entry, n)",
        '#include "h.h"\nstatic int NAME(__COUNTER__) = note(1);',
        '#include "h.h"\nstatic int NAME(__COUNTER__) = note(2);',
    ),
    "options that are taken back": (
        '#pragma GCC push_options\n#pragma GCC target("avx2")\ninline int wide() { return 1; }\n'
        "#pragma GCC pop_options",
        '#include "h.h"\n#include <x86gprintrin.h>\nint a() { return wide(); }',
        "#include <emmintrin.h>\n__m128i b(__m128i x) { return _mm_slli_si128(x, 3); }",
    ),
}


@pytest.fixture
def compiled(tmp_path):
    (tmp_path / "build").mkdir()
    flags = (shutil.which("g++"), "-std=c++17", "-O2", "-fPIC", "-fvisibility=hidden")

    def read(name, text):
        write(tmp_path / "src", {name: f"{text}\n"})
        path = tmp_path / "src" / name
        return compare.Compiled.read(*Compiler(api.load(), tmp_path, os.environ).assemble(flags, path))

    return read


@pytest.mark.parametrize("name", [*HARMFUL, *HARMLESS])
def test_a_unit_is_proved_only_if_both_files_mean_what_they_mean_alone(name, compiled, tmp_path):
    header, first, second = (HARMFUL | HARMLESS)[name]
    write(tmp_path / "src", {"h.h": f"#pragma once\n{header}\n"})
    alone = [compiled("a.cpp", first), compiled("b.cpp", second)]
    found = compare.differences(alone, compiled("unit.cpp", '#include "a.cpp"\n#include "b.cpp"'))
    assert bool(found) == (name in HARMFUL), found


@pytest.mark.parametrize(
    "text",
    [
        'asm(".symver old, old@V1");',
        '__attribute__((section("plugins"), used)) static int entry = 1;',
        "struct S { S(); };\n__attribute__((init_priority(200))) S early;",
        "__attribute__((destructor)) static void last() {}",
    ],
)
def test_code_whose_place_in_the_link_matters_in_an_unknown_way_is_not_judged(text, compiled):
    with pytest.raises(NotUnderstood):
        compiled("a.cpp", text)
