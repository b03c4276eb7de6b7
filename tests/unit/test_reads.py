"""What a build read is known by content, whichever of its programs read it."""

import os
import sys

import pytest
from support.files import write
from support.running import run_program

from torchkiln import api
from torchkiln.build.extension import reads
from torchkiln.build.extension import source as extension_source
from torchkiln.core.shell import Shell

pytestmark = pytest.mark.linux
BUILD = """
import glob, subprocess
open("../site/data.txt").read()
glob.glob("../site/kernels/*.c")
subprocess.run("gcc -shared -I../site/first -I../site/second code.c ../site/script.ld", shell=True, check=True)
"""
SITE = {"data.txt": "one", "kernels/a.c": "", "first/other.h": "", "second/tuning.h": "//1", "script.ld": "/*1*/"}


@pytest.fixture
def build(tmp_path):
    write(tmp_path / "site", SITE)
    write(work := tmp_path / "work", {"code.c": "#include <tuning.h>\n"})

    def run(code):
        env = reads.noting(Shell.here(), os.environ, "gcc", work)
        run_program([sys.executable, "-I", "-S", "-B", "-c", code], cwd=work, env=env)
        return reads.finish(work, [work])

    return run


def test_a_change_counts_under_the_old_size_and_time_and_nothing_else_does(build, tmp_path):
    site, before = tmp_path / "site", build(BUILD)
    write(site, SITE | {"second/unread.h": ""})
    assert reads.digest(tmp_path / "work") == before
    for name, text in {"data.txt": "two", "second/tuning.h": "//2", "script.ld": "/*2*/"}.items():
        times = (site / name).stat()
        (site / name).write_text(text)
        os.utime(site / name, ns=(times.st_atime_ns, times.st_mtime_ns))
        assert reads.digest(tmp_path / "work") != before, name
        write(site, SITE)
    for appeared in ("first/tuning.h", "kernels/b.c"):
        (site / appeared).touch()
        assert reads.digest(tmp_path / "work") != before, appeared
        (site / appeared).unlink()


@pytest.mark.parametrize(
    ("code", "reason"),
    [
        (
            "import os; open('../site/data.txt'); os.replace('../site/script.ld', '../site/data.txt')",
            "data.txt changed",
        ),
        ("import subprocess; subprocess.run(['/bin/sh', '-c', ':'], env={})", "cannot be followed"),
        ("import subprocess; subprocess.run(['/sbin/ldconfig', '--version'], env={})", "cannot be followed"),
        ("import os; os.waitpid(os.posix_spawn('/bin/sh', ['sh', '-c', ':'], {}), 0)", "cannot be followed"),
    ],
)
def test_nothing_is_vouched_for_after_an_edit_in_the_build_or_a_program_that_was_not_seen(build, code, reason):
    with pytest.raises(reads.Unknown, match=reason):
        build(code)


def test_a_search_for_a_library_counts_as_a_read_of_the_loaders_cache(build, tmp_path):
    build("import ctypes.util; assert ctypes.util.find_library('c')")
    assert b"/etc/ld.so.cache" in (tmp_path / "work/reads.msgpack").read_bytes()


def test_a_link_in_the_source_counts_as_the_file_that_it_leads_to(tmp_path):
    ctx = api.load()
    write(tmp_path, {"ops/setup.py": "", "shared.h": "one"})
    (tmp_path / "ops/shared.h").symlink_to("../shared.h")
    source = extension_source.obtain(ctx, extension_source.wanted(ctx, str(tmp_path / "ops"), "auto", ""))
    copied = source.copy_to(ctx, tmp_path / "copy")
    assert source.digest_as_copied(ctx) == copied
    (tmp_path / "shared.h").write_text("two")
    assert source.digest_as_copied(ctx) != copied
