"""Files that a test writes or compares."""

import hashlib


def write(root, contents):
    for name, content in contents.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content.encode() if isinstance(content, str) else content)


def write_script(path, text):
    write(path.parent, {path.name: text})
    path.chmod(0o755)
    return path


def append(path, text):
    path.write_text(path.read_text() + text)


def sha256(path):
    return hashlib.sha256(path.read_bytes()).hexdigest()
