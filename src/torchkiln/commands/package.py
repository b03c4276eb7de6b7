"""Other forms of a wheel, and an index over wheels."""

import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, get_args

from msgspec.structs import replace

from torchkiln.audit.engine import Result
from torchkiln.audit.findings import Finding, Policy
from torchkiln.audit.subject import Subject
from torchkiln.commands.context import check_folder, in_context
from torchkiln.core import console, owned, temporary
from torchkiln.core.shell import Shell
from torchkiln.delivery import auditing
from torchkiln.delivery.auditing import named_target, policy_for
from torchkiln.devices import backends
from torchkiln.errors import KilnError, UsageError, unknown
from torchkiln.model import record
from torchkiln.model.context import Context
from torchkiln.wheel import archive as wheels
from torchkiln.wheel import conda_archive, conda_channel, conda_depends, conda_package, libtorch, module, stacks, zips
from torchkiln.wheel import index as indexes
from torchkiln.wheel import variants as wheel_variants
from torchkiln.wheel.stacks import Stack

Form = Literal["conda", "libtorch", "module"]
_DAMAGE = ("wheel-record", "layout")


@dataclass(frozen=True)
class Packaged:
    """One thing that `package_all` wrote."""

    name: str
    """``pytorch``, ``libtorch`` or an extension's name."""
    path: Path
    """A conda package, an archive or a module file."""
    wheel: Path | None
    """What it was made of. conda's libtorch is of all the wheels of a build, and has None."""


@in_context
def package(
    ctx: Context,
    wheel: Path,
    form: Form,
    *,
    target: str | None = None,
    out: Path | None = None,
    build_number: int = 0,
    bundle_cupti: bool = False,
    cuda_home: Path | None = None,
    offline: bool = False,
) -> Path:
    """Package one torch wheel as `package_all` does, and return its conda package, archive or module file."""
    made = package_all(
        ctx,
        [wheel],
        form,
        target=target,
        out=out,
        build_number=build_number,
        bundle_cupti=bundle_cupti,
        cuda_home=cuda_home,
        offline=offline,
    )
    return next(one.path for one in made if one.wheel)


@in_context
def package_all(
    ctx: Context,
    paths: Sequence[Path],
    form: Form,
    *,
    target: str | None = None,
    out: Path | None = None,
    build_number: int = 0,
    depends: Mapping[str, str] | None = None,
    bundle_cupti: bool = False,
    cuda_home: Path | None = None,
    python: Path | None = None,
    add: Sequence[str] = (),
    needs_modules: Sequence[str] = (),
    offline: bool = False,
) -> list[Packaged]:
    """Turn wheels of torch and its extensions into conda packages, libtorch archives or modules, and audit those.

    With no `paths`, they are those of the last build. A damaged wheel is refused, and a package that fails its audit
    replaces nothing.
    """
    if form not in get_args(Form):
        raise unknown("form of package", form, get_args(Form))
    only_for: dict[Form, dict[str, object]] = {
        "conda": {"--depends": depends},
        "libtorch": {"--bundle-cupti": bundle_cupti},
        "module": {"--python": python, "--add": add, "--needs-module": needs_modules},
    }
    for other, options in only_for.items():
        for option, value in options.items():
            if value and other != form:
                raise UsageError(f"{option} is for --as {other}", "Leave it out.")
    if cuda_home and not bundle_cupti:
        raise UsageError("--cuda-home only says where CUPTI is", "Add --bundle-cupti, or leave it out.")
    out = check_folder(ctx, out or Path("dist", form))
    epoch, named = zips.source_date(ctx), named_target(ctx.config, target)
    if form == "module":
        out = out.absolute()
        module.check(out, needs_modules)
    paths = list(dict.fromkeys(map(ctx.path, paths))) or _last_build(ctx, target)
    for path in paths:
        wheels.parse_name(path)
    policies = {path: policy_for(ctx.config, record.beside(path), named) for path in paths}
    found = stacks.sort([_sound(ctx, path, policies[path], form) for path in paths])
    ctx = ctx.obeying(offline=offline)
    if form == "conda":
        return list(dict.fromkeys(_as_conda(ctx, found, out, build_number, epoch, depends or {})))
    if form == "libtorch":
        toolkit = ctx.path(cuda_home) if cuda_home else None
        return [_as_libtorch(ctx, torch, out, epoch, bundle_cupti, toolkit) for torch in _one_of_each_build(found)]
    return _as_modules(ctx, found, out, ctx.path(python).absolute() if python else None, add, needs_modules)


