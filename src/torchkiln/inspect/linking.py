"""The symbols and symbol versions that the loader would not find, in the libraries that it has loaded.

Where every library in a binary's reach was read, each of its symbols is looked up there, as the loader does.
Elsewhere only those are judged whose names tell that no library which was not read can hold them.
"""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from torchkiln.devices import runtimes
from torchkiln.inspect import binaries, suppliers, symbol_names
from torchkiln.inspect.facts import Binary

_OF_PYTHON = re.compile(rb"_?Py")
_OF_THE_DRIVER = re.compile(rb"cu[A-Z]|nvml[A-Z]")
_SYSTEMS = {"elf": "linux", "macho": "darwin", "pe": "windows"}


@dataclass
class Links:
    """The libraries of one process."""

    binaries: Mapping[str, Binary] = field(default_factory=dict)
    chains: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """Each that is loaded, with those through which it was."""
    needs: dict[str, dict[str, str | None]] = field(default_factory=dict)
    """What answers each need of each library. None stands for a library that was not read."""
    shared: list[str] = field(default_factory=list)
    """Those whose symbols all may use, together with those of the libraries that they need."""

    def reach(self, *roots: str) -> list[str]:
        """`roots` and all that they need, in the loader's order."""
        found = list(dict.fromkeys(roots))
        seen: set[str | None] = {*found, None}
        for member in found:
            for supplier in self.needs.get(member, {}).values():
                if supplier and supplier not in seen:
                    seen.add(supplier)
                    found.append(supplier)
        return found

    def unread(self, members: Iterable[str]) -> set[str]:
        return {needed for member in members for needed, found in self.needs.get(member, {}).items() if not found}

    def scope(self, member: str) -> list[str]:
        """Where the loader looks for the symbols of `member`."""
        return self.reach(*self.shared, self.chains[member][0])

    def is_exact(self, member: str) -> bool:
        """Whether every symbol of `member` can be looked up."""
        scope = self.scope(member)
        is_whole = all(self.binaries[name].has_all_symbols for name in scope)
        has_the_system = any(self.binaries[name].soname == "libc.so.6" for name in scope)
        return is_whole and has_the_system and all(map(runtimes.is_driver, self.unread(scope)))


class Undefined(NamedTuple):
    """What `user` needs and does not get: symbols, or else `versions` of the library `supplier`."""

    user: str
    symbols: tuple[bytes, ...] = ()
    versions: tuple[str, ...] = ()
    supplier: str | None = None


def undefined(links: Links, members: Iterable[str]) -> Iterator[Undefined]:
    for member in members:
        too_new = list(_versions(links, member))
        yield from too_new
        symbols = _in_scope(links, member) if links.is_exact(member) else _by_name(links, member)
        named_already = {version for one in too_new for version in one.versions}
        wanted_as = links.binaries[member].wanted_as
        if left := sorted(symbol for symbol in symbols if wanted_as.get(symbol) not in named_already):
            yield Undefined(member, tuple(left))


def _versions(links: Links, member: str) -> Iterator[Undefined]:
    for needed, wanted in links.binaries[member].symbol_versions.items():
        supplier = links.needs.get(member, {}).get(needed)
        # The loader only warns of a library that has no versions at all.
        offered = links.binaries[supplier].defined_versions if supplier else None
        if offered and not offered.issuperset(wanted):
            yield Undefined(member, versions=tuple(one for one in wanted if one not in offered), supplier=supplier)


def _in_scope(links: Links, member: str) -> set[bytes]:
    scope = links.scope(member)
    givers = [links.binaries[name] for name in scope]
    missing = _missing(links.binaries[member], givers)
    if not any(b"Py_Initialize" in giver.defined for giver in givers):
        missing = {symbol for symbol in missing if not _OF_PYTHON.match(symbol)}
    if links.unread(scope):
        missing = {symbol for symbol in missing if not _OF_THE_DRIVER.match(symbol)}
    return missing


def _missing(user: Binary, givers: Sequence[Binary]) -> set[bytes]:
    left = set(user.undefined)
    for giver in givers:
        for symbol in left & giver.defined:
            versions = giver.exported_as.get(symbol)
            if versions is None or user.wanted_as.get(symbol) in (None, *versions):
                left.remove(symbol)
    return left


def _by_name(links: Links, member: str) -> set[bytes]:
    user, reach = links.binaries[member], links.reach(member)
    system = _SYSTEMS[user.format]
    unread = {name for name in links.unread(reach) if not suppliers.is_baseline(name, system)}
    of_torch = {name for name in unread if binaries.is_of_torch(name)}
    of_vendors = {name for name in unread if runtimes.component_of(name) or runtimes.is_driver(name)}
    at_hand = {runtimes.component_of(links.binaries[name].soname or "") for name in reach}

    def is_judged(symbol: bytes) -> bool:
        if not symbol_names.FOLLOWED.match(symbol) and user.format != "pe":
            return False
        if owner := runtimes.owner_of(symbol):
            return owner in at_hand and not of_vendors
        if symbol_names.of_torch(symbol):
            only_for_gpus = all(re.search("cuda|hip|xpu", name) for name in of_torch)
            return not of_torch or (only_for_gpus and not symbol_names.of_cuda(symbol))
        return unread == of_vendors

    return set(filter(is_judged, _missing(user, list(links.binaries.values()))))
