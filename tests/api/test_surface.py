"""Tests meet torchkiln where users do, so that moving code breaks none of them."""

import ast

from support.miniature import REPOSITORY

PUBLIC = ("torchkiln.api", "torchkiln.cli", "torchkiln.__version__")


def imported(path):
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def is_inner(name):
    return name.startswith("torchkiln.") and name not in PUBLIC and not name.startswith("torchkiln.api.")


def test_only_unit_tests_and_helpers_import_an_inner_module():
    tests = REPOSITORY / "tests"
    reaching = {path for path in tests.rglob("*.py") if any(map(is_inner, imported(path)))}
    assert {path.relative_to(tests).parts[0] for path in reaching} == {"support", "unit"}, reaching
