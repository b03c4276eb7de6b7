import os

import pytest
from support.small_wheels import write

from torchkiln import api
from torchkiln.api import _damage
from torchkiln.api._context import in_context
from torchkiln.build import _guard, workspace
from torchkiln.fetch import _manifest

SOURCE, BUILD = "sources/mirror-2.6.0-0123abcd", "builds/linux-cpu-release-0123abcd"
FILES = [f"{SOURCE}/setup.py", f"{BUILD}/venv/six.py", f"{BUILD}/build/a.o", f"{BUILD}/src/a.cpp"]


@pytest.mark.parametrize("name", FILES)
def test_a_file_cut_short_is_named_with_a_folder_that_holds_it(tmp_path, name):
    ctx = api.load(tmp_path, {"TORCHKILN_CACHE": str(tmp_path)})
    plan = api.plan(ctx, "linux-cpu", api.Overrides(source="mirror"))

    @in_context
    def fill(_):
        with workspace.opened(tmp_path / BUILD) as opened, _guard.guarded(opened):
            write(tmp_path, dict.fromkeys(FILES, "whole"))
        _manifest.seal(tmp_path / SOURCE)
        _manifest.seal(opened.venv, "any key")

    found = in_context(lambda _: list(_damage.found(plan, api.Run())))
    fill(ctx)
    assert found(ctx) == []
    status = (path := tmp_path / name).stat()
    os.truncate(path, 2)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    ((fault, remedy),) = found(ctx)
    assert path.name in fault
    assert any(f"repairs {folder};" in remedy for folder in path.parents[:2])
