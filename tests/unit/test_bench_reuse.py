import os

import pytest
from support import tools
from support.running import run_program

from benchmarks import reuse
from torchkiln.unity.commands import Command


@pytest.mark.linux
@pytest.mark.parametrize(("macro", "held"), [("UNREAD", True), ("READ", False)])
def test_a_lookup_tells_what_the_cache_holds_and_adds_nothing(tmp_path, macro, held):
    (tmp_path / "a.c").write_text("#ifdef READ\nint more;\n#endif\nint always;\n")
    ccache = [str(tools.cmake().with_name("ccache")), "depend_mode=false"]
    env = os.environ | {
        "CCACHE_DIR": str(tmp_path / "cache"),
        "CCACHE_SLOPPINESS": "include_file_ctime,include_file_mtime",
    }
    words = ["gcc", "-o", "a.o", "-c", tmp_path / "a.c", "-MD", "-MT", "a.o", "-MF", "a.d"]
    run_program([*ccache, *words], cwd=tmp_path, env=env)
    command = Command(str(tmp_path), f"gcc -D{macro} -o a.o -c a.c", "a.c", "a.o")
    assert [reuse.look_up(command, ccache, env)[0] for _ in range(2)] == [held, held]
