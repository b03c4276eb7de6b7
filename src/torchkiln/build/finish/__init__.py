"""Turn scikit-build-core's wheel into one that works away from the build machine."""

from pathlib import Path

from torchkiln.build.finish import linux, macos, windows
from torchkiln.build.finish.spec import FinishSpec
from torchkiln.rewrite import cmake
from torchkiln.rewrite.wheel import unpacked

__all__ = ["FinishSpec", "finish_wheel"]

# Each bundles libraries, edits the binaries and returns the platform tag.
_FINISHERS = {"linux": linux.finish, "darwin": macos.finish, "windows": windows.finish}


def finish_wheel(raw: Path, out_dir: Path, spec: FinishSpec) -> Path:
    """Write the finished wheel into `out_dir` and return its path. A failure leaves nothing there."""
    with unpacked(raw, near=raw.parent) as wheel:
        platform_tag = _FINISHERS[spec.target.platform.system](wheel, spec)
        cmake.relocate(wheel.torch)
        cmake.scrub(wheel.root, spec.build_paths)
        return wheel.pack(out_dir, platform_tag, spec.epoch)
