"""Hold a build back by a rule, so that no test depends on how fast the machine compiles."""

import shutil
from contextlib import contextmanager

_SCRIPT = """#!/bin/sh
case "$*" in *cmTC_*) ;; *) test ! -d {ration} || mkdir {ration}/taken || sleep 600;; esac
exec ccache "$@"
"""


class Pacer:
    """A launcher for the C++ compiler. CMake's trial programs always pass."""

    def __init__(self, folder):
        self.launcher, self._ration = folder / "pacer", folder / "ration"
        self.launcher.write_text(_SCRIPT.format(ration=self._ration))
        self.launcher.chmod(0o755)

    @contextmanager
    def one_compile(self):
        """The first C++ compile runs, and every other one outlasts a test's time budget."""
        self._ration.mkdir()
        try:
            yield
        finally:
            shutil.rmtree(self._ration)
