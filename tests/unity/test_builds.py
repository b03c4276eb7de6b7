import json
import re

import pytest
from support import miniature
from support.files import append, write
from support.running import run_program

pytestmark = pytest.mark.linux
NATIVE = "aten/src/ATen/native"
LARGE = 100
EVERY_OPERATOR = "import torch; print([(n, torch.call(n, 3)) for n in sorted(torch._C._dispatch_get_all_op_names())])"


def units(root):
    """The names of the sources that each unity group of a build includes."""
    return [re.findall(r'#include ".*/(.+)"', path.read_text()) for path in sorted(root.glob("build/batch-*"))]


def together(root, *names):
    return any(set(names) <= set(unit) for unit in units(root))


def test_proved_batches_change_nothing_but_the_number_of_compiles(project, tmp_path):
    root = tmp_path / "work"

    def build(*options):
        return project.torchkiln("build", "linux-cpu", "--build-dir", root, *options).stderr

    def behaviour():
        python = miniature.install(*project.wheels("linux-cpu"), tmp_path / "venv")
        libraries = sorted(tmp_path.glob("venv/lib/*/site-packages/torch/lib/libtorch*.so"))
        symbols = run_program(["nm", "--dynamic", "--defined-only", "--just-symbols", *libraries]).stdout
        return symbols, run_program([python, "-I", "-c", EVERY_OPERATOR]).stdout

    build()
    assert project.record("linux-cpu").batches == {"proved": 0, "unproved": 0}
    plain = behaviour()
    project.torchkiln("batches", root)
    build()
    assert behaviour() == plain
    assert project.record("linux-cpu").batches == {"proved": len(units(root)), "unproved": 0}
    assert together(root, "Abs.cpp", "Relu.cpp")
    assert not together(root, "Scale.cpp", "Shift.cpp")
    assert not together(root, "message.cc", "wire.cc")  # They go into an archive.
    assert "Nothing has changed" in build()

    append(project.tree / NATIVE / "Abs.cpp", "// No code changes, so the proof holds.\n")
    build()
    assert together(root, "Abs.cpp", "Relu.cpp")
    assert project.record("linux-cpu").objects_compiled == 1

    append(project.tree / NATIVE / "Abs.cpp", "int added;\n")
    build()
    assert not any("Abs.cpp" in unit for unit in units(root))
    assert units(root)
    build("--no-batch", "--stop-after=configure")
    assert not units(root)


def test_a_clash_that_only_the_compiler_sees_parts_an_unproved_batch_and_a_real_error_does_not(project, tmp_path):
    root = tmp_path / "work"
    build = ("build", "linux-cpu", "--build-dir", root, "--unproved-batches")
    project.torchkiln(*build, "--stop-after=configure")
    project.torchkiln("batches", root, "--unproved")
    sources = {name: project.tree / NATIVE / f"{name}.cpp" for name in ("Abs", "Relu")}
    texts = {name: path.read_text() for name, path in sources.items()}

    sources["Relu"].write_text(f"{texts['Relu']}static int broken = no_such_name;\n")
    assert "no_such_name" in project.torchkiln(*build, status=1).stderr
    assert together(root, "Abs.cpp", "Relu.cpp")

    # The analysis reads no header outside the tree.
    (tmp_path / "unguarded.h").write_text("struct Unguarded {};\n")
    for name, path in sources.items():
        path.write_text(f"#include <{tmp_path}/unguarded.h>\n{texts[name]}")
    assert "Relu.cpp on its own: the compiler: redefinition of" in project.torchkiln(*build).stderr
    assert project.record("linux-cpu").batches == {"proved": 0, "unproved": len(units(root))}
    assert ["message.cc", "wire.cc"] in units(root)  # arena.cc leaves port_def.inc open.
    assert "Nothing has changed" in project.torchkiln(*build).stderr
    stored = json.loads(project.torchkiln("batches", root, "--unproved", "--format=json").stdout)
    assert list(stored["excluded"]) == [f"{NATIVE}/Relu.cpp"]

    for name in ("message.cc", "wire.cc"):
        append(project.tree / "third_party/protobuf" / name, "static int now_shared;\n")
    assert "wire.cc on its own" in project.torchkiln(*build, "--stop-after=configure").stderr
    project.torchkiln(*build[:-1], "--stop-after=configure")
    assert not units(root)


@pytest.mark.slow
def test_a_unit_that_only_the_assembler_refuses_is_parted(project, tmp_path):
    build = ("build", "linux-cpu", "--build-dir", tmp_path / "work", "--unproved-batches")
    project.torchkiln(*build, "--stop-after=configure")
    project.torchkiln("batches", tmp_path / "work", "--unproved")
    for name in ("message.cc", "wire.cc"):
        path = project.tree / "third_party/protobuf" / name
        append(path, f'int in_{path.stem}() {{ asm("label:"); return 0; }}\n')
    said = project.torchkiln(*build).stderr
    assert "message.cc on its own" in said
    assert "wire.cc on its own" in said
    assert len(project.wheels("linux-cpu")) == 1


@pytest.mark.slow
def test_a_large_tree_with_nothing_stored_finds_unproved_groups_only_if_asked(project, tmp_path):
    root = tmp_path / "work"

    def configure(options=("--unproved-batches",)):
        said = project.torchkiln("build", "linux-cpu", "--build-dir", root, "--stop-after=configure", *options).stderr
        return "Finding unity groups" in said, sorted(map(sorted, units(root)))

    project.torchkiln("build", "linux-cpu", "--build-dir", root, "--stop-after=source")
    # No command names this header's folder, as its feature is off.
    write(project.tree, {"third_party/sleef/include/sleef.h": "#pragma once\n"})
    optional = "#ifdef WITH_SLEEF\n#include <sleef.h>\n#endif\n"
    for number in range(LARGE):
        (project.tree / NATIVE / f"Filler{number}.cpp").write_text(f"{optional}int filler_{number};\n")
    assert configure(()) == (False, [])
    analysed, groups = configure()
    assert analysed
    assert sum(map(len, groups)) > LARGE
    assert not any({"Scale.cpp", "Shift.cpp"} <= set(group) for group in groups)

    (project.tree / NATIVE / "Added.cpp").write_text("int added;\n")
    assert configure() == (False, groups)

    (project.tree / NATIVE / "Added.cpp").unlink()
    (root / "batches-2.7.0.json").write_text("{")
    assert configure() == (True, groups)
    assert configure(()) == (False, [])
