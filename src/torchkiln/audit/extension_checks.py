"""The check ``extension``: what keeps each library of an extension from loading beside the torch that it will meet.

It is an error where the import of the package fails, and otherwise a warning that names the loss.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence

from packaging.specifiers import SpecifierSet
from packaging.version import InvalidVersion, Version

from torchkiln.audit import environment_checks, loading_checks, symbol_checks
from torchkiln.audit.findings import Finding, Mend, Severity, some
from torchkiln.audit.pair import Pair
from torchkiln.audit.subject import Subject
from torchkiln.devices import vendors
from torchkiln.inspect import binaries, environment, suppliers, symbol_names
from torchkiln.inspect.loader import Edge

_ABI_NAMES = {True: "the new C++ ABI (_GLIBCXX_USE_CXX11_ABI=1)", False: "the old C++ ABI (_GLIBCXX_USE_CXX11_ABI=0)"}
_REFIT = "Take a build of it that fits this torch."


def hosts(extension: Subject, others: Sequence[Subject]) -> list[list[Subject]]:
    """Each torch among `others` that could be installed with it, or else the first. conda's comes in two packages."""
    torches = [other for other in others if other.artifact.is_torch and other.artifact.package]
    fitting = [torch for torch in torches if not _mismatch(extension, torch)] or torches[:1]
    halves = [other for other in others if other.facts.kind == "conda" and other.claims.name == "libtorch"]
    return [[torch, *(half for half in halves if half.facts.version == torch.facts.version)] for torch in fitting]


def _mismatch(extension: Subject, torch: Subject) -> str | None:
    mine, theirs = (f"{one.facts.system} on {one.facts.machine}" for one in (extension, torch))
    if mine != theirs:
        return f"is for {mine}, and torch is for {theirs}"
    built, running = extension.pythons, torch.pythons
    is_for_all = any("-abi3-" in tag for tag in extension.facts.tags)
    if built and running and not built & running and not is_for_all:
        return f"is for Python {some(sorted(built))}, and torch is for {some(sorted(running))}"
    return None


def check(extension: Subject, host: Sequence[Subject]) -> Iterator[Finding]:
    pair = Pair(extension, host)
    if not extension.artifact.binaries:  # All are damaged, and the check of its layout says so.
        return
    if host and (mismatch := _mismatch(extension, host[0])):
        yield _finding(pair, (), mismatch, "error")
        return
    yield from _other_libraries(pair)
    yield from _too_old(pair)
    if host:
        faults = [*_own_copy(pair), *_other_pythons(pair), *_variants(pair), *_toolkit(pair), *_symbols(pair)]
        yield from faults
        if not any(fault.severity == "error" for fault in faults):
            yield from _requirement(pair)
        yield from _second_openmp(pair)


def not_judged(torch: Subject) -> Iterator[Finding]:
    for one in environment.out_of_sight(torch.artifact):
        message = f"{one.name} {one.version} was not judged: it is editable, and only its own hook finds its code"
        yield Finding("extension", "warning", None, message, "Import it with `torchkiln probe --python`.")


def _finding(
    pair: Pair,
    members: Iterable[str],
    message: str,
    severity: Severity,
    remedy: str | None = None,
    mend: Mend | None = None,
) -> Finding:
    """With no `remedy`, the extension has to be replaced."""
    extension = pair.extension
    files = tuple(sorted({pair.own.get(member, member) for member in members}))
    mend = mend if remedy else Mend("refit", (extension.facts.name,))
    first = next(iter(files), None)
    return Finding("extension", severity, first, f"{extension.name} {message}", remedy or _REFIT, files, mend=mend)


def _fault(
    pair: Pair, members: Iterable[str], message: str, remedy: str | None = None, mend: Mend | None = None
) -> Iterator[Finding]:
    """The finding for a fault of `members`, if it costs the package anything."""
    hurt = [member for member in members if pair.severity(member)]
    if severity := pair.worst(hurt):
        if severity == "warning":
            message = f"imports, but without {some(pair.lost(hurt))}: it {message}"
        yield _finding(pair, hurt, message, severity, remedy, mend)


