"""Look a CUDA object up by its whole command, the files that it read, and the preprocessed code of all nvcc's passes.

This file runs as a program, with the standard library alone: ``nvcc_lookup.py CCACHE IDENTITY NVCC ARGUMENTS``.
ccache's preprocessor mode will not do, as ``nvcc -E`` shows the code for one architecture and leaves out what only
the host compiles. Its depend mode alone never sees a header that has appeared.
"""

import hashlib
import os
import subprocess
import sys
import tempfile
from pathlib import Path

_OF_THE_COMPILE = ("-c", "-MD")
_OUTPUTS = ("-o", "-MT", "-MF")


def _for_preprocessing(command: list[str]) -> list[str]:
    kept, words = [], iter(command)
    for word in words:
        if word in _OUTPUTS:
            next(words)
        elif word not in _OF_THE_COMPILE:
            kept.append(word)
    return kept


def _preprocessed(command: list[str]) -> list[str]:
    """A hash of the code of each pass; none if the preprocessor fails. To list a file's headers, nvcc runs them all."""
    root = Path(os.environ["CCACHE_BASEDIR"])
    spellings = (str(root).replace("\\", "\\\\"), root.as_posix())
    with tempfile.TemporaryDirectory(prefix="passes.", dir=Path(__file__).parent) as scratch:
        listing = ["-M", "--keep", "--keep-dir", scratch, "-o", str(Path(scratch, "headers"))]
        if subprocess.run([*_for_preprocessing(command), *listing], capture_output=True, check=False).returncode:
            return []
        hashes = []
        for path in sorted(Path(scratch).glob("*.ii")):
            code = path.read_bytes()
            for spelling in spellings:
                code = code.replace(os.fsencode(spelling), b"")
            hashes.append(hashlib.sha256(code).hexdigest())
    return hashes


def main(ccache: str, identity: str, *command: str) -> int:
    passes = [] if os.environ.get("CCACHE_DISABLE") else _preprocessed(list(command))
    # The compile itself says best what is wrong with a file.
    settings = [identity + "".join(passes), "direct_mode=true", "depend_mode=true"] if passes else ["disable=true"]
    return subprocess.call([ccache, *settings, *command])


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
