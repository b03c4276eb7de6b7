import os

import pytest
from support.files import write

from torchkiln import api
from torchkiln.build import guard, workspace
from torchkiln.cache import manifest
from torchkiln.commands import doctor

SOURCE, BUILD = "sources/mirror-2.6.0-0123abcd", "builds/linux-cpu-release-0123abcd"
FILES = [f"{SOURCE}/setup.py", f"{BUILD}/venv/six.py", f"{BUILD}/build/a.o", f"{BUILD}/src/a.cpp"]


@pytest.mark.parametrize("name", FILES)
def test_a_file_cut_short_is_named_with_a_folder_that_holds_it(tmp_path, name):
    ctx = api.load(tmp_path, {"TORCHKILN_CACHE": str(tmp_path)})
    plan = api.plan(ctx, "linux-cpu", api.Overrides(source="mirror"))

    with ctx.holding() as held, workspace.opened(held, tmp_path / BUILD) as opened, guard.guarded(held, opened):
        write(tmp_path, dict.fromkeys(FILES, "whole"))
    manifest.seal(tmp_path / SOURCE)
    manifest.seal(opened.venv, "any key")
    assert not list(doctor._damage(ctx, plan, api.Run()))
    status = (path := tmp_path / name).stat()
    os.truncate(path, 2)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    ((fault, remedy),) = doctor._damage(ctx, plan, api.Run())
    assert path.name in fault
    assert any(f"repairs {folder};" in remedy for folder in path.parents[:2])
