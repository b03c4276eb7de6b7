"""A header that several files can hold, and how often a compiler reads it."""

import os

from support.running import run_program

TWIN = "#pragma once\nnamespace twin {}\n"


def times_read(folder, *headers):
    text = run_program(["g++", "-E", "-xc++", *(f"-include{name}" for name in headers), os.devnull], cwd=folder).stdout
    return text.count("namespace twin")
