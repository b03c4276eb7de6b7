"""The wheels that the package index lists."""

import html
import re
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.tags import Tag
from packaging.utils import InvalidWheelFilename, canonicalize_name, parse_wheel_filename
from packaging.version import Version

from torchkiln import api
from torchkiln.cache import download
from torchkiln.core.shell import Shell
from torchkiln.errors import KilnError
from torchkiln.model.targets import Platform

_PLATFORM_TAGS = {
    "linux-x86_64": "manylinux.*x86_64",
    "linux-aarch64": "manylinux.*aarch64",
    "macos-arm64": "macosx.*(arm64|universal2)",
    "windows-x86_64": "win_amd64",
}
_SYSTEMS = {"linux": "Linux", "darwin": "Darwin", "windows": "Windows"}
# Every listed release has wheels for it.
_PYTHON = "3.11"


class Listed(NamedTuple):
    name: str
    sha256: str
    version: Version
    tags: frozenset[Tag]
    pythons: SpecifierSet

    def serves(self, python: str, platform: Platform) -> bool:
        is_for_platform = any(re.fullmatch(f"any|{_PLATFORM_TAGS[platform.name]}", tag.platform) for tag in self.tags)
        return (
            is_for_platform
            and python.removesuffix("t") in self.pythons
            and any(_runs(one, python) for one in self.tags)
        )


def _runs(tag: Tag, python: str) -> bool:
    digits = python.replace(".", "")
    if tag.abi == "none":
        return tag.interpreter in ("py3", f"cp{digits}")
    if tag.abi == "abi3":
        return not python.endswith("t") and int(tag.interpreter[3:]) <= int(digits[1:])
    return tag.abi == f"cp{digits}"


@cache
def wheels(project: str) -> list[Listed]:
    with download.scratch_folder(api.load()) as scratch:
        try:
            download.save_page(Shell.here(), canonicalize_name(project), scratch / "page")
        except download.Gone:
            return []
        page = (scratch / "page").read_text("utf-8")
    found = []
    for link in re.findall(r"<a [^>]*>", page):
        address = re.search(r"/([^/#]+\.whl)#sha256=(\w+)", link)
        pythons = re.search(r'data-requires-python="([^"]*)"', link)
        if address and "data-yanked" not in link:
            with suppress(InvalidWheelFilename):
                name = unquote(address[1])
                _, version, _, tags = parse_wheel_filename(name)
                found.append(
                    Listed(name, address[2], version, tags, SpecifierSet(html.unescape(pythons[1]) if pythons else ""))
                )
    return found


def applies(requirement: Requirement, python: str, platform: Platform) -> bool:
    machine = {
        "python_version": python.removesuffix("t"),
        "platform_system": _SYSTEMS[platform.system],
        "platform_machine": platform.machine,
        "extra": "",
    }
    return not requirement.marker or requirement.marker.evaluate(machine)


def offers(requirement: Requirement, python: str, platform: Platform) -> bool:
    return any(
        one.version in requirement.specifier and one.serves(python, platform) for one in wheels(requirement.name)
    )


def wheel_of(project: str, version: str, platform: Platform) -> Path:
    fitting = [one for one in wheels(project) if one.version == Version(version) and one.serves(_PYTHON, platform)]
    if not fitting:
        raise KilnError(f"the index has no {project} {version} for {platform.name}", "Correct the release's facts.")
    last = max(fitting, key=lambda one: parse_wheel_filename(one.name)[2])
    return download.from_index(api.load(), project, last.name, last.sha256)
