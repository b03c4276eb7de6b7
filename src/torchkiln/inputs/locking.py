"""Read a lock, and hold a plan to it."""

from collections.abc import Iterable, Mapping

from msgspec.structs import replace

from torchkiln import __version__, source
from torchkiln.build.extension import planned
from torchkiln.cache import conda, pypi, rules
from torchkiln.core import files
from torchkiln.errors import UsageError
from torchkiln.inputs import needs
from torchkiln.inputs.needs import Conda
from torchkiln.model import lockfile, releases
from torchkiln.model.context import Context
from torchkiln.model.lockfile import Lock
from torchkiln.plan import Overrides, Plan
from torchkiln.source import mirror


def entry(
    ctx: Context,
    of_source: lockfile.Source,
    environments: Iterable[Conda],
    wanted: Mapping[str, pypi.Wanted],
    *,
    upgrade: bool = False,
) -> Lock:
    """Return a lock for these inputs, with the packages that this cache has chosen or, with `upgrade`, the newest."""
    return Lock(
        torchkiln=__version__,
        host=host_of(ctx),
        source=of_source,
        conda=tuple(_conda_entry(ctx, one, upgrade) for one in environments),
        python=_python_entries(ctx, wanted, upgrade),
    )


def _conda_entry(ctx: Context, one: Conda, upgrade: bool) -> lockfile.CondaEnvironment:
    packages = needs.conda_packages(ctx, one, upgrade)
    return lockfile.CondaEnvironment(name=one.label, specs=tuple(one.specs), subdir=one.subdir, packages=packages)


def _python_entries(
    ctx: Context, wanted: Mapping[str, pypi.Wanted], upgrade: bool
) -> tuple[lockfile.PythonEnvironment, ...]:
    """Sets with the same requirements share one entry, under the first of their names."""
    entries: dict[pypi.Wanted, lockfile.PythonEnvironment] = {}
    for name, one in wanted.items():
        if one not in entries:
            entries[one] = lockfile.PythonEnvironment(
                name=name,
                interpreter=one.interpreter(ctx),
                requirements=one.requirements,
                packages=needs.python_packages(ctx, one, upgrade),
            )
    return tuple(entries.values())


def write(ctx: Context, name: str, entry: Lock) -> None:
    path = ctx.folder / lockfile.FILE_NAME
    with files.locked(ctx.cache_dir / "locks" / f"lock-{files.digest(path)[:12]}", str(path)):
        lockfile.write(path, name, entry)


def read_lock(ctx: Context, target: str) -> Lock:
    """What ``torchkiln.lock`` in the working folder holds for `target`."""
    path, name = ctx.folder / lockfile.FILE_NAME, ctx.config.target(target).name
    if (found := lockfile.read(path).get(name)) is None:
        lack = f"has no entry for {name}" if path.exists() else "does not exist"
        raise UsageError(f"{path} {lack}", f"Run `torchkiln lock {name}` with the build's options.")
    return found


def host_of(ctx: Context) -> str:
    host = ctx.config.host()
    return host.name if host else "an unknown platform"


def _leaves_source_open(asked: Overrides) -> bool:
    return asked.source is None or asked.source.strip().lower() == "auto"


def before_planning(ctx: Context, target: str, asked: Overrides) -> Overrides:
    """`asked` with the lock's source and release, so that even the first plan of a locked run is made for those."""
    lock = read_lock(ctx, target)
    locked, asked = lock.source, _with_blas(ctx, target, asked, lock)
    if _leaves_source_open(asked) and locked.kind != "path":
        asked = replace(asked, source=locked.kind)
    return _with_release(ctx, target, asked, locked)


def keeping_release(ctx: Context, target: str, asked: Overrides) -> Overrides:
    """For writing a lock again. Only the user moves it to another release."""
    earlier = lockfile.read(ctx.folder / lockfile.FILE_NAME).get(ctx.config.target(target).name)
    is_same_source = earlier and earlier.source.kind == (asked.source or "submodule").strip().lower()
    return _with_release(ctx, target, asked, earlier.source) if earlier and is_same_source else asked


def _with_blas(ctx: Context, target: str, asked: Overrides, lock: Lock) -> Overrides:
    """A lock that pins OpenBLAS keeps it, where nobody has chosen a BLAS and no base settles that."""
    stated = ctx.config.target(target)
    is_open = "blas" in stated.defaulted and "BLAS" not in stated.flags | asked.options and not lock.base
    is_pinned = any(package.name == "openblas" for one in lock.conda for package in one.packages)
    if is_open and is_pinned and stated.blas != "openblas":
        return replace(asked, options=asked.options | {"BLAS": "OpenBLAS"})
    return asked


