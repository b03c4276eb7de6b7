"""Audit published packages whose contents are known, and compare: ``nox -s corpus -- [--small]``

corpus.json lists them, with what readelf, llvm-readobj and NVIDIA's cuobjdump find in each. The packages
are those of the PyTorch project on PyPI and of conda-forge.
"""

import argparse
import json
import sys
from pathlib import Path
from typing import Any

from torchkiln.core import console, process
from torchkiln.fetch import download

SMALL_BYTES = 100 * 10**6


def rows() -> list[dict[str, Any]]:
    return json.loads(Path(__file__).with_name("corpus.json").read_text(encoding="utf-8"))


def fetch(name: str) -> Path:
    row = next(row for row in rows() if row["file"] == name)
    if "pip" in row["get"]:
        return download.from_index("torch", name, row["sha256"])
    return download.from_conda(row["get"]["platform"], name, row["sha256"])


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
    command = [sys.executable, "-m", "torchkiln", "audit", fetch(row["file"]), "--format", "json"]
    return mistakes(row, json.loads(process.run(command, check=False).stdout)["artifacts"][0])


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(prog="nox -s corpus --", description=__doc__)
    parser.add_argument("--small", action="store_true", help="only packages under 100 MB")
    small = parser.parse_args(argv).small
    wrong = 0
    for row in (row for row in rows() if not small or row["bytes"] < SMALL_BYTES):
        found = check(row)
        wrong += bool(found)
        console.print_text("\n    ".join([f"{'WRONG' if found else 'ok   '} {row['file']}", *found]))
    return int(wrong > 0)
