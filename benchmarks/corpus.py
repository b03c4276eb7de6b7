"""Audit published packages whose contents are known, and compare: ``nox -s corpus -- [OPTION]``

corpus.json lists them, with what readelf, llvm-readobj and NVIDIA's cuobjdump find in each. The packages
are those of the PyTorch project on PyPI and of conda-forge. corpus_pairs.json has extensions beside a torch, with
what importing each pair showed.
"""

import argparse
import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks import corpus_stack
from torchkiln import api
from torchkiln.cache import download
from torchkiln.core import console, process
from torchkiln.core.shell import Shell

SMALL_BYTES = 100 * 10**6


def rows() -> list[dict[str, Any]]:
    return json.loads(Path(__file__).with_name("corpus.json").read_text(encoding="utf-8"))


def _pairs() -> dict[str, Any]:
    return json.loads(Path(__file__).with_name("corpus_pairs.json").read_text(encoding="utf-8"))


def fetch(name: str) -> Path:
    ctx = api.load()
    row = next(row for row in (*rows(), *_pairs()["files"]) if row["file"] == name)
    if name.endswith(".whl"):
        return download.from_index(ctx, name.partition("-")[0], name, row["sha256"])
    return download.from_conda(ctx, row["get"]["platform"], name, row["sha256"])


def _audit(*names: str) -> list[dict[str, Any]]:
    command = [sys.executable, "-m", "torchkiln", "audit", *map(fetch, names), "--format", "json"]
    return json.loads(process.run(Shell.here(), command, check=False).stdout)["artifacts"]


def mistakes(row: dict[str, Any], audited: dict[str, Any]) -> list[str]:
    if audited["facts"] is None:
        return [audited["error"]]
    facts, known = audited["facts"], row["facts"]
    actual = {
        "cupti": facts["cupti"],
        "features": {name: facts["features"][name] for name in known["features"]},
        "gpu_code": {Path(name).name: code for name, code in facts["gpu_code"].items()},
    }
    reported = {finding["check"] for finding in audited["findings"]}
    errors = {finding["check"] for finding in audited["findings"] if finding["severity"] == "error"}
    return [
        *(f"{key} is {actual[key]}, not {known[key]}" for key in known if actual[key] != known[key]),
        *(f"{check} is silent" for check in row["reports"] if check not in reported),
        *(f"{check} reports" for check in row["silent"] if check in reported),
        *(f"{check} gives an error" for check in sorted(errors) if row["free_of_errors"]),
    ]


def check(row: dict[str, Any]) -> list[str]:
    return mistakes(row, _audit(row["file"])[0])


def _check_pairs(torch: list[str], extensions: dict[str, list[str]]) -> Iterator[tuple[str, list[str]]]:
    """`extensions` has the causes that each one's errors must name. One with none must pass."""
    audited = _audit(*torch, *extensions)
    for (name, causes), own in zip(extensions.items(), audited[len(torch) :], strict=True):
        said = " ".join(finding["message"] for finding in own["findings"] if finding["severity"] == "error")
        found = [f"no error says {cause!r}" for cause in causes if cause not in said]
        found += [f"it does not pass: {said}"] if not causes and not own["passed"] else []
        yield f"{name} beside {torch[0]}", found
    if not all(one["passed"] for one in audited[: len(torch)]):
        yield torch[0], ["it does not pass"]


def _checked(small: bool, only_pairs: bool) -> Iterator[tuple[str, list[str]]]:
    if not only_pairs:
        for row in rows():
            if not small or row["bytes"] < SMALL_BYTES:
                yield row["file"], check(row)
    if not small:
        for pairs in _pairs()["pairs"]:
            yield from _check_pairs(**pairs)


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(prog="nox -s corpus --", description=__doc__)
    choice = parser.add_mutually_exclusive_group()
    choice.add_argument("--small", action="store_true", help="only packages under 100 MB")
    choice.add_argument("--pairs", action="store_true", help="only the extensions beside a torch")
    choice.add_argument("--stack", type=Path, metavar="VENV", help="vLLM and others, installed there if absent")
    arguments, wrong = parser.parse_args(argv), 0
    stack = arguments.stack and corpus_stack.check(arguments.stack.absolute())
    for name, found in stack or _checked(arguments.small, arguments.pairs):
        wrong += bool(found)
        console.print_text("\n    ".join([f"{'WRONG' if found else 'ok   '} {name}", *found]))
    return int(wrong > 0)
