"""``torchkiln package``"""

import argparse
import shutil
from pathlib import Path

from msgspec.structs import replace

from torchkiln import auditing, config, console, files, record
from torchkiln.audit import policy as policies
from torchkiln.audit import subject as subjects
from torchkiln.audit.model import Policy
from torchkiln.cli import add_format, check_folder
from torchkiln.errors import UsageError
from torchkiln.inspect import artifact
from torchkiln.package import conda_package, libtorch
from torchkiln.rewrite import wheel as wheels
from torchkiln.rewrite import zips


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("artifact", type=Path, metavar="ARTIFACT", help="a wheel")
    add("--as", dest="form", type=str.lower, choices=("conda", "libtorch"), required=True)
    add("--out", type=Path, metavar="DIR", help="default: dist/conda, which is a channel, or dist/libtorch")
    add("--build-number", type=int, choices=range(100), default=0, metavar="0..99", help="conda only")
    add("--bundle-cupti", action="store_true", help="libtorch only: include CUPTI under its soname")
    add("--cuda-home", type=Path, metavar="DIR", help="take that CUPTI from this toolkit")
    add_format(parser)


def run(arguments: argparse.Namespace) -> int:
    if arguments.bundle_cupti and arguments.form == "conda":
        raise UsageError("--bundle-cupti is for --as libtorch", "Leave it out: the package depends on cuda-cupti.")
    if arguments.cuda_home and not arguments.bundle_cupti:
        raise UsageError("--cuda-home only says where CUPTI is", "Add --bundle-cupti, or leave it out.")
    out, epoch = check_folder(arguments.out or Path("dist", arguments.form)), zips.source_date()
    wheels.parse_name(arguments.artifact)
    subject = subjects.examine(artifact.read(arguments.artifact), Policy())
    built = record.beside(arguments.artifact)
    policy = policies.of_record(built, config.load().platforms.get(built.platform)) if built else Policy()
    with wheels.unpacked(arguments.artifact, near=out) as wheel:
        if arguments.form == "conda":
            made = conda_package.make(wheel, subject, arguments.build_number, epoch)
            final = out / made.parent.name / made.name
        else:
            if arguments.bundle_cupti:
                libtorch.bundle_cupti(wheel, subject, arguments.cuda_home)
                policy = replace(policy, cupti="bundled")
            made = libtorch.make(wheel, subject, epoch)
            final = out / made.name
        auditing.require_pass([made], policy, final.parent, f"audit-{made.stem}")
        with files.replacing(final) as scratch:
            shutil.move(made, scratch)
    if arguments.form == "conda":
        conda_package.index_channel(out)
    if arguments.format == "json":
        console.print_json({"schema": 1, "path": final, "sha256": files.sha256(final)})
    else:
        console.print_text(str(final))
    return 0
