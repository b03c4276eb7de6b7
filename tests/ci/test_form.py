"""The form of a manual run, as someone who has only a browser meets it."""

import json
import re

import pytest
from support import machine, miniature
from support.files import write

from ci import form, steps

EMPTY = {"targets": "linux-cuda", "release": "", "cuda": "", "arch": "", "python": "3.12", "extensions": ""}


@pytest.fixture
def command(step, monkeypatch):
    """The words of a job's build, for a form with these fields."""

    def words(target="linux-cuda", **fields):
        monkeypatch.setenv("KILN_TARGET", target)
        monkeypatch.setenv("KILN_CHOICES", json.dumps(EMPTY | fields))
        return steps.link().commands[0]

    return words


def test_the_workflow_has_each_field_under_the_words_that_refusals_use():
    text = (miniature.REPOSITORY / ".github/workflows/release.yml").read_text()
    described = dict(re.findall(r"(?m)^      (\w+):\n        description: (.*)", text))
    assert described.keys() == EMPTY.keys() == {"targets", *form.Inputs.__struct_fields__}
    assert all(described[name].startswith(label) for name, label in form.LABELS.items())


@pytest.mark.parametrize("target", ["linux-cuda", "win-cuda"])
@pytest.mark.parametrize(
    ("fields", "version"),
    [
        ({"arch": "RTX 5090"}, "2.14.1+cu130"),
        ({"arch": "6.1"}, "2.14.1+cu126"),
        ({"arch": "RTX 5090", "cuda": "12.8", "release": "2.9"}, "2.9.1+cu128"),
        ({"arch": "6.1", "cuda": "12.8", "release": "2.9.1"}, "2.9.1+cu128"),
        ({"arch": "GTX 1080 Ti", "release": "latest"}, "2.16.0+cu126"),
        ({"arch": "6.1", "cuda": "12.4"}, "2.13.0+cu124"),
    ],
)
def test_empty_fields_follow_the_gpu(step, tmp_path, target, fields, version):
    assert f"{target}: torch {version} " in step("plan", targets=target, choices=EMPTY | fields)[0]
    assert f"torch {version} " in (tmp_path / "summary").read_text()


def test_every_job_is_told_the_release_that_was_picked_unless_the_target_has_one(command, step, tmp_path):
    assert "--release=2.13.0" in command(cuda="12.4")
    assert not any(word.startswith("--release") for word in command(arch="RTX 5090"))
    (tmp_path / "torchkiln.toml").write_text('[targets.linux-cuda]\nrelease = "2.14"\n')
    said = step("plan", status=2, targets="linux-cuda", choices=EMPTY | {"cuda": "12.4"})[0]
    assert '"PyTorch release" set to 2.13.0' in said


@pytest.mark.parametrize(
    "fields",
    [
        {"arch": "RTX 5090", "cuda": "12.6"},
        {"arch": "6.1", "cuda": "13.0"},
        {"release": "2.16", "cuda": "12.4"},
        {"release": "2.16", "python": "3.9"},
        {"release": "2.7", "cuda": "11.8"},
    ],
)
def test_a_conflict_is_answered_with_fields_that_work(step, tmp_path, fields):
    said = step("plan", status=2, targets="linux-cuda", choices=EMPTY | fields)[0]
    assert "torchkiln build" not in said and " --" not in said
    ways = re.findall(r'(?m)^  (".*)', said)
    assert ways and ways[0] in (tmp_path / "summary").read_text()
    names = {label: name for name, label in form.LABELS.items()}
    for way in ways:
        changes = re.findall(r'"(.+?)" (?:set to ([^;]+)|left empty)', way)
        step("plan", targets="linux-cuda", choices=EMPTY | fields | {names[label]: value for label, value in changes})


@pytest.mark.parametrize(
    ("fields", "said"),
    [
        ({"cuda": "12"}, '12.6 in the field "CUDA toolkit"'),
        ({"python": "2.7"}, '3.12,3.13 in the field "Pythons"'),
        ({"arch": "native"}, 'into "GPU architectures"'),
        ({"arch": "K80", "release": "2.14"}, "a machine of your own"),
        ({"extensions": "torchvison"}, "Did you mean torchvision?"),
        ({"extensions": "torchvision --out=/x"}, "'--out=/x'"),
    ],
)
def test_a_field_that_cannot_be_used_is_named(step, fields, said):
    assert said in step("plan", status=2, targets="linux-cuda", choices=EMPTY | fields)[0]


def test_extensions_reach_the_build_as_one_word(command, step):
    said = step("plan", targets="linux-cpu", choices=EMPTY | {"extensions": "TorchVision, torchaudio"})[0]
    assert "with torchvision, torchaudio" in said
    assert "--with=torchvision torchaudio==2.11.0" in command(extensions=" torchvision torchaudio==2.11.0 ")


def test_the_jobs_fit_a_hosted_runner_unless_they_are_stated(command, monkeypatch, tmp_path):
    def jobs(target="linux-cuda", **fields):
        return [word for word in command(target, **fields) if word.startswith("--jobs")]

    machine.with_memory(monkeypatch, 16_770_000_000)
    machine.with_cores(monkeypatch, 4)
    assert jobs() == []
    monkeypatch.setenv("RUNNER_ENVIRONMENT", "github-hosted")
    assert [*jobs(arch="8.6"), *jobs(arch="6.1"), *jobs("linux-cpu")] == ["--jobs=2", "--jobs=3", "--jobs=4"]
    (tmp_path / "torchkiln.toml").write_text("[ci.linux-cuda]\njobs = 7\n")
    assert jobs() == ["--jobs=7"]


def test_a_build_for_one_gpu_starts_from_the_official_wheel_unless_the_fork_changes_that(command, tmp_path):
    assert "--base=official" in command(arch="P40")
    assert "--base=official" not in command()
    assert "--base=official" not in command("win-cuda", arch="P40")
    (tmp_path / "torchkiln.toml").write_text("[targets.linux-cuda]\nflags.USE_MKLDNN = false\n")
    assert "--base=official" not in command(arch="P40")
    (tmp_path / "torchkiln.toml").unlink()
    patch = "Add a file\n\n--- /dev/null\n+++ b/c10/own.h\n@@ -0,0 +1 @@\n+#pragma once\n"
    write(tmp_path, {"patches/2.14/series": "own.patch\n", "patches/2.14/own.patch": patch})
    assert "--base=official" not in command(arch="P40")
