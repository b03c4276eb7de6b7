"""One of nvcc's steps (cudafe++, cicc or ptxas), with its results kept in ccache.

This file runs as a program, with the standard library alone: ``nvcc_step.py CCACHE IDENTITY TOOL WRAPPER ARGUMENTS``.
ccache keeps one output for one input. So the input that it sees is a digest of all that the step reads, the output is
an archive of all that the step writes, and the compiler that it calls on a miss is WRAPPER, which runs this file again.
"""

import hashlib
import json
import os
import re
import subprocess
import sys
import tempfile
import zipfile
from itertools import pairwise
from pathlib import Path

_COMMAND = "TORCHKILN_NVCC_STEP"
# As in build/scripts/remote.py.
FARM, REMOTE, _AS_IT_IS = "TORCHKILN_FARM", "torchkiln-remote", "--as-it-is"
# With several architectures, nvcc puts theirs into the names of its files.
_ARCHITECTURE = re.compile(r"\.(compute|sm)_\d+[a-z]?(?=\.)")
_GENERATED_CODE = (".c", ".cpp", ".gpu")
_OF_THE_OUTER_CALL = ("CCACHE_DISABLE", "CCACHE_PREFIX", "CCACHE_STATSLOG")
STATISTICS = "ccache-statistics.log"


def _in_any_folder(arguments: list[str]) -> list[str]:
    """The source's absolute path goes into the names of file-local symbols. Its path as given serves as well."""
    given = dict(pairwise(arguments))
    if name := given.get("--orig_src_file_name"):
        return [name if word == given.get("--orig_src_path_name") else word for word in arguments]
    return arguments


def _is_file(word: str) -> bool:
    return os.path.isfile(word)  # noqa: PTH113, as pathlib raises for an option that is too long to be a name


def _key(arguments: list[str]) -> str:
    contents = [hashlib.sha256(Path(word).read_bytes()).hexdigest() for word in arguments if _is_file(word)]
    return json.dumps([[_ARCHITECTURE.sub("", word) for word in arguments], contents])


def _stamps(arguments: list[str]) -> list[int | None]:
    return [Path(word).stat().st_mtime_ns if _is_file(word) else None for word in arguments]


def _run_and_pack(tool: str, arguments: list[str], archive: str) -> int:
    before = _stamps(arguments)
    launcher = [REMOTE, _AS_IT_IS] if FARM in os.environ else []
    status = subprocess.call([*launcher, tool, *arguments])
    if status < 0:  # In nvcc's own words, by which a build knows that memory ran out.
        sys.stderr.write(f"{Path(tool).name} died due to signal {-status}\n")
    if status:
        return abs(status)
    with zipfile.ZipFile(archive, "w") as packed:
        packed.writestr("arguments", json.dumps(arguments))
        for position, (old, new) in enumerate(zip(before, _stamps(arguments), strict=True)):
            if new not in (None, old):
                packed.writestr(str(position), Path(arguments[position]).read_bytes())
    return 0


def _unpack(archive: Path, arguments: list[str]) -> None:
    with zipfile.ZipFile(archive) as packed:
        pairs = zip(json.loads(packed.read("arguments")), arguments, strict=True)
        renamed = {Path(old).name.encode(): Path(new).name.encode() for old, new in pairs if old != new}
        for position in packed.namelist()[1:]:
            path, content = Path(arguments[int(position)]), packed.read(position)
            if path.suffix in _GENERATED_CODE:
                for old, new in renamed.items():
                    content = content.replace(old, new)
            path.write_bytes(content)


def main(ccache: str, identity: str, tool: str, wrapper: str, *given: str) -> int:
    if command := os.environ.get(_COMMAND):
        return _run_and_pack(tool, json.loads(command), given[given.index("-o") + 1])
    arguments = _in_any_folder(list(given))
    env = {name: value for name, value in os.environ.items() if name not in _OF_THE_OUTER_CALL}
    with tempfile.TemporaryDirectory(dir=Path(wrapper).parent) as scratch:
        key, archive = Path(scratch, "step.i"), Path(scratch, "step.o")
        key.write_text(hashlib.sha256(_key(arguments).encode()).hexdigest())
        settings = [f"compiler_check=string:{identity}", "compiler_type=other", "direct_mode=false"]
        settings.append(f"stats_log={Path(wrapper).with_name(STATISTICS)}")
        call = [ccache, *settings, wrapper, "-c", str(key), "-o", str(archive)]
        if status := subprocess.call(call, env=env | {_COMMAND: json.dumps(arguments)}):
            return status
        _unpack(archive, arguments)
    return 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
