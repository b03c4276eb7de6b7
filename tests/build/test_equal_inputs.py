"""An object, a generated file or a library is reused only for equal inputs, in the cache and in a used folder."""

import os
import shutil
import time
import zipfile
from pathlib import Path

import pytest
from support import miniature
from support.files import append, write, write_script

from torchkiln import api

pytestmark = pytest.mark.linux
TUNED = """#include <c10/Export.h>
#include "Tuning.h"
C10_EXPORT const char* tuning() { return TUNING; }
#if __has_include(<Optional.h>)
C10_EXPORT const char* optional() { return "HAS_OPTIONAL"; }
#endif
"""
EDITOR = """#!/bin/sh
case " $* " in *" -E "*) ;; *Tuned.cpp*)
  rm {armed} 2>/dev/null && echo '#define TUNING "AN_EXPERIMENT"' > {header}
esac
exec {compiler} "$@"
"""


def tuning(text):
    return f'#define TUNING "{text}"\n'


@pytest.fixture
def tree(project, tmp_path):
    folder = shutil.copytree(miniature.MINIATURE, tmp_path / "tree")
    write(folder, {"c10/Tuned.cpp": TUNED, "aten/src/Tuning.h": tuning("UPSTREAMS")})
    append(folder / "CMakeLists.txt", "target_sources(c10 PRIVATE c10/Tuned.cpp)\n")
    return folder


@pytest.fixture
def build(project, tree, tmp_path):
    """Returns the bytes of all the wheel's libraries."""

    def run(*options, folder="work", env=None):
        project.torchkiln("build", "linux-cpu", "--source", tree, "--build-dir", tmp_path / folder, *options, env=env)
        with zipfile.ZipFile(*project.wheels("linux-cpu")) as wheel:
            return b"".join(wheel.read(name) for name in wheel.namelist() if name.endswith(".so"))

    return run


def test_a_header_that_appears_or_goes_is_seen_in_the_tree_and_outside(build, tree, tmp_path):
    flags = f"--set=CMAKE_CXX_FLAGS=-I{tmp_path}/outside"
    assert b"UPSTREAMS" in build(flags)
    write(tree, {"c10/Tuning.h": tuning("OUR_OWN")})
    built = build(flags)
    assert (b"OUR_OWN" in built, b"HAS_OPTIONAL" in built) == (True, False)
    write(tmp_path, {"outside/Optional.h": ""})
    assert b"HAS_OPTIONAL" in build(flags)


def test_what_only_a_generator_or_a_linker_reads_is_built_and_no_generated_file_stays(build, project, tree):
    append(
        tree / "CMakeLists.txt",
        'target_link_options(c10 PRIVATE "-Wl,--version-script=${PROJECT_SOURCE_DIR}/c10/exports.map")\n'
        "target_include_directories(c10 PRIVATE ${PROJECT_BINARY_DIR}/made)\ninclude(cmake/Extra.cmake)\n",
    )
    generator = tree / "tools/generate.py"
    generator.write_text(
        generator.read_text().replace("lines = [", "import extra\nOPERATORS[extra.NAME] = 'x'\nlines = [")
    )

    def holds(word):
        write(tree, {"c10/exports.map": f"{word}_node {{ global: *; }};\n", "tools/extra.py": f"NAME = '{word}_op'\n"})
        built = build()
        return [text.encode() in built for text in (f"{word}_node", f"{word}_op", "HAS_OPTIONAL")]

    write(tree, {"cmake/Extra.cmake": 'file(WRITE ${PROJECT_BINARY_DIR}/made/Optional.h "")\n'})
    assert holds("first") == [True, True, True]
    assert holds("other") == [True, True, True]
    assert project.record("linux-cpu").objects_compiled == 1
    write(tree, {"cmake/Extra.cmake": ""})
    assert holds("other") == [True, True, False]


def test_a_header_that_is_saved_during_a_compile_spoils_no_key_and_no_time_hides_an_edit(
    build, project, tree, tmp_path, cold
):
    armed, header = tmp_path / "armed", tmp_path / "work/src/aten/src/Tuning.h"
    for name in ("gcc", "g++"):
        write_script(
            tmp_path / "site/bin" / name, EDITOR.format(armed=armed, header=header, compiler=shutil.which(name))
        )
    roots = f'roots = ["{Path(shutil.which("gcc")).resolve().parents[1]}"]'
    append(project.path / "torchkiln.toml", f'[targets.linux-cpu.toolchain]\ncompiler = "{tmp_path}/site"\n{roots}\n')
    # With no header of the system's, the file is compiled within the tenth of a second that ccache overlooks.
    armed.touch()
    assert b"AN_EXPERIMENT" in build(env=cold)
    assert b"UPSTREAMS" in build(folder="new", env=cold)
    assert project.record("linux-cpu").cache["misses"] == 1

    tomorrow = time.time() + 86400
    for path in (tmp_path / "new").rglob("*"):
        os.utime(path, (tomorrow, tomorrow), follow_symlinks=False)
    append(tree / "c10/Tuned.cpp", 'C10_EXPORT const char* late() { return "AFTER_THE_CLOCK"; }\n')
    assert b"AFTER_THE_CLOCK" in build(folder="new", env=cold)


def test_machines_share_objects_whatever_the_path_of_their_caches(build, project, tmp_path, cold):
    build(env=cold)
    other = tmp_path / "elsewhere"
    other.mkdir()
    for name in ("conda", "downloads", "pypi"):
        (other / name).symlink_to(api.load().cache_dir / name)
    build(folder="far/away", env={**cold, "TORCHKILN_CACHE": str(other)})
    built = project.record("linux-cpu")
    assert built.cache == {"hits": built.objects_compiled, "misses": 0}


def test_a_header_that_appears_is_seen_in_code_that_only_the_host_compiles(project, tree, tmp_path):
    source = tree / "aten/src/ATen/native/cuda/Fill.cu"
    append(source, '#if !defined(__CUDA_ARCH__) && __has_include("New.h")\nconst char* seen = "SEES_NEW";\n#endif\n')

    def sees(folder):
        options = ("--source", tree, "--build-dir", tmp_path / folder, *miniature.build_arguments("cuda"))
        project.torchkiln("build", "linux-cuda", *options)
        (compiled,) = (tmp_path / folder / "build").rglob("Fill.cu.o")
        return b"SEES_NEW" in compiled.read_bytes()

    assert not sees("first")
    assert str(api.load().cache_dir).encode() not in (tmp_path / "first/build/.ninja_deps").read_bytes()
    source.with_name("New.h").touch()
    assert sees("second")
