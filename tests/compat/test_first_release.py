"""Programs written against the first release keep working, and the files that it stored open whole."""

import argparse
import inspect
import json
import pkgutil
import shutil
import sys
import tomllib
from pathlib import Path

import msgspec
import pytest

from torchkiln.core import process

HERE = Path(__file__).parent
STORED = HERE / "stored"


def released_names():
    for line in (HERE / "names.txt").read_text().splitlines()[1:]:
        if not line.startswith(" "):
            module = line
            yield module, None
        else:
            name, called, arguments = line.strip().partition("(")
            yield f"{module}:{name}", arguments.rstrip(")").split() if called else None


def check_calls(function, arguments):
    """The shortest and the longest call of then must both bind now, each argument to its old name."""
    signature = inspect.signature(function)
    cut = next((at for at, word in enumerate(arguments) if word.startswith("*")), len(arguments))
    by_place, by_name = arguments[:cut], arguments[cut + 1 :]
    for optional in (True, False):
        given, named = ([w.rstrip("=") for w in words if optional or "=" not in w] for words in (by_place, by_name))
        bound = signature.bind(*given, **dict(zip(named, named, strict=True)))
        assert all(bound.arguments[name] == name for name in (*given, *named))


def test_every_public_name_imports_and_takes_the_same_calls():
    broken = {}
    for name, arguments in released_names():
        try:
            found = pkgutil.resolve_name(name if ":" in name else f"{name}:")
            if arguments is not None:
                check_calls(found, arguments)
        except (ImportError, AttributeError, TypeError, AssertionError, KeyError) as problem:
            broken[name] = repr(problem)
    assert not broken


def test_an_old_module_is_the_new_one_in_a_fresh_interpreter():
    code = """
import torchkiln.build.batching.lexer, torchkiln.unity.lexer
from torchkiln import console, core
from torchkiln.build.finish import FinishSpec, spec
from torchkiln.wheel import RepairSpec
print(console is core.console, FinishSpec is spec.FinishSpec is RepairSpec)
print(torchkiln.build.batching.lexer is torchkiln.unity.lexer, hasattr(spec, "nothing"))
"""
    assert process.run([sys.executable, "-c", code]).stdout == "True True\nTrue False\n"


def test_our_own_code_uses_no_old_name():
    code = """
import importlib, pkgutil, sys, torchkiln
from torchkiln import _compat
for found in pkgutil.walk_packages(torchkiln.__path__, "torchkiln."):
    if found.name not in ("torchkiln.__main__", "torchkiln._adapters"):
        importlib.import_module(found.name)
print([name for name in sys.modules if _compat._moved(name.removeprefix("torchkiln.")) and "torchkiln." in name])
print("torchkiln._adapters" in sys.modules)
"""
    assert process.run([sys.executable, "-c", code]).stdout == "[]\nFalse\n"


def test_a_request_is_planned_and_examined_as_it_was(tmp_path, monkeypatch):
    from torchkiln import config
    from torchkiln.build import compiling, diagnosis, plan, toolchain
    from torchkiln.cli import build

    monkeypatch.chdir(tmp_path)
    parser = argparse.ArgumentParser()
    build.add_target_options(parser)
    words = parser.parse_args(["--profile=quick", "--arch=h100", "--set=USE_NCCL=0", "--source=mirror"])
    request = build.target_request(config.load(), "linux-cuda", words)
    made = plan.make(request, "mirror", "2.6.0", "3.12")
    assert (made.version, made.target.arch, made.target.python) == ("2.6.0+cu126.quick", ("9.0",), ("3.12",))
    assert (made.requested["USE_NCCL"], "nccl" in made.packages, "cudnn" in made.packages) == ("OFF", False, True)
    assert toolchain.settings(made, {"nvcc": "/bin/nvcc"})[0]["CMAKE_CUDA_COMPILER"] == "/bin/nvcc"
    assert compiling.bytes_per_job(request) == 8 * 10**9
    assert compiling.jobs_for(msgspec.structs.replace(request, jobs=5)) == 5
    assert diagnosis.examine(request)[0].name == "host"


def holds(old, new):
    """Whether `new` has all that `old` has. It may have more keys."""
    if isinstance(old, dict):
        return all(key in new and holds(value, new[key]) for key, value in old.items())
    if isinstance(old, list):
        return len(old) == len(new) and all(map(holds, old, new))
    return old == new


def plain(value):
    return json.loads(msgspec.json.encode(value))


@pytest.mark.parametrize(
    ("name", "reader"),
    [
        ("build.json", "torchkiln.record:read"),
        ("results.json", "torchkiln.verify.upstream.results:read"),
        ("test-history.json", "torchkiln.verify.upstream.history:read"),
        ("batches/2.7.0.json", "torchkiln.build.batching.layout:load"),
    ],
)
def test_a_stored_file_opens_whole(name, reader):
    assert holds(json.loads((STORED / name).read_bytes()), plain(pkgutil.resolve_name(reader)(STORED / name)))


def test_a_stored_configuration_and_series_mean_what_they_meant(kiln, tmp_path):
    from torchkiln import config

    shutil.copytree(STORED, tmp_path, dirs_exist_ok=True)
    written, loaded = tomllib.loads((STORED / "torchkiln.toml").read_text()), config.load(tmp_path)
    site = {key: value for key, value in written["targets"]["site"].items() if key not in ("extends", "arch")}
    assert holds(site, plain(loaded.target("site")))
    assert holds(written["cache"], plain(loaded.cache))
    assert holds(written["skips"][0], plain(loaded.skips[-1]))
    assert holds(
        {key.replace("-", "_"): value for key, value in written["ci"]["site"].items()}, plain(loaded.ci["site"])
    )
    suite = {key: value for key, value in written["suites"]["ours"].items() if key != "requirements"}
    assert holds(suite, plain(loaded.suites["ours"]))
    assert "scipy>=1.10" in loaded.suites["ours"].requirements

    tree = tmp_path / "tree"
    tree.mkdir()
    (tree / "version.txt").write_text("2.7.0\n")
    checked = json.loads(kiln("patches", "check", "linux-cpu", "site", "--source", tree, "--format=json").out)
    chosen = {row["patch"]: row["targets"] for row in checked["patches"]}
    assert chosen == {"all.patch": ["linux-cpu", "site"], "gpu.patch": ["site"], "site.patch": ["site"]}


@pytest.mark.parametrize("line", (HERE / "commands.txt").read_text().splitlines()[1:], ids=lambda line: line.split()[0])
def test_every_command_has_its_options(capsys, line):
    from torchkiln import cli

    command, _, options = line.partition(": ")
    with pytest.raises(SystemExit, match="0"):
        cli.main([*command.split(), "--help"])
    assert set(options.split()) <= set(capsys.readouterr().out.replace("[", " ").replace("]", " ").split())
