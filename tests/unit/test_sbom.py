"""The parts of an SBOM and their licences, for sources that take hours to build."""

import json

import pytest
from msgspec.structs import replace
from support.files import write

from torchkiln import api, source
from torchkiln.build import provenance
from torchkiln.inputs.obtain import settle
from torchkiln.model import config
from torchkiln.model.sbom import Component
from torchkiln.source import mirror
from torchkiln.wheel import cyclonedx, spdx

MIT = "Permission is hereby granted, free of charge,\nto any person obtaining a copy of this software"


ZLIB = "This software is provided 'as-is'. Altered source versions must be plainly marked as such."


BSD = "Redistributions in binary form must reproduce the above copyright notice."


def test_every_piece_of_the_assembled_source_is_listed_with_its_hash(tmp_path):
    pieces = mirror.pieces(replace(config.load(tmp_path).target("linux-cuda"), release="2.6.0")).pieces
    folders = provenance._archives(pieces)
    assert {one.sha256 for parts in folders.values() for one in parts} == {piece.sha256 for piece in pieces}
    assert folders["third_party/fmt"][0].purl == "pkg:deb/debian/fmtlib@10.1.1%2Bds1"
    assert folders["third_party/pybind11"][0].purl == "pkg:pypi/pybind11@2.13.6"
    assert folders["third_party/kineto"][0].version == "338140f58a28d599da3434ced4fd2d75dd1a213d"


@pytest.mark.parametrize(
    ("stated", "text", "expected"),
    [
        ("mit", BSD, "MIT"),
        ("BSD", f"{BSD} Its name may not be used to endorse\n * or promote products.", "BSD-3-Clause"),
        (None, f"{MIT}\n{ZLIB}", "MIT AND Zlib"),
        (None, f"Files: *\nCopyright: 2018\nLicense: BSD-2-clause\n\nFiles: debian/*\n\n{MIT}", "BSD-2-Clause"),
        ("Intel's own", "All rights reserved.", "LicenseRef-lib-site"),
    ],
)
def test_a_licence_is_the_stated_one_or_that_of_the_text(tmp_path, stated, text, expected):
    write(tmp_path, {"LICENSE.txt": text, "NOTICE": "Apache License, Version 2.0", "license.py": MIT})
    assert spdx.licence_of("lib_site", stated, spdx.texts_in(tmp_path)) == expected


def test_a_choice_of_licences_stays_a_choice():
    assert spdx.joined(["MIT AND Zlib", None, "MIT OR ISC", "Zlib"]) == "MIT AND Zlib AND (MIT OR ISC)"


def test_the_sbom_marks_a_source_that_was_modified(cache, tmp_path):
    write(tmp_path / "tree", {"version.txt": "9.1.0", "setup.py": "\n", "a.c": "upstream\n"})
    ctx = api.load(tmp_path)
    plan = settle(ctx, api.plan(ctx, "linux-cpu", api.Overrides(source="tree")))

    def notes():
        tree = source.prepare(ctx, plan.source.origin, plan.target, tmp_path / "src")
        part = provenance.of_source(ctx, plan, tree).source
        (listed,) = json.loads(cyclonedx.render(Component(role="wheel", name="torch"), [part], 0))["components"]
        return {note["name"]: note["value"] for note in listed["properties"]}

    assert "torchkiln:modified" not in notes()
    write(tmp_path / "src", {"a.c": "ours\n"})
    assert notes()["torchkiln:modified"] == "true"
