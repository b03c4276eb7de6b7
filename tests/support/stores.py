"""Real HTTPS and S3 servers on loopback, for the shared compiler cache."""

from contextlib import contextmanager

from support import servers, tools

KEYS = {"AWS_ACCESS_KEY_ID": "kiln", "AWS_SECRET_ACCESS_KEY": "Sesame/0pen+Wide"}
PASSWORD = "Hunter2Hunter2"


@contextmanager
def rclone(protocol, folder, *options):
    program, port = tools.from_conda("rclone", ["rclone"]) / "bin/rclone", servers.free_port()
    folder.mkdir(parents=True, exist_ok=True)
    with servers.serving(port, program, "serve", protocol, folder, "--config=", f"--addr=127.0.0.1:{port}", *options):
        yield f"127.0.0.1:{port}"


def s3(folder):
    (folder / "bucket").mkdir(parents=True)
    return rclone("s3", folder, f"--auth-key={','.join(KEYS.values())}")
