"""The makers of this machine's display adapters, from Linux's own files."""

from pathlib import Path

from torchkiln.inspect.site_packages import text_of

SYSFS = Path("/sys")


def vendors() -> set[str]:
    """Their PCI numbers, such as ``0x1002``."""
    return {text_of(path).strip() for path in SYSFS.glob("class/drm/card*/device/vendor")}
