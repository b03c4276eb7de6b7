"""AMD's GPUs by name, and those of this machine, as the kernel's own files describe them."""

import re
from pathlib import Path

from torchkiln.audit.findings import Card
from torchkiln.core.shell import Shell
from torchkiln.devices import display
from torchkiln.devices.amd import table
from torchkiln.devices.vendor import Fitted
from torchkiln.errors import UsageError, closest
from torchkiln.inspect.site_packages import text_of

OVERRIDE = "HSA_OVERRIDE_GFX_VERSION"
_PCI_VENDOR = "0x1002"
_HAS_SRAMECC = 0x4000000
_TARGET_ID = re.compile(r"(gfx[0-9a-f]+)((?::(?:xnack|sramecc)[+-])*)")
_OF_AMD = re.compile(r"\b(gfx|amd|radeon|instinct|rocm|vega|rx ?\d|mi\d)")
_FILLER = re.compile(r"\b(amd|ati|radeon|instinct|pro|ai|graphics|series|oam|accelerator|\d+ ?gb)\b|\((tm|r)\)")
_ENDING = re.compile(r"(xtx|xt|gre|x|m|s)$")


class AmdCard(Card, frozen=True, kw_only=True):
    modes: tuple[str, ...]
    """Such as ``xnack-``. Code that names a mode runs only in that one."""
    override: str | None = None
    """The processor that the environment tells the runtime to take it for."""


def named(shell: Shell, text: str) -> list[AmdCard] | None:
    plain = " ".join(text.lower().replace("\ufeff", "").strip("\"' ").split())
    ids = [_TARGET_ID.fullmatch(word) for word in plain.split()]
    if ids and all(ids):
        return [_of_id(shell, match[1], match[2].split(":")[1:]) for match in ids if match]
    products = {_squeezed(name): (name, gfx) for gfx, row in table.read().processors.items() for name in row.names}
    short = _squeezed(plain)
    for _ in range(3):  # As in RX 6800M, RX 7600M XT and MI250X.
        if short in products:
            name, processor = products[short]
            return [_card(shell, processor, (), products=(name,))]
        short = _ENDING.sub("", short)
    if not _OF_AMD.search(plain):
        return None
    raise _unknown(text.strip())


def _squeezed(name: str) -> str:
    return re.sub(r"[\s_-]", "", _FILLER.sub(" ", name.lower()))


def _of_id(shell: Shell, processor: str, modes: list[str]) -> AmdCard:
    if processor not in table.read().processors:
        raise _unknown(processor)
    return _card(shell, processor, tuple(modes), products=table.read().processors[processor].names[:3])


def _card(
    shell: Shell, processor: str, modes: tuple[str, ...], *, products: tuple[str, ...], is_here: bool = False
) -> AmdCard:
    row = table.read().processors.get(processor)
    usual = {"sramecc": "+" if row and row.sramecc else "-", "xnack": "-"}
    stated = usual | {mode[:-1]: mode[-1] for mode in modes}
    override = _of_version(shell.env.get(OVERRIDE, "")) if is_here else None
    return AmdCard(
        vendor="AMD",
        target=processor,
        products=products,
        is_here=is_here,
        modes=tuple(feature + mode for feature, mode in stated.items()),
        override=None if override == processor else override,
    )


def _unknown(word: str) -> UsageError:
    processors = table.read().processors
    guess = closest(word, [*processors, *(name for row in processors.values() for name in row.names)])
    hint = f"Did you mean {guess}? " if guess else ""
    return UsageError(f"unknown AMD GPU {word!r}", f"{hint}Write a product (RX 6600), or its processor (gfx1032).")


def _of_version(version: str) -> str | None:
    """``gfx90a`` for ``9.0.10``."""
    match = re.fullmatch(r"(\d{1,2})\.(\d{1,2})\.(\d{1,2})", version.strip())
    return f"gfx{int(match[1])}{int(match[2]):x}{int(match[3]):x}" if match else None


def version_of(processor: str) -> str:
    return f"{processor[3:-2]}.{int(processor[-2], 16)}.{int(processor[-1], 16)}"


def fitted(shell: Shell) -> Fitted:
    nodes = sorted(display.SYSFS.glob("class/kfd/kfd/topology/nodes/*"))
    found = dict.fromkeys(filter(None, (_of_node(shell, node) for node in nodes)))
    rows = table.read().processors
    apart = [card for card in found if card.target not in rows or not rows[card.target].integrated]
    if not found and _PCI_VENDOR in display.vendors():
        return Fitted((), "there is an AMD GPU, but the kernel's amdgpu driver offers it no computing (/dev/kfd)")
    return Fitted(apart or list(found))


def _of_node(shell: Shell, node: Path) -> AmdCard | None:
    """A CPU is a node too, with no target."""
    values = {name: int(value) for name, value in re.findall(r"(?m)^(\w+) (\d{1,20})$", text_of(node / "properties"))}
    number = values.get("gfx_target_version")
    processor = number and _of_version(f"{number // 10000}.{number // 100 % 100}.{number % 100}")
    if not processor:
        return None
    sramecc = "+" if values.get("capability", 0) & _HAS_SRAMECC else "-"
    xnack = "+" if shell.env.get("HSA_XNACK") == "1" else "-"
    row = table.read().processors.get(processor)
    return _card(
        shell, processor, (f"sramecc{sramecc}", f"xnack{xnack}"), products=row.names[:3] if row else (), is_here=True
    )
