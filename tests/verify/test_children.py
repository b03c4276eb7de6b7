import sys

from torchkiln.core import process
from torchkiln.verify import children

DEEP_CRASH = """
import os
def descend(depth):
    return descend(depth - 1) if depth else os.abort()
print("noise", file=__import__("sys").stderr)
descend(200)
"""


def test_a_crash_is_told_by_its_cause_and_not_by_the_end_of_its_stack(tmp_path):
    log = tmp_path / "log"
    log.write_text(process.run([sys.executable, "-X", "faulthandler", "-c", DEEP_CRASH], check=False).stderr)
    said = children.last_words(log).splitlines()
    assert said[0] == "Fatal Python error: Aborted"
    assert len(said) < 15


def test_other_output_is_told_by_its_end(tmp_path):
    log = tmp_path / "log"
    log.write_text("Fatal Python error: an earlier test's\n" + "noise\n" * 5000 + "the cause\n")
    assert children.last_words(log, start=30).endswith("the cause")