def _last_build(shell: Shell, target: str | None) -> list[Path]:
    found = record.last_built(shell, target)
    for folder in {wheel.parent for wheel in found}:
        found += [folder / wheel.file for wheel in record.read(folder / record.FILE_NAME).extensions]
    if not found:
        raise UsageError("the last build made no wheel", "Name one, or finish the build.")
    return found


def _as_conda(
    ctx: Context, found: Sequence[Stack], out: Path, number: int, epoch: int, given: Mapping[str, str]
) -> list[Packaged]:
    conda_depends.check_given(given, [one for stack in found for one in (stack.torch, *stack.extensions)])
    packaged = []
    with temporary.folder(out, "packages") as scratch:
        maker = conda_package.Maker(ctx, scratch, number, epoch, given)
        for stack, made in [(stack, maker.make(stack)) for stack in found]:
            _deliver_to_channel(ctx, made, stack.torch.policy, out)
            sources = [None, *stack.wheels] if made.libtorch else [*stack.wheels]
            for one, wheel in zip(made.packages, sources, strict=True):
                packaged.append(Packaged(one.index.name, conda_channel.place_of(one, out), wheel))
    return packaged


def _deliver_to_channel(ctx: Context, made: conda_package.Made, policy: Policy, out: Path) -> None:
    def deliver(passed: bool) -> None:
        if passed:
            conda_channel.add(ctx, made.packages, out)

    pytorch = made.pytorch
    with temporary.folder(out, "together") as scratch:
        torch = pytorch.path
        if made.libtorch:
            torch = scratch / pytorch.path.name
            conda_archive.unpack_as_one(made.libtorch, pytorch, torch)
        judged = [torch, *(one.path for one in made.extensions)]
        auditing.require_pass(ctx, judged, policy, out / pytorch.index.subdir, f"audit-{pytorch.index.stem}", deliver)


def _one_of_each_build(found: Sequence[Stack]) -> list[Subject]:
    """libtorch holds nothing of Python's, so any of a build's wheels gives it."""
    first: dict[tuple[object, ...], Subject] = {}
    for stack in found:
        facts = stack.torch.facts
        other = first.setdefault((facts.version, facts.system, facts.machine), stack.torch)
        if (other.facts.features, other.facts.gpu_code) != (facts.features, facts.gpu_code):
            message = f"{other.artifact.path} and {stack.torch.artifact.path} are different builds of one version"
            raise UsageError(message, "Package them apart, each with its own --out.")
    return list(first.values())


def _as_libtorch(
    ctx: Context, torch: Subject, out: Path, epoch: int, bundle_cupti: bool, cuda_home: Path | None
) -> Packaged:
    policy = torch.policy
    with wheels.unpacked(torch.artifact.path, near=out) as unpacked:
        if bundle_cupti:
            runtime = backends.ALL[backends.name_for(torch)].runtime
            libtorch.add_libraries(ctx, unpacked, runtime.profiler_of(ctx, torch, cuda_home))
            policy = replace(policy, cupti="bundled")
        made = libtorch.make(ctx, unpacked, torch, epoch)

        def deliver(passed: bool) -> None:
            if passed:
                with owned.Record(out).replacing(out / made.name) as scratch:
                    shutil.move(made, scratch)

        auditing.require_pass(ctx, [made], policy, out, f"audit-{made.stem}", before_reporting=deliver)
    return Packaged("libtorch", out / made.name, torch.artifact.path)


def _as_modules(
    ctx: Context, found: Sequence[Stack], out: Path, python: Path | None, added: Sequence[str], needs: Sequence[str]
) -> list[Packaged]:
    if python and len(found) > 1:
        raise UsageError("--python is one interpreter, and there are several torches", "Name the wheels for it.")
    versions = [module.version_of(stack) for stack in found]
    for version in versions:
        if versions.count(version) > 1:
            remedy = "Package them apart, each with its own --out."
            raise UsageError(f"two of the wheels would be the module {module.NAME}/{version}", remedy)
    return [_as_module(ctx, stack, out, module.interpreter_for(ctx, stack, python), added, needs) for stack in found]


