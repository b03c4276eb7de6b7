import sys

from support.running import run_program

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
    log.write_text(run_program([sys.executable, "-X", "faulthandler", "-c", DEEP_CRASH], check=False).stderr)
    said = children.last_words(log).splitlines()
    assert said[0] == "Fatal Python error: Aborted"
    assert len(said) < 15


def test_other_output_is_told_by_its_end(tmp_path):
    log = tmp_path / "log"
    log.write_text("Fatal Python error: an earlier test's\n" + "noise\n" * 5000 + "the cause\n")
    assert children.last_words(log, start=30).endswith("the cause")


def test_a_stack_keeps_the_test_s_own_frames_and_drops_the_runner_s(tmp_path):
    frames = [f'/site/torch/nn.py", line 1 in layer_{n}' for n in range(30)] + ['/t/test_x.py", line 9 in test_deep']
    frames += ['/site/_pytest/python.py", line 2 in call', '/site/pluggy/_hooks.py", line 3 in __call__'] * 20
    stack = "".join(f'  File "{frame}\n' for frame in frames)
    log = tmp_path / "log"
    log.write_text(f"..Timeout (0:00:05)!\nThread 0x01 (most recent call first):\n{stack}")
    said = children.last_words(log).splitlines()
    assert (said[0], said[2].split()[-1], said[-1].split()[-1]) == ("Timeout (0:00:05)!", "layer_0", "test_deep")
    assert len(said) < 15
