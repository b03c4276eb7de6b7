"""A web server on loopback, with a small conda channel and a small Python index behind it."""

import hashlib
import http.server
import io
import json
import tarfile
import threading
import time
import zipfile
from contextlib import contextmanager, suppress
from typing import NamedTuple

PLACEHOLDER = "/opt/placeholder" + "_placehold" * 20


def sha256(data):
    return hashlib.sha256(data).hexdigest()


class Request(NamedTuple):
    path: str
    login: str | None
    time: float


class Site:
    """It serves `files`. A function in `answers` takes the next request instead."""

    def __init__(self):
        self.files, self.answers, self.requests, self.address = {}, [], [], ""
        self._conda = {}
        self._index_channel()

    def add_conda(self, name, version, files, depends=()):
        """A file that holds PLACEHOLDER gets the prefix's path in its place."""
        index = {"name": name, "version": version, "build": "0", "build_number": 0, "depends": list(depends)}
        index |= {"subdir": "noarch", "noarch": "generic", "license": "MIT"}
        paths = [
            {"_path": path, "path_type": "hardlink", "sha256": sha256(text.encode()), "size_in_bytes": len(text)}
            | ({"prefix_placeholder": PLACEHOLDER, "file_mode": "text"} if PLACEHOLDER in text else {})
            for path, text in files.items()
        ]
        info = {
            "info/index.json": json.dumps(index),
            "info/paths.json": json.dumps({"paths": paths, "paths_version": 1}),
            "info/licenses/LICENSE": f"The licence of {name}",
        }
        packed = io.BytesIO()
        with tarfile.open(fileobj=packed, mode="w:bz2") as archive:
            for path, text in (info | files).items():
                member = tarfile.TarInfo(path)
                member.size = len(text)
                archive.addfile(member, io.BytesIO(text.encode()))
        file_name = f"{name}-{version}-0.tar.bz2"
        self.files[f"/channel/noarch/{file_name}"] = packed.getvalue()
        self._conda[file_name] = index | {"sha256": sha256(packed.getvalue()), "size": len(packed.getvalue())}
        self._index_channel()

    def _index_channel(self):
        self.files["/channel/noarch/repodata.json"] = json.dumps({"packages": self._conda}).encode()

    def add_wheel(self, name, version, requires=()):
        info, packed = f"{name}-{version}.dist-info", io.BytesIO()
        fields = [f"Name: {name}", f"Version: {version}", *(f"Requires-Dist: {line}" for line in requires)]
        with zipfile.ZipFile(packed, "w") as archive:
            archive.writestr(f"{name}.py", f"VERSION = {version!r}\n")
            archive.writestr(f"{info}/METADATA", "\n".join(["Metadata-Version: 2.1", *fields, ""]))
            archive.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
            archive.writestr(f"{info}/RECORD", "".join(f"{path},,\n" for path in archive.namelist()))
        file_name, data = f"{name}-{version}-py3-none-any.whl", packed.getvalue()
        self.files[f"/files/{file_name}"] = data
        link = f'<a href="../../files/{file_name}#sha256={sha256(data)}">{file_name}</a>'
        self.files[f"/simple/{name}/"] = self.files.get(f"/simple/{name}/", b"") + link.encode()
        return file_name


@contextmanager
def site():
    served = Site()

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            served.requests.append(Request(self.path, self.headers["Authorization"], time.monotonic()))
            with suppress(ConnectionError):
                if served.answers:
                    served.answers.pop(0)(self)
                else:
                    self.reply(200 if self.path in served.files else 404, served.files.get(self.path, b""))

        do_HEAD = do_GET

        def reply(self, status, body=b"", headers=None):
            self.send_response(status)
            usual = {"Content-Length": len(body), "Content-Type": "text/html", "Cache-Control": "no-store"}
            for name, value in (usual | (headers or {})).items():
                self.send_header(name, str(value))
            self.end_headers()
            if self.command == "GET":
                self.wfile.write(body)

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        served.address = f"http://127.0.0.1:{server.server_port}"
        try:
            yield served
        finally:
            server.shutdown()