def _other_libraries(pair: Pair) -> Iterator[Finding]:
    groups: dict[tuple[str, str, Mend | None], list[Edge]] = defaultdict(list)
    for edge in pair.unmet:
        if _is_for_gpus(edge) or not pair.severity(edge.user):
            continue
        if suppliers.is_optional(edge.name):
            why, remedy, mend = "and no such codec is installed", "Install SoX or one version of FFmpeg.", None
        else:
            why = "to which no search path leads" if edge.supplier in pair.own else "which nothing here supplies"
            remedy = "Install the library where the loader finds it, or take a build that bundles it."
            mend = environment_checks.mend_for(pair.torch, edge.supplier or edge.name)
        groups[why, remedy, mend].append(edge)
    for (why, remedy, mend), edges in groups.items():
        names = some(list(dict.fromkeys(edge.name for edge in edges)))
        yield from _fault(pair, [edge.user for edge in edges], f"needs {names}, {why}", remedy, mend)


def _too_old(pair: Pair) -> Iterator[Finding]:
    """A package that was built on a later system has to be built here, unless the library can be replaced."""
    by_supplier = defaultdict(list)
    for lack in pair.undefined:
        if lack.supplier:
            by_supplier[lack.supplier].append(lack)
    for supplier, lacks in by_supplier.items():
        versions = some(sorted({version for lack in lacks for version in lack.versions}))
        remedy, mend = symbol_checks.for_old_library(pair.torch, supplier, pair.together.disk)
        message = f"needs {versions}, and {supplier} is older"
        yield from _fault(pair, [lack.user for lack in lacks], message, remedy if mend else None, mend)


def _own_copy(pair: Pair) -> Iterator[Finding]:
    if copies := [name for name in pair.own if binaries.stem(name) in ("c10", "torch_cpu")]:
        message = "bundles its own copy of torch's libraries, so operators are registered twice or not found"
        yield _finding(pair, copies, message, "error")


def _other_pythons(pair: Pair) -> Iterator[Finding]:
    built, running = some(sorted(set(pair.for_other_pythons.values()))), some(sorted(pair.torch.pythons))
    yield from _fault(pair, pair.for_other_pythons, f"is for Python {built}, and torch is for {running}")


def _variants(pair: Pair) -> Iterator[Finding]:
    if pair.libraries.lacking:
        message = f"has a library for each of several versions, and none for {pair.libraries.lacking[0]}"
        yield _finding(pair, (), message, "warning", "Take a later version of it, if you need that library.")


def _toolkit(pair: Pair) -> Iterator[Finding]:
    edges = [edge for edge in pair.unmet if _is_for_gpus(edge) and pair.severity(edge.user)]
    users, names = [edge.user for edge in edges], sorted({edge.name for edge in edges})
    lacks = f": nothing supplies {some(names)}"
    wanted = vendors.behind_libraries(names)
    actual = next((vendor for vendor in vendors.ALL if any(map(vendor.runtime, pair.host))), None)
    mismatches = (vendor.mismatch(pair.extension, pair.torch, pair.python) for vendor in vendors.ALL)
    if wanted and wanted is not actual:
        other = actual.toolkit if actual else "the CPU"
        yield from _fault(pair, users, f"was built for {wanted.toolkit}, and {pair.torch.name} is for {other}{lacks}")
    elif mismatch := next(filter(None, mismatches), None):
        if edges:
            yield from _fault(pair, users, mismatch.message + lacks)
        elif mismatch.is_refused:
            yield _finding(pair, (), f"{mismatch.message}: it refuses that when it is imported", "error")
        else:
            yield _finding(pair, (), mismatch.message, "warning")
    elif edges:
        mend = environment_checks.mend_for(pair.torch, edges[0].name)
        yield from _fault(pair, users, f"cannot be loaded{lacks}", "Install the package that has the library.", mend)


def _is_for_gpus(edge: Edge) -> bool:
    return vendors.behind_libraries([edge.name]) is not None


