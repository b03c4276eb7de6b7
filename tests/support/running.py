"""Running a program from a test."""

import subprocess
from contextlib import contextmanager

from support.servers import kill_tree


def run_program(command, *, check=True, **options):
    """Return its status and its text. It must succeed, unless `check` is false."""
    words = list(map(str, command))
    done = subprocess.run(
        words, stdin=subprocess.DEVNULL, capture_output=True, encoding="utf-8", errors="replace", **options
    )
    assert not (check and done.returncode), f"{words} failed with status {done.returncode}:\n{done.stdout}{done.stderr}"
    return done


@contextmanager
def in_background(command, log, **options):
    """The program and all that it has started end with the block."""
    words = list(map(str, command))
    with log.open("wb") as stream, subprocess.Popen(words, stdout=stream, stderr=stream, **options) as child:
        try:
            yield child
        finally:
            kill_tree(child.pid)
