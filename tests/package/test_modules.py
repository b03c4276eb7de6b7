"""``package --as module``, loaded by real Lmod and real Environment Modules."""

import os
import re
from pathlib import Path

import pytest
from package import samples
from support import miniature, tools
from support.files import write
from support.running import run_program

pytestmark = pytest.mark.linux

NAME = f"pytorch/2.7.0-cpu-py{samples.PYTHON}"


def in_shell(system, script, folder):
    """Run `script` in a bash that has the command ``module``, and no Python of the tests' on its PATH."""
    prefix = tools.from_conda(system, [system])
    start = next(path for path in prefix.rglob("init/bash") if path.is_file())
    env = {"HOME": str(folder), "PATH": f"{prefix / 'bin'}:{os.defpath}"}
    return run_program(["bash", "-c", f'source "$0"\nset -e\n{script}', start], env=env, cwd=folder).stdout


def test_both_systems_load_it_import_from_it_and_unload_it(kiln, last_build, tmp_path):
    samples.extension(last_build)
    out = tmp_path / "apps"
    file = kiln("package", "--as=module", "--out=apps", "--needs-module=site/1").out.strip()
    assert tmp_path / file == out / "modulefiles" / NAME
    write(out, {"modulefiles/site/1": "#%Module\nsetenv SITE loaded\n"})
    assert list(out.glob("pytorch/*/lib/*/site-packages/torch/__pycache__/__init__*.pyc"))
    script = f"""
        module use "{out}/modulefiles"
        before=$PATH
        cd /
        module load {NAME}
        python -c "import torch; print(torch.__version__, torch.call('sum_up_to', 4))"
        torchvision-answer
        echo $SITE
        test -f "$CMAKE_PREFIX_PATH/share/cmake/Torch/TorchConfig.cmake"
        module unload {NAME}
        test "$PATH" = "$before"
        echo "${{SITE:-unloaded}}"
    """
    for system in ("lmod", "environment-modules"):
        assert in_shell(system, script, tmp_path).split() == ["2.7.0+cpu", "10.0", "42", "loaded", "unloaded"], system


@pytest.mark.slow
def test_the_cluster_guide_ends_with_an_import(kiln, last_build, tmp_path):
    page = (miniature.REPOSITORY / "docs/guides/cluster.md").read_text()
    kiln("package", "--as=module", "--out=software")
    script = "".join(re.findall(r"(?s)```sh\n(.*?)```", page))
    assert in_shell("lmod", script, tmp_path).split() == ["2.7.0+cpu", "2.7.0+cpu"]


def test_a_new_build_leaves_the_old_prefix_and_a_broken_one_leaves_the_module(kiln, last_build, tmp_path):
    file = Path(kiln("package", last_build, "--as=module").out.strip())
    (first,) = (path for path in Path("dist/module/pytorch").glob("2*"))
    (first / "mine.txt").write_text("mine")
    assert "Installing" not in kiln("package", last_build, "--as=module").err

    before, broken = file.read_text(), samples.extension(last_build, init="raise ImportError('no such codec')")
    assert "no such codec" in kiln("package", last_build, broken, "--as=module", status=1).err
    assert file.read_text() == before and list(first.parent.glob("2*")) == [first]

    file.write_text(f"{before}setenv MINE 1\n")
    kiln("package", last_build, samples.extension(last_build), "--as=module")
    assert first.name not in file.read_text() and (first / "mine.txt").exists()
    (aside,) = Path("dist/module", "set-aside").rglob(file.name)
    assert "MINE" in aside.read_text()

    next(first.rglob("libc10.so")).unlink()
    assert "is damaged, delete it" in kiln("package", last_build, "--as=module", status=1).err


@pytest.mark.parametrize(
    ("option", "cause"),
    [
        ("--out=a b", "a module file cannot name"),
        ("--out=a:b", "a module file cannot name"),
        ("--needs-module=gcc; exit", "is not the name of a module"),
        ("--python=absent", "there is no Python at"),
        ("--bundle-cupti", "is for --as libtorch"),
    ],
)
def test_bad_options_are_refused(kiln, last_build, option, cause):
    assert cause in kiln("package", "--as=module", option, status=2).err
