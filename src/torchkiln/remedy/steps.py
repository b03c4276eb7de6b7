"""One remedy for a whole environment: steps that agree with each other, by the cheapest way."""

import dataclasses
from collections import defaultdict
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from torchkiln.audit.engine import Result
from torchkiln.audit.findings import Finding, Mend, Step, some
from torchkiln.audit.subject import Subject
from torchkiln.cache import official_wheels
from torchkiln.core import process
from torchkiln.core.shell import Shell
from torchkiln.devices.vendor import Offer, release_of
from torchkiln.model.extensions import table
from torchkiln.remedy import extensions, pins, torches
from torchkiln.remedy.stack import Stack

_IN_CONDA = {"torch": ["pytorch", "libtorch"]}


def attach(shell: Shell, result: Result) -> Result:
    """The result with its steps. Each finding that they mend, and each answer for a GPU, has them as its remedy."""
    subject = result.subject
    if subject.artifact.is_torch:
        stack = Stack(shell, subject, {one.facts.name: one for one in subject.extensions}, subject.policy.gpus)
    else:
        stack = Stack(shell, next(iter(result.hosts), None), {subject.facts.name: subject}, subject.policy.gpus)
    faults = [one for one in result.findings if is_to_be_mended(one)]
    steps = plan(shell, stack, [one.mend for one in faults if one.mend])
    findings = []
    for one in result.findings:
        own = steps if is_to_be_mended(one) or not one.mend else plan(shell, stack, [one.mend])
        findings.append(replace(one, remedy=as_text(own)) if one.mend and own else one)
    if subject.is_in_use:
        steps += (Step("other", (), f"{_sentence(one.message)} {one.remedy}") for one in faults if not one.mend)
    waived = [one.finding for one in result.waived]
    subject = _with_remedies(subject, [*findings, *waived])
    return dataclasses.replace(result, subject=subject, findings=tuple(findings), steps=tuple(steps))


def is_to_be_mended(finding: Finding) -> bool:
    """A torch that may not serve the GPU is replaced like one that does not."""
    return finding.severity == "error" or (finding.mend is not None and finding.mend.action == "replace torch")


def as_text(steps: Sequence[Step]) -> str:
    return " ".join(f"{step.why} Run: {process.quote(step.command)}" if step.command else step.why for step in steps)


def _sentence(message: str) -> str:
    return f"{message[:1].upper()}{message[1:]}."


def _with_remedies(package: Subject, findings: Sequence[Finding]) -> Subject:
    name = package.facts.name if package.is_extension else None
    remedies = {one.gpu: one.remedy for one in findings if one.extension == name}
    answers = tuple(replace(one, remedy=remedies.get(one.gpu)) for one in package.facts.answers)
    beside = tuple(_with_remedies(one, findings) for one in package.extensions)
    facts = replace(package.facts, answers=answers, extensions=tuple(one.facts for one in beside))
    return dataclasses.replace(package, facts=facts, extensions=beside)


def plan(shell: Shell, stack: Stack, mends: Sequence[Mend]) -> list[Step]:
    return _Planner(stack, mends).steps(shell) if mends else []


