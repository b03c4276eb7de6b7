"""Turn a build back end's wheel into one that works away from the build machine, and holds none of its secrets."""

import mmap
import os
from collections.abc import Sequence
from pathlib import Path

from torchkiln.core import secrets as known_secrets
from torchkiln.core.shell import Shell
from torchkiln.errors import KilnError
from torchkiln.model.context import Context
from torchkiln.model.targets import Target
from torchkiln.wheel import base, cmake, contents, elf, linux, macos, windows, zips
from torchkiln.wheel.archive import Wheel
from torchkiln.wheel.spec import RepairSpec

# Each bundles libraries, edits the binaries and returns the platform tag.
_REPAIRS = {"linux": linux.repair, "darwin": macos.repair, "windows": windows.repair}
_TOOLS = {"linux": [elf.TOOL], "darwin": [macos.TOOL], "windows": []}


def repair_tools(target: Target) -> dict[str, Sequence[str]]:
    """The conda environments that repair and packaging may ask for, by their labels."""
    return dict(_TOOLS[target.platform.system])


def repair_unpacked(ctx: Context, wheel: Wheel, out_dir: Path, spec: RepairSpec) -> Path:
    return wheel.pack(out_dir, repair_in_place(ctx, wheel, spec), spec.epoch)


def repair_in_place(ctx: Context, wheel: Wheel, spec: RepairSpec) -> str:
    """Return the platform tag."""
    if spec.base:
        base.graft(ctx, wheel, spec.base, spec.target.platform.page_size)
    platform_tag = _REPAIRS[spec.target.platform.system](ctx, wheel, spec)
    cmake.relocate(wheel.torch)
    cmake.scrub(wheel.root, spec.build_paths)
    contents.state_commit(wheel, spec.provenance)
    contents.describe(ctx, wheel, spec.provenance, spec.epoch)
    _refuse_leaks(ctx, wheel.root, spec)
    return platform_tag


def _refuse_leaks(shell: Shell, root: Path, spec: RepairSpec) -> None:
    """`root` is the unpacked wheel. Masking a value there would change what its code does, so that is not tried."""
    passed = {name: shell.env.get(name, "") for name in spec.target.toolchain.variables}
    settings = [*passed.items(), *spec.target.flags.items(), *spec.variables.items()]
    secrets = {
        os.fsencode(text): name for name, value in settings for text in known_secrets.spellings(name, str(value))
    }
    if not secrets:
        return
    for member in zips.listing(root):
        if name := _setting_in(root / member, secrets):
            raise KilnError(
                f"the build wrote the secret in {name} into {member}, so no wheel was made",
                "Keep the value out of what the build writes; PyTorch stores its compiler flags, for example. "
                "If it is no secret, give it a name that does not end like TOKEN or PASSWORD.",
            )


def _setting_in(path: Path, secrets: dict[bytes, str]) -> str | None:
    if not path.stat().st_size:  # An empty file cannot be mapped.
        return None
    with path.open("rb") as stream, mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return next((name for secret, name in secrets.items() if content.find(secret) >= 0), None)
