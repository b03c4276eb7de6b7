import io
import json
import os
import shutil
import sys
import tarfile
import zipfile
from pathlib import Path

import pytest
from support.files import write
from support.running import run_program

from torchkiln import api
from torchkiln.api import KilnError
from torchkiln.cache import pypi, rules, venvs
from torchkiln.core.shell import Shell
from torchkiln.model import lockfile

PYTHON = Path(sys.executable)
WANTED = pypi.Wanted(PYTHON, ("tool",))


@pytest.fixture
def index(site):
    site.add_wheel("library", "1.0")
    site.add_wheel("tool", "1.0", ["library"])
    return site


def library_of(python):
    return run_program([python, "-c", "import tool, library; print(library.VERSION)"]).stdout.strip()


def test_the_newest_python_of_the_right_kind_is_found(tmp_path, monkeypatch):
    monkeypatch.setenv("PYENV_ROOT", str(tmp_path))
    for name in (
        "3.98.9/bin/python3.98",
        "3.98.11/bin/python3.98",
        *(f"3.98.12t/bin/python3.98{t}" for t in ("", "t")),
    ):
        (tmp_path / "versions" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "versions" / name).touch()
    assert venvs.find_python(api.load(), "3.98") == tmp_path / "versions/3.98.11/bin/python3.98"
    assert venvs.find_python(api.load(), "3.98t") == tmp_path / "versions/3.98.12t/bin/python3.98t"


@pytest.mark.linux
def test_uv_fetches_a_python_that_is_absent_and_never_offline(tmp_path, monkeypatch):
    major, minor, patch = sys.version_info[:3]
    version, settings = f"{major}.{minor}", "_sysconfigdata__linux_x86_64-linux-gnu.py"
    header = "# system configuration generated and used by the sysconfig module"
    files = {
        f"bin/python{version}": f'#!/bin/sh\nexec {PYTHON.resolve()} "$@"\n',
        f"lib/python{version}/{settings}": f"{header}\nbuild_time_vars = {{}}\n",
    }
    write(tmp_path / "python", files)
    (tmp_path / f"python/bin/python{version}").chmod(0o755)
    archive = Path(shutil.make_archive(tmp_path / "cpython", "gztar", tmp_path, "python"))
    row = {"name": "cpython", "arch": {"family": "x86_64"}, "os": "linux", "libc": "gnu", "url": archive.as_uri()}
    write(tmp_path, {"list.json": json.dumps({"one": row | {"major": major, "minor": minor, "patch": patch}})})
    monkeypatch.setenv("UV_PYTHON_DOWNLOADS_JSON_URL", str(tmp_path / "list.json"))
    monkeypatch.setenv("UV_PYTHON_INSTALL_DIR", str(tmp_path / "installed"))
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("PYENV_ROOT", str(tmp_path))
    monkeypatch.setattr(venvs, "RUNNING_VERSION", "3.99")
    offline = api.load().obeying(offline=True)
    with pytest.raises(rules.Absent, match=f"Python {version}"):
        venvs.find_python(offline, version)
    assert not list(tmp_path.glob("installed/cpython-*"))
    assert run_program([venvs.find_python(api.load(), version), "-c", "print(6 * 7)"]).stdout == "42\n"
    assert list(tmp_path.glob("installed/cpython-*"))
    with pytest.raises(KilnError) as refused:
        venvs.find_python(api.load(), "3.98")
    assert "UV_PYTHON_INSTALL_MIRROR" in refused.value.remedy


def test_an_environment_is_kept_until_it_is_damaged(index, tmp_path):
    ctx = api.load()
    venv = tmp_path / "venv"
    assert library_of(venvs.ensure(ctx, venv, PYTHON, ["tool"])) == "1.0"
    (venv / "mark").touch()
    index.add_wheel("library", "2.0")
    index.requests.clear()
    venvs.ensure(ctx, venv, PYTHON, ["tool"])
    assert (venv / "mark").exists()
    os.truncate(next(venv.rglob("library.py")), 3)
    assert library_of(venvs.ensure(ctx, venv, PYTHON, ["tool"])) == "1.0" and not index.requests


def test_a_damaged_wheel_is_named_offline_and_replaced_online(index, tmp_path):
    ctx = api.load()
    os.truncate(pypi.obtain(ctx, WANTED)[0], 30)
    offline = ctx.obeying(offline=True)
    with pytest.raises(rules.Absent, match=r"library-1\.0-py3-none-any\.whl"):
        venvs.ensure(offline, tmp_path / "venv", PYTHON, ["tool"])
    assert library_of(venvs.ensure(ctx, tmp_path / "venv", PYTHON, ["tool"])) == "1.0"


def test_a_wheel_that_the_index_has_changed_is_not_installed_another_way(index, tmp_path):
    ctx = api.load()
    pypi.packages_of(ctx, WANTED)
    changed = io.BytesIO(index.files["/files/library-1.0-py3-none-any.whl"])
    with zipfile.ZipFile(changed, "a") as archive:
        archive.comment = b"changed"
    index.files["/files/library-1.0-py3-none-any.whl"] = changed.getvalue()
    with pytest.raises(KilnError, match="but the pin is"):
        venvs.ensure(ctx, tmp_path / "venv", PYTHON, ["tool"])
    assert not list(tmp_path.glob("venv/**/library.py"))


