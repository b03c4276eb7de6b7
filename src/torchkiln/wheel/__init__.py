"""Turn scikit-build-core's wheel into one that works away from the build machine."""

from pathlib import Path

from torchkiln.rewrite import cmake
from torchkiln.rewrite.wheel import unpacked
from torchkiln.wheel import linux, macos, windows
from torchkiln.wheel.spec import RepairSpec

__all__ = ["RepairSpec", "repair_wheel"]

# Each bundles libraries, edits the binaries and returns the platform tag.
_REPAIRS = {"linux": linux.repair, "darwin": macos.repair, "windows": windows.repair}


def repair_wheel(raw: Path, out_dir: Path, spec: RepairSpec) -> Path:
    """Write the repaired wheel into `out_dir` and return its path. A failure leaves nothing there."""
    with unpacked(raw, near=raw.parent) as wheel:
        platform_tag = _REPAIRS[spec.target.platform.system](wheel, spec)
        cmake.relocate(wheel.torch)
        cmake.scrub(wheel.root, spec.build_paths)
        return wheel.pack(out_dir, platform_tag, spec.epoch)
