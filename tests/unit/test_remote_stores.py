"""ccache's syntax for remote stores, and the relay that takes it to HTTPS and S3."""

import os
from itertools import count
from pathlib import Path

import pytest
import requests
from hypothesis import given
from hypothesis import strategies as st
from support import tools
from support.running import run_program
from support.stores import KEYS, PASSWORD, rclone, s3

from torchkiln import api
from torchkiln.build import compiler_cache
from torchkiln.build.workspace import Workspace
from torchkiln.cache import relay
from torchkiln.model import stores


def stored(folder):
    return [path for path in folder.rglob("*") if path.is_file() and path.name != "CACHEDIR.TAG"]


@pytest.fixture
def compile_elsewhere(tmp_path):
    """Compile one file as a machine with an empty local cache would, and return whether that was a hit."""
    (tmp_path / "one.c").write_text("int one(void) { return 1; }\n")
    machines = count()
    relay.faults()

    def run(remote, **variables):
        local = tmp_path / f"machine-{next(machines)}"
        variables |= {"TORCHKILN_REMOTE_CACHE": remote, "TORCHKILN_COMPILER_CACHE": str(local)}
        ctx = api.load(tmp_path, variables)
        env = compiler_cache.environment(ctx, Workspace(tmp_path))
        assert not [value for value in env.values() if PASSWORD in value or KEYS["AWS_SECRET_ACCESS_KEY"] in value]
        env |= {"PATH": os.environ["PATH"], "CCACHE_STATSLOG": f"{local}.log"}
        run_program([tools.cmake().with_name("ccache"), "gcc", "-c", "one.c"], cwd=tmp_path, env=env)
        return bool(compiler_cache.counted(Path(f"{local}.log"))["hits"])

    return run


@pytest.mark.linux
def test_ccaches_properties_and_attributes_are_obeyed(tmp_path, compile_elsewhere):
    remote = f"file:{tmp_path}/theirs read-only file:{tmp_path}/ours @umask=002 @layout=flat"
    assert [compile_elsewhere(remote) for _ in range(2)] == [False, True]
    (entry,) = stored(tmp_path / "ours")
    assert (entry.parent.name, entry.stat().st_mode & 0o777) == ("ours", 0o664)
    assert not stored(tmp_path / "theirs")
    compile_elsewhere(f"file:{tmp_path}/theirs read-only=false", TORCHKILN_REMOTE_CACHE_READ_ONLY="1")
    assert not stored(tmp_path / "theirs")


@pytest.mark.linux
def test_an_s3_store_serves_those_who_sign_rightly(tmp_path, compile_elsewhere):
    with s3(tmp_path / "store") as host:
        remote = f"s3://bucket/kiln/* shards=a,b @endpoint=http://{host} @region=eu-north-1"
        assert [compile_elsewhere(remote, **KEYS) for _ in range(2)] == [False, True]
        assert not relay.faults()
        assert not compile_elsewhere(remote, **KEYS | {"AWS_SECRET_ACCESS_KEY": "another"})
        assert "HTTP 403" in "".join(relay.faults())
    (entry,) = stored(tmp_path / "store")
    assert entry.relative_to(tmp_path / "store/bucket/kiln").parts[0] in "ab"
    assert not compile_elsewhere(remote, **KEYS)
    assert "refused" in "".join(relay.faults())


@pytest.mark.linux
def test_an_https_store_needs_a_trusted_certificate_and_its_login(tmp_path, compile_elsewhere, monkeypatch):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    request = [tools.system("openssl", "openssl"), "req", "-x509", "-nodes", "-newkey", "ed25519", "-subj", "/CN=store"]
    run_program([*request, "-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate])
    options = (f"--key={key}", f"--cert={certificate}", "--user=kiln", f"--pass={PASSWORD}")
    with rclone("webdav", tmp_path / "store", *options) as host:
        remote = f"https://kiln:{PASSWORD}@{host} @layout=flat"
        assert not compile_elsewhere(remote)
        assert "CERTIFICATE_VERIFY_FAILED" in "".join(relay.faults())
        monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(certificate))
        assert [compile_elsewhere(remote) for _ in range(2)] == [False, True]
        assert not compile_elsewhere(f"https://{host} @layout=flat @bearer-token={PASSWORD}")
        assert "HTTP 401" in "".join(relay.faults())

        (entry,) = stored(tmp_path / "store")
        near = relay.standing_in_for(stores.parse(remote)[0], {})
        signed = {"Authorization": f"Bearer {near.setting('bearer-token')}"}
        replies = [requests.get(f"{near.url}/{entry.name}", headers=one, timeout=60) for one in (signed, {})]
        assert [reply.status_code for reply in replies] == [200, 403]


SETTINGS = st.lists(st.tuples(st.sampled_from(["umask", "layout", "bearer-token"]), st.text("ab1=:/%", max_size=6)))


@given(st.lists(st.tuples(st.sampled_from(["file:/a", "redis://u:p@h:1", "https://h/p", "s3://b"]), SETTINGS)))
def test_both_of_ccaches_spellings_mean_the_same(wanted):
    spaced = " ".join(" ".join([url, *(f"@{name}={value}" for name, value in rest)]) for url, rest in wanted)
    parsed = stores.parse(spaced)
    assert [(one.url, list(one.settings)) for one in parsed] == wanted
    assert stores.parse(" ".join(one.for_ccache() for one in parsed)) == parsed
