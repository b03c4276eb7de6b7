"""The wheel's version and requirements, from the variables that upstream reads."""

import os
from pathlib import Path


def dynamic_metadata(settings, project):
    version = os.environ.get("PYTORCH_BUILD_VERSION")
    if version is None:
        version = Path("version.txt").read_text().strip() + "+gitunknown"
    elif (number := int(os.environ["PYTORCH_BUILD_NUMBER"])) > 1:
        version += f".post{number}"
    extra = os.environ.get("PYTORCH_EXTRA_INSTALL_REQUIREMENTS", "").split("|")
    return {"version": version, "dependencies": [item.strip() for item in extra if item.strip()]}
