"""What ``extension --dry-run`` shows."""

from collections.abc import Mapping
from typing import Any

from torchkiln.core.units import format_duration


def as_text(described: Mapping[str, Any]) -> str:
    seconds = described["cpu_seconds"]
    rows = {
        "source": described["source"],
        "against": f"{described['torch']}, on Python {described['python']}",
        "CUDA": described["cuda"] and f"{described['cuda']}, for {' '.join(described['arch'])}",
        "variables": " ".join(f"{name}={value}" for name, value in described["options"].items()),
        "jobs": described["jobs"],
        "time": seconds and f"about {format_duration(seconds / described['jobs'])} with an empty compiler cache",
        "output": described["out"],
    }
    return "\n".join(f"{name:<10} {value}" for name, value in rows.items() if value)