def _with_release(ctx: Context, target: str, asked: Overrides, locked: lockfile.Source) -> Overrides:
    is_open = asked.release is None and asked.ref is None and "release" in ctx.config.target(target).defaulted
    if not is_open or locked.kind != "submodule" or locked.ref:
        return asked
    # The version in a tree is not always raised for a patch release, so the commit says more.
    listed = (one.version for one in releases.listed() if one.pins.commit == locked.commit)
    return replace(asked, release=next(listed, locked.release))


def with_locked_source(ctx: Context, plan: Plan) -> Overrides:
    """The lock decides the source if that is left open, and which commit a branch or a tag stands for."""
    asked, lock = plan.overrides, ctx.lock
    if lock is None:
        return asked
    if lock.host != host_of(ctx):
        raise rules.OutOfDate(lock, f"it is for builds on {lock.host}, and this machine is {host_of(ctx)}")
    locked, is_open = lock.source, _leaves_source_open(asked)
    kind = locked.kind if is_open and locked.kind != "path" else plan.source.kind
    if kind != locked.kind or asked.ref not in (None, locked.ref, locked.commit if kind == "submodule" else None):
        given = f"--source {'PATH' if locked.kind == 'path' else locked.kind}"
        raise rules.OutOfDate(lock, f"it was written with {given}{f' --ref {locked.ref}' if locked.ref else ''}")
    asked = _with_release(ctx, plan.target.name, _with_blas(ctx, plan.target.name, asked, lock), locked)
    return replace(asked, source=kind if is_open else asked.source, ref=locked.ref and locked.commit)


def source_of(plan: Plan, tree: source.Tree) -> lockfile.Source:
    made = tree.record
    pieces = mirror.pieces(plan.target).pieces if made.kind == "mirror" else ()
    return lockfile.Source(
        kind=made.kind,
        release=made.release,
        ref=plan.overrides.ref,
        commit=made.commit,
        files={piece.file: piece.sha256 for piece in pieces},
        patches={patch.name: patch.sha256 for patch in made.patches},
        sha256=made.sha256,
    )


def base_of(plan: Plan) -> lockfile.BaseWheel | None:
    if not (plan.base and plan.base.sha256):
        return None
    return lockfile.BaseWheel(name=plan.base.name, sha256=plan.base.sha256)


def extensions_of(ctx: Context, plan: Plan) -> dict[str, str]:
    return {one.name: one.digest(ctx) for one in planned.sources(ctx, plan)}


def check_extensions(ctx: Context, plan: Plan) -> None:
    """Obtain the extensions' sources, and refuse one that is not the lock's."""
    found, lock = extensions_of(ctx, plan), ctx.lock
    if lock and (other := sorted(name for name, _ in found.items() - lock.source.extensions.items())):
        raise rules.OutOfDate(lock, f"it names another source, or none, for {', '.join(other)}")


def check_packages(ctx: Context, environments: Iterable[Conda], wanted: Iterable[pypi.Wanted]) -> None:
    """Refuse a lock that lacks any of these, before the first is downloaded."""
    if ctx.lock:
        for environment in environments:
            conda.packages_of(ctx, *environment)
        for one in wanted:
            pypi.packages_of(ctx, one)


def check_tree(ctx: Context, plan: Plan, tree: source.Tree) -> None:
    """Refuse a source that is not the lock's. The digest decides; the rest says why it differs."""
    if (lock := ctx.lock) is None:
        return
    locked, found = lock.source, source_of(plan, tree)
    if lock.base != base_of(plan):
        raise rules.OutOfDate(lock, f"its base is {lock.base.name}, by its checksum" if lock.base else "it has no base")
    if locked.release != found.release:
        raise rules.OutOfDate(lock, f"it is for PyTorch {locked.release}, and the source is {found.release}")
    if changed := sorted({name for name, _ in locked.patches.items() ^ found.patches.items()}):
        raise rules.OutOfDate(lock, f"these patches were added, changed or removed: {', '.join(changed)}")
    if locked.sha256 != found.sha256:
        moved = f", of commit {locked.commit}" if locked.commit and locked.commit != found.commit else ""
        raise rules.OutOfDate(lock, f"the files of the patched source are not those that it names{moved}")
