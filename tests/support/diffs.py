"""Patches as ``diff -u`` writes them."""

import difflib


def unified(path, old, new):
    """A change to one file. `old` is None for a file that is created."""
    before = "/dev/null" if old is None else f"a/{path}"
    lines = (old or "").splitlines(keepends=True), new.splitlines(keepends=True)
    return "".join(difflib.unified_diff(*lines, before, f"b/{path}"))
