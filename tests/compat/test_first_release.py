"""The commands of the first release keep their options, and the files that it stored open whole."""

import json
import shutil
import tomllib
from pathlib import Path

import pytest
from support.records import holds, plain

from torchkiln import api, cli

HERE = Path(__file__).parent
STORED = HERE / "stored"


def test_a_stored_configuration_and_series_mean_what_they_meant(kiln, tmp_path):
    shutil.copytree(STORED, tmp_path, dirs_exist_ok=True)
    written, loaded = tomllib.loads((STORED / "torchkiln.toml").read_text()), api.load(tmp_path).config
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
    command, _, options = line.partition(": ")
    with pytest.raises(SystemExit, match="0"):
        cli.main([*command.split(), "--help"])
    assert set(options.split()) <= set(capsys.readouterr().out.replace("[", " ").replace("]", " ").split())
