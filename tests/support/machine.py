"""Making this machine look like another. Only these functions know where torchkiln learns such facts."""

from support.files import write

from torchkiln.cache import venvs
from torchkiln.core import resources, secrets
from torchkiln.delivery import trial
from torchkiln.devices import display
from torchkiln.devices.cuda import vendor
from torchkiln.model import cpus
from torchkiln.source import git, mirror


def with_processor(monkeypatch, folder, cpuinfo):
    write(folder, {"cpuinfo": cpuinfo})
    monkeypatch.setattr(cpus, "CPUINFO", folder / "cpuinfo")


def with_cores(monkeypatch, count):
    monkeypatch.setattr(resources, "cores", lambda: count)


def with_memory(monkeypatch, size):
    monkeypatch.setattr(resources, "memory_bytes", lambda: size)


def with_sysfs(monkeypatch, folder):
    monkeypatch.setattr(display, "SYSFS", folder)


def as_jetson(monkeypatch, folder, release):
    write(folder, {"release": release})
    monkeypatch.setattr(vendor, "JETSON_RELEASE", folder / "release")
    monkeypatch.setattr("platform.machine", lambda: "aarch64")


def running_python(monkeypatch, version):
    monkeypatch.setattr(venvs, "RUNNING_VERSION", version)


def taking_only(monkeypatch, platform_tags):
    """As if its C library were too old for any other wheel."""
    monkeypatch.setattr(trial, "platform_tags", lambda: iter(platform_tags))


def with_patience(monkeypatch, *, to_connect, to_progress):
    """Seconds that git is given, so that no test waits minutes for a silent server."""
    monkeypatch.setattr(git, "REACH_SECONDS", to_connect)
    monkeypatch.setattr(git, "STALL_SECONDS", to_progress)


def as_a_new_process(monkeypatch):
    """It has seen no secret yet."""
    monkeypatch.setattr(secrets, "_learnt", set())
    monkeypatch.setattr(secrets, "_variables", set())


def with_recipes(monkeypatch, folder):
    """The mirror's source is what the recipes in `folder` pin, and not all of PyTorch."""
    monkeypatch.setattr(mirror, "RECIPES", folder)