def _symbols(pair: Pair) -> Iterator[Finding]:
    if not pair.together.library("torch_cpu"):
        message = "was not checked for symbols, as torch's libraries are in a package of their own"
        yield _finding(pair, (), message, "warning", "Give the libtorch package too, or the environment.")
        return
    users: dict[bytes, list[str]] = defaultdict(list)
    for lack in pair.undefined:
        if not pair.severity(lack.user):
            continue
        for symbol in lack.symbols:
            users[symbol].append(lack.user)
    for cause, symbols in _causes(pair, list(users)).items():
        if symbols:
            names = some(list(dict.fromkeys(map(symbol_names.readable, symbols))), 3)
            first = symbols[0][:200].decode(errors="replace")
            message = f"{cause}. Nothing defines {names}, so it fails with an error such as: undefined symbol: {first}"
            yield from _fault(pair, [user for symbol in symbols for user in users[symbol]], message)


def _causes(pair: Pair, missing: Sequence[bytes]) -> dict[str, list[bytes]]:
    """Why each of the symbols is missing."""
    torch, links = pair.torch, pair.loading.links
    unlinked = [symbol for symbol in missing if any(symbol in one.defined for one in links.binaries.values())]
    wanted = [symbol for symbol in missing if symbol_names.of_torch(symbol) and symbol not in unlinked]
    abi, by_abi = _other_abi(pair, wanted)
    built = _built_for(pair)
    others = [symbol for symbol in missing if not symbol_names.of_torch(symbol) and symbol not in unlinked]
    of_python = [symbol for symbol in others if symbol.startswith((b"Py", b"_Py"))]
    return {
        f"was built with {_ABI_NAMES[not abi]}, and {torch.name} with {_ABI_NAMES[abi]}": by_abi,
        f"was built for {built} than {torch.name}": [symbol for symbol in wanted if symbol not in by_abi],
        "was not linked with a library that it uses": unlinked,
        "was built for another Python": of_python,
        "was linked without some of its own code, or against other versions of its libraries": [
            symbol for symbol in others if symbol not in of_python
        ],
    }


def _built_for(pair: Pair) -> str:
    pin = next((one.versions for one in pair.extension.claims.dependencies if one.name == "torch"), "")
    if pin.startswith("==") and admits(pin, pair.torch.facts.version):
        return "another build of this release"
    return f"another release (torch{pin})" if pin else "another release"


def _other_abi(pair: Pair, wanted: Sequence[bytes]) -> tuple[bool, list[bytes]]:
    """torch's ABI, and those of the symbols that were named for the other."""
    if not wanted or pair.torch.facts.system != "linux":
        return False, []
    libraries = [binary for one in pair.host for binary in one.artifact.binaries.values()]
    defined = [symbol for binary in libraries for symbol in binary.defined]
    votes = Counter(symbol_names.cxx11_abi(symbol) for symbol in defined if symbol_names.of_torch(symbol))
    if votes[True] == votes[False]:
        return False, []
    abi = votes[True] > votes[False]
    # A function that returns a string has a tag in the new ABI, and nothing to show for the old one.
    tagged = {symbol.replace(b"B5cxx11", b"") for symbol in defined if b"B5cxx11" in symbol}
    return abi, [symbol for symbol in wanted if symbol_names.cxx11_abi(symbol) is (not abi) or symbol in tagged]


def _requirement(pair: Pair) -> Iterator[Finding]:
    version, kind = pair.torch.facts.version, pair.extension.facts.kind
    if kind == "conda":
        return
    for found in pair.extension.claims.dependencies:
        if found.name == "torch" and not admits(found.versions, version):
            message = (
                f"requires torch{found.versions}, and torch is {version}: its symbols are there, "
                "but installers refuse the pair and torch keeps no ABI from one release to the next"
            )
            yield _finding(pair, (), message, "error" if kind == "wheel" else "warning")


def _second_openmp(pair: Pair) -> Iterator[Finding]:
    runtimes = loading_checks.openmp_runtimes(pair.together, pair.loading.edges)
    later = [edge for edge in runtimes if edge.when != "import" and edge.source != "missing"]
    if later and len(runtimes) > 1:
        message = (
            f"{pair.extension.name} loads a second OpenMP runtime, {later[-1].name}, which oversubscribes the cores"
        )
        remedy = "Link it against torch's own runtime, and do not bundle one."
        yield Finding("openmp", "warning", pair.own.get(later[-1].user), message, remedy)


def admits(versions: str, version: str | None) -> bool:
    try:
        return SpecifierSet(versions).contains(Version(version or ""), prereleases=True)
    except (InvalidVersion, ValueError):
        return True
