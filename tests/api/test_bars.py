import os
import subprocess
import sys
from contextlib import suppress

import pytest

pytestmark = pytest.mark.skipif(os.name == "nt", reason="it needs a pseudo-terminal")

WORK = """
import time
from torchkiln.core import console, progress

with progress.bar("[red]first") as first, progress.bar("second") as second:
    for done in (1, 2):
        first(done, 4, f"{done}/4 objects")
        time.sleep(0.7)
    console.warn("in between")
"""


def test_a_terminal_gets_bars_with_the_time_left_and_its_cursor_back():
    ours, theirs = os.openpty()
    env = {"TERM": "xterm", "COLUMNS": "120"}
    shown = b""
    with subprocess.Popen([sys.executable, "-c", WORK], stderr=theirs, env=env) as child:
        os.close(theirs)
        with suppress(OSError):  # Linux ends a pseudo-terminal with an error.
            while block := os.read(ours, 4096):
                shown += block
    os.close(ours)
    assert child.returncode == 0
    for text in (b"[red]first", b"second", b"50%", b"2/4 objects", b"0:00:0", b"in between"):
        assert text in shown
    assert shown.rfind(b"\x1b[?25h") > shown.rfind(b"\x1b[?25l")


def test_a_log_gets_none_even_where_colours_are_forced():
    env = os.environ | {"FORCE_COLOR": "1", "NO_COLOR": "1"}
    said = subprocess.run([sys.executable, "-c", WORK], capture_output=True, env=env, check=True).stderr
    assert b"in between" in said
    assert b"objects" not in said
