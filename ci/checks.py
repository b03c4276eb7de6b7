"""The job summary of a pull request's checks."""

from xml.etree import ElementTree

from ci import github
from ci.github import DIST

JUNIT = DIST / "junit.xml"


def summary() -> int:
    suite = ElementTree.parse(JUNIT).find("testsuite") if JUNIT.is_file() else None
    kinds = ("tests", "failures", "errors", "skipped")
    counts = "did not run" if suite is None else ", ".join(f"{suite.get(kind)} {kind}" for kind in kinds)
    github.summarise(f"torchkiln's own tests: {counts}.", sorted(DIST.glob("miniature-*/audit.md")))
    return 0
