import json

import pytest

from torchkiln import api

TEXT = """\
[targets.mine]
extends = "linux-cuda"
arch = "sm_86 9.0+PTX"
cupti = "bundled"
flags = { USE_NCCL = false }
"""


def plan(kiln):
    return json.loads(kiln("build", "mine", "--dry-run", "--format=json").out)


@pytest.mark.parametrize(
    "saved",
    [
        TEXT.replace("\n", "\r\n").encode("utf-8-sig"),
        TEXT.upper().replace("FALSE", "false").encode(),
        TEXT.lower().encode(),
    ],
)
def test_a_file_as_people_save_it_means_the_same(kiln, tmp_path, saved):
    (tmp_path / "torchkiln.toml").write_bytes(TEXT.encode())
    clean = plan(kiln)
    assert (clean["arch"], clean["requested"]["USE_NCCL"]) == (["8.6", "9.0+PTX"], "OFF")
    (tmp_path / "torchkiln.toml").write_bytes(saved)
    assert plan(kiln) == clean


def test_a_file_in_another_encoding_is_refused_with_the_remedy(kiln, tmp_path):
    (tmp_path / "torchkiln.toml").write_bytes(TEXT.encode("utf-16"))
    assert "Save the file as UTF-8" in kiln("targets", status=2).err


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("[targets", "not valid TOML"),
        ("[target.mine]", "Did you mean targets?"),
        ('[targets.linux-cpu]\ncuptu = "off"', "Did you mean cupti?"),
        ("[targets.linux-cuda]\ncuda = 12.6", "Versions are strings"),
        ('[targets.a]\nextends = "b"\n[targets.b]\nextends = "a"', "extend each other"),
        ('[targets."a b"]\nextends = "linux-cpu"', "cannot name a target"),
        ('[[targets.linux-cpu.waivers]]\ncheck = "rpath"\nreason = ""', "has no reason"),
        pytest.param("#" * (2**20 + 1), "over the limit", id="huge"),
    ],
)
def test_a_bad_file_names_its_fault(kiln, tmp_path, text, said):
    (tmp_path / "torchkiln.toml").write_text(text)
    assert said in kiln("targets", status=2).err


def test_a_cpu_target_takes_nothing_that_needs_cuda_from_the_target_that_it_extends(kiln, tmp_path):
    (tmp_path / "torchkiln.toml").write_text(
        '[targets.linux-aarch64-cuda]\narch = "9.0"\n[targets.mine]\nextends = "linux-aarch64-cuda"\nbackend = "cpu"\n'
    )
    mine = api.targets(api.load(tmp_path))[-1]
    assert (mine.arch, mine.cupti, mine.flags["USE_PRIORITIZED_TEXT_FOR_LD"]) == ((), "off", True)
    assert not {"USE_CUDNN", "USE_NCCL", "USE_FLASH_ATTENTION"} & mine.flags.keys()
