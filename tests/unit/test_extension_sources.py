"""Where an extension's source comes from. A command would first need a torch to build against."""

import pytest
from support.files import write
from support.miniature import git

from torchkiln import api
from torchkiln.build.extension import planned
from torchkiln.build.extension import source as extension_source
from torchkiln.core.shell import Shell
from torchkiln.plan.choices import parse_extensions


@pytest.mark.parametrize(("source", "falls_back"), [("submodule", False), ("auto", True)])
def test_debians_copy_is_tried_only_if_that_was_chosen(tmp_path, monkeypatch, source, falls_back):
    for name in ("CACHE", "TORCHVISION_REMOTE", "DEBIAN_MIRROR"):
        monkeypatch.setenv(f"TORCHKILN_{name}", str(tmp_path / name))
    overrides = api.Overrides(source=source, release="2.6", extensions=("torchvision",))
    plan = api.plan(api.load(tmp_path), "linux-cpu", overrides)
    with pytest.raises(api.KilnError) as caught:
        planned.sources(api.load(), plan)
    assert ("DEBIAN_MIRROR" in caught.value.message) == falls_back
    assert ("--source mirror" in caught.value.remedy) != falls_back


@pytest.mark.parametrize(("ref", "text"), [("", "second"), ("@v1", "first")])
def test_a_repository_at_its_head_or_at_a_ref(tmp_path, monkeypatch, ref, text):
    monkeypatch.setenv("TORCHKILN_CACHE", str(tmp_path / "cache"))
    remote = tmp_path / "ops.git"
    write(remote, {"setup.py": "first"})
    for command in ("init --quiet", "add .", "commit --quiet --message=First", "tag v1"):
        git(remote, *command.split())
    write(remote, {"setup.py": "second"})
    git(remote, "commit", "--quiet", "--all", "--message=Second")
    found = extension_source.obtain(
        api.load(), extension_source.wanted(Shell.here(), f"git+{remote.as_uri()}{ref}", "auto", "2.14.1")
    )
    assert (found.name, (found.path / "setup.py").read_text()) == ("ops", text)


def test_with_takes_versions_and_variables(tmp_path):
    overrides = api.Overrides(extensions=parse_extensions(["TorchVision == 0.29.0:TORCHVISION_USE_PNG=OFF"]))
    plan = api.plan(api.load(tmp_path), "linux-cpu", overrides)
    (asked,), (toolchain,) = planned.asked(plan), planned.toolchains(Shell.here(), plan)
    libraries = " ".join(toolchain.packages["libraries"].specs)
    assert (asked.version, "libpng" in libraries, "libjpeg" in libraries) == ("0.29.0", False, True)
