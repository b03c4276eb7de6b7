"""The shared compiler cache."""

import pytest
from support.files import sha256
from support.stores import KEYS, PASSWORD, s3

from torchkiln import api
from torchkiln.api import UsageError


@pytest.mark.slow
@pytest.mark.linux
def test_a_second_machine_takes_the_whole_miniature_from_s3(project, tmp_path):
    def build(name):
        env = KEYS | {"TORCHKILN_COMPILER_CACHE": str(tmp_path / name), "AWS_ENDPOINT_URL": f"http://{host}"}
        project.torchkiln("build", "linux-cpu", "--build-dir", tmp_path / f"build-{name}", env=env)
        return project.record("linux-cpu")

    with (project.path / "torchkiln.toml").open("a") as file:
        file.write('[cache]\nremote = "s3://bucket/kiln"\n')
    with s3(tmp_path / "store") as host:
        first, second = build("first"), build("second")
    assert second.cache == {"hits": first.objects_compiled, "misses": 0}
    assert first.wheels[0].sha256 == sha256(*project.wheels("linux-cpu"))


@pytest.mark.parametrize(
    "remote",
    [
        f"ftp://kiln:{PASSWORD}@host",
        f"@bearer-token={PASSWORD}",
        f"https://host {PASSWORD}",
        f"https://kiln:{PASSWORD}@host:port",
        "https://host read-only=maybe",
        "s3://",
    ],
)
def test_a_malformed_store_is_refused_without_being_repeated(tmp_path, remote):
    with pytest.raises(UsageError, match="the remote cache's") as refusal:
        api.plan(api.load(tmp_path, {"TORCHKILN_REMOTE_CACHE": remote}), "linux-cpu")
    assert PASSWORD not in str(refusal.value)
