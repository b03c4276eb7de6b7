"""The flags that a plan's compilers and linker will get, wherever they were given."""

import re
from collections.abc import Mapping

from torchkiln.toolchain.spec import ToolchainSpec


def words_of(text: str) -> list[str]:
    """What nvcc hands to the host compiler, as in ``-Xcompiler=-mavx2,-mfma``, counts as words too."""
    unwrapped = re.sub(r"(-Xcompiler|--compiler-options)=|,(?=-m)", " ", text)
    return re.findall(r"""[^\s;"']+""", unwrapped)


def in_order(toolchain: ToolchainSpec, options: Mapping[str, str]) -> dict[str, list[str]]:
    """The words of each CMake variable for flags: the toolchain's, which include the site's, and then the user's."""
    found: dict[str, list[str]] = {}
    for component in toolchain.components:
        for name, words in component.flags.items():
            found.setdefault(name, []).extend(words)
    for name, value in options.items():
        if "_FLAGS" in name:
            found.setdefault(name, []).extend(words_of(value))
    return found
