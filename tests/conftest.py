import json
import os
import platform
import shlex
import signal

import hypothesis
import pytest
from support import indexes, machine, miniature, records, tools
from support.files import write

from torchkiln import cli

hypothesis.settings.register_profile("seeded", derandomize=True, max_examples=60, deadline=None, database=None)
hypothesis.settings.load_profile("seeded")
# A shell's background jobs ignore Ctrl-C, and those under nohup SIGHUP. The programs that tests interrupt would too.
signal.signal(signal.SIGINT, signal.default_int_handler)
if hasattr(signal, "SIGHUP"):
    signal.signal(signal.SIGHUP, signal.SIG_DFL)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """A test with none of the markers below can open no connection that leaves the machine."""
    for item in items:
        if item.get_closest_marker("linux") or item.get_closest_marker("slow"):
            item.add_marker("toolchain")
        if not (item.get_closest_marker("toolchain") or item.get_closest_marker("network")):
            item.add_marker(pytest.mark.allow_hosts(["127.0.0.1", "::1"]))


def pytest_runtest_setup(item):
    if item.get_closest_marker("linux"):
        if (platform.system(), platform.machine()) != ("Linux", "x86_64"):
            pytest.skip("it builds or runs Linux x86_64 binaries")
        tools.put_compiler_on_path()


@pytest.fixture
def kiln(capsys, monkeypatch, tmp_path):
    """Run a command line in this process, in the test's folder, and return its output and its errors."""
    monkeypatch.chdir(tmp_path)

    def run(*words, status=0):
        capsys.readouterr()
        actual = cli.main(list(map(str, words)))
        captured = capsys.readouterr()
        assert actual == status, f"{captured.out}\n{captured.err}"
        return captured

    return run


@pytest.fixture
def project(tmp_path):
    """A checkout of torchkiln whose submodule is the miniature."""
    return miniature.make_project(tmp_path)


@pytest.fixture
def prepared(kiln):
    """Fetch and patch the source of linux-cpu into ``work/src``. Return the JSON, with the messages under ``said``."""

    def run(*words):
        printed = kiln("build", "linux-cpu", "--build-dir=work", "--stop-after=source", "--format=json", *words)
        return records.Fields(records.parse(printed.out), said=printed.err)

    return run


@pytest.fixture
def planned(kiln):
    """The dry run of a command line such as ``linux-cuda --release 2.9``, with its warnings under ``said``."""

    def run(words):
        printed = kiln("build", *shlex.split(words), "--dry-run", "--format=json")
        return json.loads(printed.out) | {"said": printed.err}

    return run


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCHKILN_CACHE", str(tmp_path / "cache"))
    monkeypatch.delenv("TORCHKILN_BUILDS", raising=False)
    return tmp_path / "cache"


@pytest.fixture
def site(cache, tmp_path, monkeypatch):
    """A server that is the Debian mirror, the conda channel and the package index of an empty cache."""
    for name in [name for name in os.environ if name.startswith(("UV_", "PIP_", "TORCHKILN_DEBIAN"))]:
        monkeypatch.delenv(name)
    with indexes.site() as served:
        monkeypatch.setenv("TORCHKILN_DEBIAN_MIRROR", f"{served.address}/debian")
        monkeypatch.setenv("TORCHKILN_CONDA_CHANNEL", f"{served.address}/channel")
        monkeypatch.setenv("TORCHKILN_PYPI_INDEX", f"{served.address}/simple")
        monkeypatch.setenv("UV_DEFAULT_INDEX", f"{served.address}/simple")
        monkeypatch.setenv("UV_CACHE_DIR", str(tmp_path / "uv"))
        monkeypatch.setenv("UV_NO_CONFIG", "1")
        yield served


@pytest.fixture
def no_secrets_learnt(monkeypatch):
    machine.as_a_new_process(monkeypatch)


@pytest.fixture
def stand_in(tmp_path, monkeypatch):
    """Put a torch that is only the given code on the path of every Python that the test starts."""
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"))
    return lambda code: write(tmp_path / "site/torch", {"__init__.py": f"__version__ = '9'\n{code}"})