def _as_module(
    ctx: Context, stack: Stack, out: Path, python: Path, added: Sequence[str], needs: Sequence[str]
) -> Packaged:
    made, prefix = owned.Record(out), module.prefix_for(stack, python, added, out)
    file = out / module.FILES / module.NAME / module.version_of(stack)

    def check(folder: Path) -> None:
        def deliver(passed: bool) -> None:
            if not passed:
                return
            module.check_imports(ctx, stack, folder)
            if folder != prefix:
                made.set_aside(prefix)
                made.claim(prefix)
                folder.rename(prefix)
            made.write(file, module.text(stack, prefix, needs))

        auditing.require_pass(ctx, [folder], stack.torch.policy, prefix.parent, f"audit-{prefix.name}", deliver)

    if made.owns(prefix):
        try:
            check(prefix)
        except KilnError as problem:
            raise KilnError(problem.message, f"If {prefix} is damaged, delete it and run this again.") from problem
    else:
        with temporary.folder(prefix.parent, "prefix") as scratch:
            module.install(ctx, stack, python, added, scratch / prefix.name)
            check(scratch / prefix.name)
    console.info(f"Load it with: module use {out / module.FILES}; module load {module.NAME}/{file.name}")
    return Packaged(module.NAME, file, stack.torch.artifact.path)


def _sound(shell: Shell, wheel: Path, policy: Policy, form: Form) -> Subject:
    """Refuse the faults that packaging would hide. The audit of the package finds the others that it inherits."""
    ((_, result),) = auditing.audit(shell, [wheel], lambda _: policy)
    if isinstance(result, KilnError):
        raise result
    for found in _errors(result):
        # A wrong tag on a module becomes a dependency on the wrong Python.
        in_conda = found.check == "requirements" or (found.check == "wheel-tag" and found.file)
        if found.check in _DAMAGE or (form == "conda" and in_conda):
            raise _refusal(wheel, found)
    return result.subject


def _errors(result: Result) -> list[Finding]:
    return [finding for finding in result.findings if finding.severity == "error"]


def _refusal(wheel: Path, found: Finding) -> KilnError:
    return KilnError(
        f"{wheel} fails the audit, so nothing was written: {found.file or found.check}: {found.message}",
        f"{found.remedy} `torchkiln audit` shows every finding.",
    )


@in_context
def index(ctx: Context, folder: Path = Path("dist"), *, out: Path | None = None, variants: bool = False) -> list[Path]:
    """Write a static package index over the wheels in `folder` and its subfolders. Returns one index a back end.

    With `variants`, all builds go into one index as wheel variants. If a wheel is damaged, the index stays as it was.
    """
    folder = ctx.path(folder)
    found = sorted([*folder.glob("*.whl"), *folder.glob("*/*.whl")])
    if not found:
        raise UsageError(f"{folder} and its subfolders hold no wheel", "Build one, or name another folder.")
    out = check_folder(ctx, out or folder / "index")
    if variants:
        return _index_variants(ctx, found, out)
    # A wheel that a record lists has passed its build's audit, and the index holds it to the recorded hash.
    for wheel in (wheel for wheel in found if record.beside(wheel) is None):
        _check_whole(ctx, wheel)
    return list(indexes.write(ctx, found, out))


def _index_variants(ctx: Context, found: Sequence[Path], out: Path) -> list[Path]:
    subjects = []
    for wheel in found:
        if wheel_variants.split_name(wheel)[1]:
            raise UsageError(f"{wheel} is a variant already", "Index it without --variants.")
        wheels.parse_name(wheel)
        if subject := _check_whole(ctx, wheel):
            subjects.append(subject)
        else:
            console.warn(f"{wheel.name} is left out: it is neither torch nor compiled against it")
    if not subjects:
        raise UsageError("there is no torch to make variants of", "Build one, or name another folder.")
    with temporary.folder(out, "variants") as scratch:
        written = indexes.write(ctx, wheel_variants.write(stacks.sort(subjects), scratch), out)
    return [folder for folder in written if folder.name == wheel_variants.LOCAL]


def _check_whole(shell: Shell, wheel: Path) -> Subject | None:
    """An index passes a wheel on as it is, so faults other than damage are left to its publisher's judgement."""
    ((_, result),) = auditing.audit(shell, [wheel], lambda built: Policy(waivers=built.waivers if built else ()))
    if isinstance(result, KilnError):  # It is unreadable, or some other project's.
        with wheels.opened(wheel) as archive:
            if member := archive.testzip():
                raise UsageError(f"{wheel} is damaged at {member}", "Build or download it again.")
        return None
    for found in _errors(result):
        if found.check in _DAMAGE:
            raise _refusal(wheel, found)
    if checks := sorted({found.check for found in _errors(result)}):
        console.warn(f"{wheel.name} fails the audit ({', '.join(checks)}); `torchkiln audit` shows why")
    return result.subject
