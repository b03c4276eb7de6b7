"""A copy of a wheel with a change in it, and a true RECORD."""

import base64
import hashlib
import re
import tempfile
import zipfile
from contextlib import contextmanager
from pathlib import Path

from support.small_wheels import unpack


class Opened:
    def __init__(self, root, file_name):
        self.root, self.torch, self.lib = root, root / "torch", root / "torch/lib"
        self.name, self.version, self.python, self.abi, self.platform = file_name.removesuffix(".whl").split("-")

    @property
    def dist_info(self):
        return self.root / f"{self.name}-{self.version}.dist-info"

    def edit_metadata(self, pattern, replacement):
        path = self.dist_info / "METADATA"
        path.write_text(re.sub(pattern, replacement, path.read_text("utf-8")), "utf-8")

    def set_version(self, version):
        self.edit_metadata(r"(?m)^Version: .*", f"Version: {version}")
        before, self.version = self.dist_info, version
        before.rename(self.dist_info)

    def pack(self, folder):
        tag = f"{self.python}-{self.abi}-{self.platform}"
        stated, record = self.dist_info / "WHEEL", self.dist_info / "RECORD"
        stated.write_text(re.sub(r"(?m)^Tag: .*", f"Tag: {tag}", stated.read_text()))
        record.unlink()
        members = {path.relative_to(self.root).as_posix(): path for path in sorted(self.root.rglob("*"))}
        packed, rows = folder / f"{self.name}-{self.version}-{tag}.whl", []
        with zipfile.ZipFile(packed, "w") as archive:
            for name, path in members.items():
                if path.is_file():
                    archive.write(path, name)
                    digest = base64.urlsafe_b64encode(hashlib.sha256(path.read_bytes()).digest())
                    rows.append(f"{name},sha256={digest.decode().rstrip('=')},{path.stat().st_size}\n")
            name = record.relative_to(self.root).as_posix()
            archive.writestr(name, "".join([*rows, f"{name},,\n"]))
        return packed


@contextmanager
def unpacked(wheel):
    with tempfile.TemporaryDirectory() as scratch:
        yield Opened(unpack(wheel, Path(scratch)), wheel.name)


def edited(wheel, folder, change):
    """Return the copy, which is in `folder`. `change` is given the unpacked wheel."""
    folder.mkdir(parents=True, exist_ok=True)
    with unpacked(wheel) as opened:
        change(opened)
        return opened.pack(folder)