class _Planner:
    def __init__(self, stack: Stack, mends: Sequence[Mend]) -> None:
        self.stack, self.mends = stack, mends
        self.offers = torches.ranked(stack) if any(one.action == "replace torch" for one in mends) else None
        self.offer = self.offers[0] if self.offers else None
        self.is_replaced = self.offer is not None and not self.offer.is_installed
        self.unfit = self._unfit()
        """The extensions that no step has dealt with yet."""

    def _named(self, action: str) -> list[str]:
        return list(dict.fromkeys(word for one in self.mends if one.action == action for word in one.words))

    def _unfit(self) -> dict[str, Subject]:
        stack, offer, named = self.stack, self.offer, self._named("refit")
        found = {}
        for name, extension in stack.extensions.items():
            goes_with_torch = offer and self.is_replaced and extensions.published_version(name, offer.release)
            is_left_behind = offer and stack.torch and not extensions.outlives(extension, stack.torch, offer)
            is_unserved = name in self._named("serve") and not extensions.will_serve(stack, extension, offer)
            if name in named or is_unserved or goes_with_torch or is_left_behind:
                found[name] = extension
        return found

    def steps(self, shell: Shell) -> list[Step]:
        if self.offers == []:
            return [torches.refusal(self.stack)]
        replaced = {*self.unfit, *(["torch"] if self.is_replaced else [])}
        by_hand = list(self.offer.by_hand) if self.offer else []
        if self.offers and self.offer and self.offer.is_installed and by_hand:
            by_hand[-1] = replace(by_hand[-1], why=_joined(by_hand[-1].why, torches.quicker(shell, self.offers)))
        runs = dict.fromkeys(one.words for one in self.mends if one.action == "run")
        steps = [step for step in by_hand if step.kind == "driver"]
        steps += (Step("other", command, "The loader takes an older library from there.") for command in runs)
        steps += self._hopeless()
        steps += self._torch(shell)
        steps += self._relabelled(shell)
        steps += self._repairs(shell, replaced)
        steps += self._extension_builds()
        return steps + [step for step in by_hand if step.kind != "driver"]

    def _hopeless(self) -> Iterator[Step]:
        for name in list(self.unfit):
            if why := extensions.cannot_serve(self.stack, name):
                del self.unfit[name]
                yield Step("install", self.stack.pip.remove([name]), f"{why} Do without it.")

    def _torch(self, shell: Shell) -> Iterator[Step]:
        stack, offer = self.stack, self.offer
        if offer is None or offer.is_installed:
            if stack.published:
                yield from self._download(shell, stack.published, with_torch=False)
            return
        if offer.build:
            yield self._build(shell, offer)
        elif stack.environment and pins.is_pinned(stack.environment):
            yield Step("install", ("torchkiln", "install", "--unpin", "--into", stack.place), "Let torch be replaced.")
        if stack.is_condas and not offer.conda:
            yield Step("install", stack.conda.remove(["pytorch", "libtorch"]), "conda has no such build of torch.")
        elif in_the_way := [name for name in offer.conflicts if name in stack.distributions and not stack.is_condas]:
            yield Step(
                "install", stack.pip.remove(in_the_way), "The new torch's packages have the same files as these."
            )
        if not offer.build:
            yield from self._download(shell, offer, with_torch=True)
        elif stack.environment:
            yield self._install()

    def _build(self, shell: Shell, offer: Offer) -> Step:
        stack, command = self.stack, ["torchkiln", "build", *offer.build]
        assert stack.torch and self.offers
        if len(stack.torch.pythons) == 1:
            command += ["--python", *stack.torch.pythons]
        seconds = torches.build_seconds(offer)
        # The build of an extension imports torch, so it cannot be part of a cross build.
        is_native = offer.build[0] != "linux-aarch64-cuda" or stack.torch.facts.machine == "aarch64"
        if known := [name for name in self.unfit if name in table().extensions and is_native]:
            command += ["--with", ",".join(known)]
            seconds += sum(table().extensions[name].cpu_seconds or 0 for name in known)
            self.unfit = {name: one for name, one in self.unfit.items() if name not in known}
        why = f"No official build of {offer.release} serves {' and '.join(map(str, stack.cards))} here, so build one."
        rest = (
            offer.note,
            torches.expected(seconds),
            torches.change_of_release(stack, offer),
            torches.quicker(shell, self.offers),
        )
        return Step("build", tuple(command), _joined(why, *rest))

    def _install(self) -> Step:
        return Step(
            "install", ("torchkiln", "install", "--into", self.stack.place), "Install what was built, and pin it."
        )

    def _download(self, shell: Shell, offer: Offer, *, with_torch: bool) -> Iterator[Step]:
        """The extensions that upstream publishes come from the same index as torch, in the same command."""
        stack, is_conda = self.stack, self.stack.is_condas and bool(offer.conda)
        versions = self._published(offer, is_conda=is_conda, with_torch=with_torch)
        if not versions and not with_torch:
            return
        changes = [] if is_conda else list(self._changes_of_version(versions))
        self.unfit = {name: one for name, one in self.unfit.items() if name not in versions}
        why = _joined(offer.note, torches.change_of_release(stack, offer)) if with_torch else ""
        why = _joined(why or f"The index that torch came from has a {some(list(versions))} that fits it.", *changes)
        if is_conda:
            if with_torch:
                why = _joined("Take conda-forge's build for this CUDA.", torches.change_of_release(stack, offer))
            yield from self._from_conda(offer, list(versions), why)
            return
        # Naming torch keeps an installer from changing it for an extension's sake.
        named = {"torch": offer.release, **versions}
        wanted = [torches.requirement(name, version, offer) for name, version in named.items()]
        if offer.index and with_torch and stack.environment:  # Its version alone would be met by what is installed.
            yield Step("install", stack.pip.remove(list(named)), "Make room for the builds of that index.")
        yield Step("install", stack.pip.choose(wanted, torches.index_of(shell, offer)), why)

    def _published(self, offer: Offer, *, is_conda: bool, with_torch: bool) -> dict[str, str]:
        """Return the version to download of each extension that does not fit, where upstream publishes one."""
        versions = {}
        for name, extension in self.unfit.items():
            version = extensions.published_version(name, offer.release)
            if not version:
                continue
            if is_conda:
                is_there = self.stack.is_from_conda(name)
            else:
                is_there = extensions.is_that_download(extension, version, offer)
            if with_torch or not is_there:
                versions[name] = version
        return versions

    def _changes_of_version(self, versions: dict[str, str]) -> Iterator[str]:
        for name, version in versions.items():
            installed = self.unfit[name].facts.version
            if (installed or "").partition("+")[0] != version:
                yield f"{name} goes from {installed} to {version}."

    def _from_conda(self, offer: Offer, names: Sequence[str], why: str) -> Iterator[Step]:
        stack = self.stack
        from_pip = [name for name in names if not stack.is_from_conda(name)]
        if from_pip and stack.environment:
            yield Step("install", stack.pip.remove(from_pip), "Wheels are not built for conda's torch.")
        yield Step("install", stack.conda.install([*offer.conda, *names]), why)

    def _relabelled(self, shell: Shell) -> Iterator[Step]:
        stack = self.stack
        offer = self.offer if self.is_replaced else stack.published
        if offer is None or stack.is_condas:
            return
        wanted = {name: line for name, one in self.unfit.items() if (line := extensions.relabelled(one, offer))}
        if wanted:
            self.unfit = {name: one for name, one in self.unfit.items() if name not in wanted}
            command = stack.pip.choose(list(wanted.values()), torches.index_of(shell, offer))
            yield Step("install", command, f"The same index has builds of {some(list(wanted))} for that torch.")

    def _repairs(self, shell: Shell, replaced: set[str]) -> Iterator[Step]:
        """A new torch brings its own requirements, so only damage to other packages is left to mend then."""
        stack = self.stack
        gone = set(self.offer.conflicts if self.offer else ())
        intruders = dict.fromkeys(name for one in self.mends for name in one.intruders if name not in gone)
        if intruders and not self.is_replaced:
            yield Step("install", stack.pip.remove(list(intruders)), "Nothing requires it, and it has another's files.")
        if (wanted := self._named("install")) and not self.is_replaced:
            command = stack.conda.install(wanted) if stack.is_condas else stack.pip.install(wanted)
            yield Step("install", command, "Install the versions that torch and its extensions need.")
        for name in self._named("update"):
            yield Step("install", stack.conda.update(name), f"The environment's {name} is too old.")
        yield from self._reinstalls(shell, [name for name in self._named("reinstall") if name not in replaced | gone])

    def _reinstalls(self, shell: Shell, names: Sequence[str]) -> Iterator[Step]:
        stack, why = self.stack, "Files of {} are missing, damaged or overwritten."
        if of_conda := [name for name in names if stack.is_from_conda(name)]:
            packages = [one for name in of_conda for one in _IN_CONDA.get(name, [name])]
            yield Step("install", stack.conda.reinstall(packages), why.format(some(of_conda)))
        by_index: dict[str | None, dict[str, str]] = defaultdict(dict)
        for name in (name for name in names if name not in of_conda):
            if found := self._origin(shell, name):
                by_index[found[0]][name] = found[1]
            else:
                yield Step("other", (), f"{why.format(name)} Install it again from where it came.")
        for index, wanted in by_index.items():
            yield Step("install", stack.pip.reinstall(list(wanted.values()), index), why.format(some(list(wanted))))

    def _origin(self, shell: Shell, name: str) -> tuple[str | None, str] | None:
        """Return the index and the requirement that install a package again. None for someone's own build."""
        stack = self.stack
        if source := stack.source_of(name):
            return None, source
        installed = stack.distributions.get(name)
        if not (installed and installed.version):
            return None
        label = installed.version.partition("+")[2]
        is_published = stack.published is not None and (stack.published.label or "") == label
        if (name == "torch" or label) and not is_published:
            return None
        return official_wheels.index(shell, label) if label else None, f"{name}=={installed.version}"

    def _extension_builds(self) -> Iterator[Step]:
        stack, built = self.stack, False
        release = self.offer.release if self.offer else release_of(stack.torch) if stack.torch else None
        for name, extension in self.unfit.items():
            is_foreign = name not in table().extensions and not stack.source_of(name)
            if (
                release
                and is_foreign
                and name not in self._named("serve")
                and not extensions.admits(extension, release)
            ):
                why = f"{extension.name} does not admit torch {release}. Let the installer find a version that does."
                yield Step("install", stack.pip.update(name, f"torch=={release}"), why)
                continue
            step = extensions.build_step(stack, extension)
            built = built or step.kind == "extension"
            yield step
        if built and stack.environment:
            yield self._install()


def _joined(*sentences: str) -> str:
    return " ".join(filter(None, sentences))
