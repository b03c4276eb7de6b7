import base64
import threading
from functools import partial

import pytest
from support import indexes

from torchkiln import api
from torchkiln.api import KilnError, UsageError
from torchkiln.cache import download, rules

DATA = b"a pinned file" * 1000
SHA256 = indexes.sha256(DATA)


@pytest.fixture(autouse=True)
def served(site):
    site.files["/debian/pool/a%2Bb.tar"] = DATA


def get(ctx=None):
    return download.from_debian(ctx or api.load(), "pool/a+b.tar", SHA256)


def with_login(site, login):
    return site.address.replace("://", f"://{login}@")


def test_a_file_is_fetched_once_and_again_when_it_is_damaged(site):
    path = get()
    assert get().read_bytes() == DATA and len(site.requests) == 1
    path.write_bytes(DATA[:10])
    assert get().read_bytes() == DATA and len(site.requests) == 2


def test_a_changed_file_is_refused_and_not_kept(site, cache):
    site.answers = [lambda request: request.reply(200, b"something else")]
    with pytest.raises(KilnError, match=f"the pin is {SHA256}"):
        get()
    assert not list(cache.rglob("a+b.tar"))


def test_a_login_is_sent_to_its_own_server_alone(site, monkeypatch):
    monkeypatch.setenv(download.DEBIAN_VARIABLE, with_login(site, "me:p%2F%C3%A4%40ss") + "/debian")
    with indexes.site() as other:
        other.files["/moved"] = DATA
        site.answers = [lambda request: request.reply(302, headers={"Location": f"{other.address}/moved"})]
        assert get().read_bytes() == DATA
    assert site.requests[0].login == "Basic " + base64.b64encode("me:p/ä@ss".encode()).decode()
    assert [request.login for request in other.requests] == [None]


def test_the_login_of_an_index_goes_with_its_files(site, monkeypatch):
    monkeypatch.setenv(download.INDEX_VARIABLE, with_login(site, "me:secret") + "/simple")
    name = site.add_wheel("one", "1.0")
    assert download.from_index(api.load(), "one", name, indexes.sha256(site.files[f"/files/{name}"])).name == name
    assert [bool(request.login) for request in site.requests] == [True, True]


def test_an_address_that_cannot_be_read_is_not_repeated(site, monkeypatch):
    monkeypatch.setenv(download.DEBIAN_VARIABLE, with_login(site, "me:front/back"))
    with pytest.raises(UsageError, match=download.DEBIAN_VARIABLE) as refusal:
        get()
    assert "front" not in f"{refusal.value} {refusal.value.remedy}" and not site.requests


def test_a_pause_that_the_server_asks_for_is_kept(site):
    site.answers = [lambda request: request.reply(429, headers={"Retry-After": 1})]
    assert get().read_bytes() == DATA
    assert site.requests[1].time - site.requests[0].time >= 1


def test_a_long_pause_is_reported_and_not_cut_short(site):
    site.answers = [lambda request: request.reply(503, headers={"Retry-After": 7200})]
    with pytest.raises(KilnError, match="a pause of 2h00m"):
        get()
    assert len(site.requests) == 1


def test_a_pause_that_cannot_be_read_is_ignored(site):
    site.answers = [lambda request: request.reply(503, headers={"Retry-After": "soon"})]
    assert get().read_bytes() == DATA


def test_a_reply_that_breaks_off_is_begun_again(site):
    def breaks_off(request):
        request.reply(200, DATA[:100], {"Content-Length": len(DATA)})

    site.answers = [breaks_off] * download.ATTEMPTS
    with pytest.raises(KilnError, match="closed early"):
        get()
    site.answers = [breaks_off] * (download.ATTEMPTS - 1)
    assert get().read_bytes() == DATA


@pytest.mark.parametrize("spelled", [str, lambda path: path.as_uri()])
def test_a_folder_is_a_mirror(spelled, site, tmp_path, monkeypatch):
    pool = tmp_path / "my mirror" / "pool"
    pool.mkdir(parents=True)
    monkeypatch.setenv(download.DEBIAN_VARIABLE, spelled(pool.parent))
    with pytest.raises(KilnError, match="is gone"):
        get()
    (pool / "a+b.tar").write_bytes(DATA)
    assert get().read_bytes() == DATA and not site.requests


def test_a_file_that_has_left_the_archive_comes_from_the_snapshot(site, monkeypatch):
    site.files = {"/snapshot/pool/a%2Bb.tar": DATA}
    monkeypatch.setattr(download, "SNAPSHOT", f"{site.address}/snapshot")
    with pytest.raises(KilnError, match="is gone") as refusal:
        get()
    assert download.SNAPSHOT_VARIABLE in refusal.value.remedy and len(site.requests) == 1
    monkeypatch.setattr(download, "DEBIAN", f"{site.address}/debian")
    monkeypatch.delenv(download.DEBIAN_VARIABLE)
    assert get().read_bytes() == DATA


def test_offline_every_absent_file_is_named_and_no_server_is_asked(site):
    ctx = api.load()
    get()
    others = [partial(download.from_debian, pool_path=f"pool/{name}.tar", sha256="0" * 64) for name in "cd"]
    offline = ctx.obeying(offline=True)
    with pytest.raises(rules.Absent) as absent:
        download.together(offline, [others[0], get, others[1]])
    assert absent.value.what == ("c.tar", "d.tar") and len(site.requests) == 1


def test_a_failure_does_not_wait_for_a_slow_download(site, cache):
    began, ended = threading.Event(), threading.Event()

    def stalls(request):
        request.reply(200, DATA[:100], {"Content-Length": len(DATA)})
        began.set()
        ended.wait()

    def fails(_):
        began.wait()
        raise KilnError("no")

    site.answers = [stalls]
    try:
        with pytest.raises(KilnError, match=r"^no$"):
            download.together(api.load(), [fails, get])
        assert not list(cache.rglob("a+b.tar"))
    finally:
        ended.set()
