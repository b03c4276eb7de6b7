"""What is masked, and what is left as it is."""

import json
import os
import sys
import traceback
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from torchkiln import api
from torchkiln.commands.context import in_context
from torchkiln.core import console, process, secrets
from torchkiln.core.shell import Shell

FRONT, BACK = "MadeUpFront", "MadeUpBack"
pytestmark = pytest.mark.usefixtures("no_secrets_learnt")


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("see https://me:pw@host/a and more", "see https://***@host/a and more"),
        ("https://me:p/w#x@y@host/a", "https://***@host/a"),
        ("redis://:pw@host:6379", "redis://***@host:6379"),
        ("https://token@host/a.git", "https://***@host/a.git"),
        ("https://me:pw@host/t/abc/own", "https://***@host/t/***/own"),
        ("https://host/a?X-Amz-Signature=abc&b=1", "https://host/a?X-Amz-Signature=***&b=1"),
        ("http://host/a|bearer-token=abc|read-only", "http://host/a|bearer-token=***|read-only"),
        ("Authorization: Basic YWJj", "Authorization: Basic ***"),
    ],
)
def test_an_address_loses_its_credentials_and_keeps_its_server(text, shown):
    assert secrets.scrub(text) == shown


@pytest.mark.parametrize(
    "text",
    [
        "git+https://host/torch.git@v2.6.0",
        "ssh://git@host/torch.git",
        "file:///home/me@site/tree",
        "https://host/debian/pool/main/t/tensorpipe/a.tar.xz",
        "pkg:pypi/torch@2.6.0 memcpy@GLIBC_2.14 @rpath/libc10.dylib",
        "dist/linux-cpu",
    ],
)
def test_other_text_is_kept_even_if_the_password_is_a_word_in_it(text):
    with mock.patch.dict(os.environ, {"PIP_INDEX_URL": "https://me:linux@host/simple"}):
        assert secrets.scrub(text) == text


@given(
    st.sampled_from(["TORCHKILN_REMOTE_CACHE", "PIP_EXTRA_INDEX_URL", "UV_DEFAULT_INDEX", "https_proxy"]),
    st.sampled_from(["http://", "", "http:/", "http//", "https://other/simple https://"]),
    st.sampled_from("/#?@: |"),
)
def test_no_piece_of_a_malformed_address_is_shown(name, scheme, odd):
    address = f"{scheme}me:{FRONT}{odd}{BACK}@host:80x/path"
    with mock.patch.dict(os.environ, {name: address}):
        shown = secrets.scrub(f"{address} has the bad port {FRONT!r} and the path {BACK}@host")
    assert "MadeUp" not in shown
    assert "host:80x/path" in shown


def test_the_console_json_logs_and_errors_are_all_scrubbed(tmp_path, capsys):
    ctx = api.load(tmp_path, {"UV_INDEX_OWN_PASSWORD": FRONT})

    @in_context
    def leak(_, secret):
        console.warn(secret)
        console.print_json({"path": tmp_path / secret, "said": ['"http://a:b@c"']})
        process.run_logged(Shell.here(), [sys.executable, "-c", f"print({secret!r})"], tmp_path / "log")
        raise api.KilnError(secret, secret) from ValueError(secret)

    with pytest.raises(api.KilnError) as caught:
        leak(ctx, FRONT)
    out, err = capsys.readouterr()
    assert json.loads(out) == {"path": str(tmp_path / "***"), "said": ['"http://***@c"']}
    assert (err, (tmp_path / "log").read_text(), caught.value.remedy) == ("warning: ***\n", "***\n", "***")
    assert FRONT not in "".join(traceback.format_exception(caught.value))


def test_a_plain_word_is_masked_beside_its_name_and_a_switch_is_kept(tmp_path):
    options = {"SITE_PASSWORD": "linux", "USE_TOKEN": "ON", "SITE_TOKEN": FRONT}
    plan = api.plan(api.load(tmp_path), "linux-cpu", api.Overrides(options=options))
    stored = json.loads(console.to_json(plan.options))
    assert [stored[name] for name in options] == ["***", "ON", "***"]
    assert secrets.scrub(f"linux-cpu SITE_PASSWORD=linux {FRONT}") == "linux-cpu SITE_PASSWORD=*** ***"


def test_a_key_of_several_lines_is_in_no_log(tmp_path):
    secrets.learn_settings({"DEPLOY_PRIVATE_KEY": f"{FRONT}\n{BACK}"})
    process.run_logged(Shell.here(), [sys.executable, "-c", f"print({FRONT!r}); print({BACK!r})"], tmp_path / "log")
    assert (tmp_path / "log").read_text() == "***\n***\n"
