"""Running a program from a test, in the folder and with the variables that the test has at that moment."""

from torchkiln.core import process
from torchkiln.core.shell import Shell


def run_program(command, **options):
    """Return its status and its text. A failure raises `KilnError`, unless `check` is false."""
    return process.run(Shell.here(), command, **options)
