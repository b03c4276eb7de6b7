"""Other forms of a wheel, and an index over wheels."""

import shutil
from pathlib import Path
from typing import Literal, get_args

from msgspec.structs import replace

from torchkiln.api import _auditing
from torchkiln.api._context import Context, check_folder, in_context
from torchkiln.api._policy import named_target, policy_for
from torchkiln.audit import subject as subjects
from torchkiln.audit.model import Policy
from torchkiln.core import _ambient, files
from torchkiln.errors import UsageError, unknown
from torchkiln.formats import record
from torchkiln.inspect import artifact
from torchkiln.package import conda_package, libtorch
from torchkiln.package import index as indexes
from torchkiln.rewrite import wheel as wheels
from torchkiln.rewrite import zips

Form = Literal["conda", "libtorch"]


@in_context
def package(
    ctx: Context,
    wheel: Path,
    form: Form,
    *,
    target: str | None = None,
    out: Path | None = None,
    build_number: int = 0,
    bundle_cupti: bool = False,
    cuda_home: Path | None = None,
) -> Path:
    """Turn a wheel into a conda package or a libtorch archive, audit that, and return its path."""
    if form not in get_args(Form):
        raise unknown("form of package", form, get_args(Form))
    if bundle_cupti and form == "conda":
        raise UsageError("--bundle-cupti is for --as libtorch", "Leave it out: the package depends on cuda-cupti.")
    if cuda_home and not bundle_cupti:
        raise UsageError("--cuda-home only says where CUPTI is", "Add --bundle-cupti, or leave it out.")
    wheel, out, epoch = _ambient.path(wheel), check_folder(out or Path("dist", form)), zips.source_date()
    wheels.parse_name(wheel)
    policy = policy_for(ctx.config, record.beside(wheel), named_target(ctx.config, target))
    subject = subjects.examine(artifact.read(wheel), Policy())
    with wheels.unpacked(wheel, near=out) as unpacked:
        if form == "conda":
            made = conda_package.make(unpacked, subject, build_number, epoch)
            final = out / made.parent.name / made.name
        else:
            if bundle_cupti:
                libtorch.bundle_cupti(unpacked, subject, _ambient.path(cuda_home) if cuda_home else None)
                policy = replace(policy, cupti="bundled")
            made = libtorch.make(unpacked, subject, epoch)
            final = out / made.name
        _auditing.require_pass([made], policy, final.parent, f"audit-{made.stem}")
        with files.replacing(final) as scratch:
            shutil.move(made, scratch)
    if form == "conda":
        conda_package.index_channel(out)
    return final


@in_context
def index(ctx: Context, folder: Path = Path("dist"), *, out: Path | None = None) -> list[Path]:
    """Write a static package index over the wheels in `folder` and its subfolders. Returns one index a back end."""
    folder = _ambient.path(folder)
    found = sorted([*folder.glob("*.whl"), *folder.glob("*/*.whl")])
    if not found:
        raise UsageError(f"{folder} and its subfolders hold no wheel", "Build one, or name another folder.")
    return list(indexes.write(found, check_folder(out or folder / "index")))
