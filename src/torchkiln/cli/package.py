"""``torchkiln package``"""

import argparse
from pathlib import Path
from typing import get_args

from torchkiln import api
from torchkiln.cli import add_format
from torchkiln.commands.package import Form
from torchkiln.core import console, files


def _supplier(text: str) -> tuple[str, str]:
    soname, _, spec = map(str.strip, text.partition("="))
    if not (soname and spec):
        raise argparse.ArgumentTypeError(f"{text!r} is not like 'libfoo.so.1=foo >=1.2'")
    return soname, spec


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "artifacts",
        nargs="*",
        type=Path,
        metavar="ARTIFACT",
        help="wheels of torch and of its extensions; default: those of the last build",
    )
    add("--as", dest="form", type=str.lower, choices=get_args(Form), required=True, help="the kind of package")
    add("--target", help="judge the package against this target, with its waivers; default: the build's")
    add("--out", type=Path, metavar="DIR", help="for the packages; default: dist/conda, dist/libtorch or dist/module")
    add(
        "--build-number",
        type=int,
        choices=range(100),
        default=0,
        metavar="0..99",
        help="of a conda package; default: 0",
    )
    add(
        "--depends",
        type=_supplier,
        action="append",
        default=[],
        metavar="SONAME=SPEC",
        help="conda only: the package that has a library which a wheel leaves outside; may be repeated",
    )
    add("--bundle-cupti", action="store_true", help="libtorch only: include CUPTI under its soname")
    add("--cuda-home", type=Path, metavar="DIR", help="take that CUPTI from this toolkit")
    add("--python", type=Path, metavar="PATH", help="module only: the interpreter; default: one of the wheel's version")
    add(
        "--add",
        action="append",
        default=[],
        metavar="REQUIREMENT",
        help="module only: install this Python package too; may be repeated",
    )
    add(
        "--needs-module",
        action="append",
        default=[],
        metavar="NAME",
        help="module only: a module of the site's that it loads first; may be repeated",
    )
    add("--offline", action="store_true", help="use only what `torchkiln fetch` put in the cache")
    add_format(parser)


def run(arguments: argparse.Namespace) -> int:
    made = api.package_all(
        api.load(),
        arguments.artifacts,
        arguments.form,
        target=arguments.target,
        out=arguments.out,
        build_number=arguments.build_number,
        depends=dict(arguments.depends),
        bundle_cupti=arguments.bundle_cupti,
        cuda_home=arguments.cuda_home,
        python=arguments.python,
        add=arguments.add,
        needs_modules=arguments.needs_module,
        offline=arguments.offline,
    )
    if arguments.format == "json":
        rows = [
            {"name": one.name, "path": one.path, "sha256": files.sha256(one.path), "wheel": one.wheel} for one in made
        ]
        first = next(row for row in rows if row["wheel"])
        console.print_json({"schema": 1, "path": first["path"], "sha256": first["sha256"], "packages": rows})
    else:
        console.print_text("\n".join(str(one.path) for one in made if one.wheel))
    return 0