def test_a_package_with_no_wheel_is_built_from_its_source(site, tmp_path):
    site.add_wheel("tool", "1.0", ["library"])
    name = site.add_wheel("library", "3.0")
    wheel = site.files.pop(f"/files/{name}")
    backend = f"""
def build_wheel(folder, *_, **__):
    with open(folder + "/{name}", "wb") as stream:
        stream.write({wheel!r})
    return "{name}"
"""
    system = "[build-system]\nrequires = []\nbuild-backend = 'backend'\nbackend-path = ['.']\n"
    write(tmp_path / "library-3.0", {"backend.py": backend, "pyproject.toml": system})
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        archive.add(tmp_path / "library-3.0", "library-3.0")
    site.files["/files/library-3.0.tar.gz"] = packed.getvalue()
    site.files["/simple/library/"] = b'<a href="../../files/library-3.0.tar.gz">library-3.0.tar.gz</a>'
    assert library_of(venvs.ensure(api.load(), tmp_path / "venv", PYTHON, ["tool"])) == "3.0"


def test_a_copied_cache_serves_any_install_offline(index, cache, tmp_path, monkeypatch):
    pypi.obtain(api.load(), WANTED)
    index.add_wheel("other", "1.0")
    index.requests.clear()
    monkeypatch.setenv("TORCHKILN_CACHE", str(shutil.move(cache, tmp_path / "another place")))
    offline = api.load().obeying(offline=True)
    python = venvs.create(offline, tmp_path / "venv", PYTHON)
    venvs.install(offline, python, ["tool"])
    with pytest.raises(KilnError, match="other") as refusal:
        venvs.install(offline, python, ["other"])
    assert library_of(python) == "1.0" and "torchkiln fetch" in refusal.value.remedy and not index.requests


def lock_of_now():
    locked = lockfile.PythonEnvironment(
        name="build",
        interpreter=WANTED.interpreter(Shell.here()),
        requirements=("tool",),
        packages=pypi.solve(api.load(), WANTED),
    )
    source = lockfile.Source(kind="path", release="2.7.0", sha256="0" * 64)
    return lockfile.Lock(host="any", source=source, conda=(), python=(locked,))


def test_a_lock_decides_the_version_and_the_bytes(index, cache, tmp_path):
    ctx = api.load()
    lock = lock_of_now()
    index.add_wheel("library", "2.0")
    assert library_of(venvs.ensure(ctx, tmp_path / "venv", PYTHON, ["tool"])) == "2.0"
    locked = ctx.obeying(lock=lock)
    assert library_of(venvs.ensure(locked, tmp_path / "venv", PYTHON, ["tool"])) == "1.0"
    venvs.install(locked, python := venvs.create(locked, tmp_path / "plain", PYTHON), ["tool"])
    assert library_of(python) == "1.0"
    shutil.rmtree(pypi.folder(locked))
    index.files["/files/library-1.0-py3-none-any.whl"] += b"!"
    with pytest.raises(KilnError):
        pypi.obtain(locked, WANTED)


def test_a_plain_folder_of_wheels_can_stand_for_the_index(site, tmp_path, monkeypatch):
    name = site.add_wheel("tool", "3.0")
    (tmp_path / "house").mkdir()
    (tmp_path / "house" / name).write_bytes(site.files[f"/files/{name}"])
    site.files.clear()
    monkeypatch.setenv("UV_FIND_LINKS", str(tmp_path / "house"))
    assert [path.name for path in pypi.obtain(api.load(), WANTED)] == [name]


def test_a_replaced_wheel_is_not_installed_offline_and_no_other_stands_in(index, tmp_path):
    ctx = api.load()
    pypi.obtain(ctx, WANTED)
    index.add_wheel("library", "2.0")
    (newer,) = pypi.obtain(ctx, pypi.Wanted(PYTHON, ("library",)))
    with zipfile.ZipFile(newer, "a") as archive:
        archive.writestr("added.py", "")
    offline = ctx.obeying(offline=True)
    with pytest.raises(KilnError, match=r"(?s)mismatch.*library") as refusal:
        venvs.install(offline, venvs.create(offline, tmp_path / "venv", PYTHON), ["tool"])
    assert "torchkiln fetch" in refusal.value.remedy and not list(tmp_path.glob("venv/**/library.py"))


def test_a_wheel_that_was_never_fetched_is_not_installed_offline(index, tmp_path, monkeypatch):
    pypi.obtain(api.load(), WANTED)
    name = index.add_wheel("library", "2.0")
    (pypi.folder(api.load()) / name).write_bytes(index.files[f"/files/{name}"])
    (tmp_path / "uv.toml").write_text(f"find-links = ['{pypi.folder(api.load())}']")
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("UV_NO_CONFIG")
    monkeypatch.setenv("UV_FIND_LINKS", str(pypi.folder(api.load())))
    offline = api.load().obeying(offline=True)
    venvs.install(offline, python := venvs.create(offline, tmp_path / "venv", PYTHON), ["tool"])
    assert library_of(python) == "1.0"


def test_what_a_lock_fetched_is_installed_offline_without_the_lock(index, tmp_path):
    ctx = api.load()
    locked = ctx.obeying(lock=lock_of_now())
    pypi.obtain(locked, WANTED)
    offline = ctx.obeying(offline=True)
    venvs.install(offline, python := venvs.create(offline, tmp_path / "venv", PYTHON), ["tool"])
    assert library_of(python) == "1.0"
