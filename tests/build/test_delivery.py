import json
import os
import zipfile

import pytest
from support.files import sha256, write

pytestmark = pytest.mark.linux


def test_the_output_folder_through_a_series_of_builds(project, tmp_path):
    out, header = project.path / "dist/linux-cpu", tmp_path / "installed.h"
    header.write_text('#define WORD "FIRST_WORD"\n')
    project.torchkiln("build", "linux-cpu", "--stop-after=source")
    source = project.tree / "c10/Text.cpp"
    sound = f'{source.read_text()}#include "{header}"\nC10_EXPORT const char* word() {{ return WORD; }}\n'
    source.write_text(sound)
    project.torchkiln("build", "linux-cpu")
    (wheel,) = project.wheels("linux-cpu")
    first, record = sha256(wheel), (out / "build.json").read_text()
    run = dict.fromkeys(("subject", "key", "run_id", "label"), "") | {"sha256": first}
    write(out, {"test-smoke/results.json": json.dumps({"runs": [run]})})

    # A record of a later format is left alone.
    (out / "build.json").write_text(later := json.dumps(json.loads(record) | {"schema": 99}))
    assert "Upgrade" in project.torchkiln("build", "linux-cpu", status=2).stderr
    assert ((out / "build.json").read_text(), sha256(wheel)) == (later, first)
    (out / "build.json").write_text(record)

    # After a build that fails, the old wheel is kept, but no later stage takes it.
    source.write_text(f"{sound}#error on purpose\n")
    project.torchkiln("build", "linux-cpu", status=1)
    (kept,) = out.glob("previous/*/*.whl")
    assert (sha256(kept), (kept.parent / "test-smoke").is_dir()) == (first, True)
    assert sorted(path.name for path in out.glob("[!.]*")) == ["logs", "previous", "unfinished.txt"]
    assert kept.name in project.torchkiln("audit", status=2).stderr

    # A header of the machine is replaced under its old time, as package managers do.
    source.write_text(sound)
    status = header.stat()
    header.write_text('#define WORD "OTHER_WORD"\n')
    os.utime(header, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert f"{header} has changed" in project.torchkiln("build", "linux-cpu").stderr
    assert b"OTHER_WORD" in zipfile.ZipFile(wheel).read("torch/lib/libc10.so")
    assert not {"previous", "unfinished.txt", "test-smoke"} & {path.name for path in out.iterdir()}
