"""The check ``undefined-symbol``: the symbols and symbol versions that torch needs and would not get."""

import posixpath
from collections.abc import Iterator

from torchkiln.audit import environment_checks, loading_checks
from torchkiln.audit.findings import Finding, Mend, Severity, some
from torchkiln.audit.subject import Subject
from torchkiln.devices import runtimes
from torchkiln.inspect import suppliers
from torchkiln.inspect.disk import Disk
from torchkiln.inspect.linking import Links, Undefined

_SHOWN = 3
_RUNTIME_IN_CONDA = "libstdcxx-ng"


def undefined(subject: Subject) -> Iterator[Finding]:
    loading = subject.loading
    for lack in loading.undefined:
        is_imported = lack.user in loading.imported
        severity: Severity = "error" if is_imported or loading_checks.is_used_later(lack.user) else "warning"
        harm = "loading torch fails" if is_imported else "it fails when first used"
        supplier = lack.supplier or _of_a_vendor(loading.links, lack)
        if supplier:
            message = f"{too_old(lack, supplier)}: {harm}"
            remedy, mend = for_old_library(subject, supplier, subject.artifact.disk)
            yield Finding("undefined-symbol", severity, supplier, message, remedy, mend=mend)
            continue
        message = f"nothing defines {len(lack.symbols)} of its symbols, so {harm}: {_spelled(lack.symbols)}"
        remedy = "Link in what defines them; c++filt gives their names. If a unity group lost them, try --no-batch."
        if subject.disk:
            remedy = "Put back the versions of the libraries that it was built against."
        older = tuple(filter(None, map(suppliers.last_to_have, lack.symbols)))
        mend = Mend("install", older) if older else None
        yield Finding("undefined-symbol", severity, lack.user, message, remedy, mend=mend)


def _spelled(symbols: tuple[bytes, ...]) -> str:
    return some([symbol[:200].decode(errors="replace") for symbol in symbols], _SHOWN)


def _of_a_vendor(links: Links, lack: Undefined) -> str | None:
    """The vendor's library that should have these symbols."""
    owners = set(map(runtimes.owner_of, lack.symbols))
    for member in links.reach(lack.user, *links.shared)[1:]:
        component = runtimes.component_of(links.binaries[member].soname or "")
        if component and component in owners:
            return member
    return None


def too_old(lack: Undefined, supplier: str) -> str:
    wanted = some(lack.versions) if lack.versions else _spelled(lack.symbols)
    return f"{supplier} is too old, having no {wanted}, which {posixpath.basename(lack.user)} needs"


def for_old_library(torch: Subject, library: str, searched: Disk | None) -> tuple[str, Mend | None]:
    """The remedy for a library that lacks what its user needs. `searched` is where the loader looked for it."""
    name, disk = posixpath.basename(library), torch.disk
    folders = searched.library_path if searched else []
    if (folder := posixpath.dirname(library)) and folder in map(posixpath.normpath, folders):
        rest = ":".join(one for one in folders if posixpath.normpath(one) != folder)
        command = ("export", f"LD_LIBRARY_PATH={rest}") if rest else ("unset", "LD_LIBRARY_PATH")
        return f"Take {folder} out of LD_LIBRARY_PATH.", Mend("run", command)
    if name.startswith("libstdc++") and disk and disk.environment and disk.environment.is_conda:
        return f"Update {_RUNTIME_IN_CONDA}.", Mend("update", (_RUNTIME_IN_CONDA,))
    if mend := environment_checks.mend_for(torch, library):
        return f"Install {mend.words[0]} again.", mend
    return f"Take a build that was made for this system, or install a later {name}.", None
