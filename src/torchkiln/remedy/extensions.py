"""How each extension comes to fit its torch: by a download, by a build, or not at all."""

import dataclasses

from msgspec.structs import replace

from torchkiln.audit import extension_checks
from torchkiln.audit.findings import Step
from torchkiln.audit.libraries import Libraries
from torchkiln.audit.subject import Subject
from torchkiln.devices import vendors
from torchkiln.devices.vendor import Offer, release_of
from torchkiln.inspect import symbol_names
from torchkiln.model import extensions, releases
from torchkiln.model.versions import series_of, version_of
from torchkiln.remedy import torches
from torchkiln.remedy.stack import Stack

# Before the listed releases, their numbers ran in step with torch's.
_IN_STEP = {"torchaudio": "{major}.{minor}.{patch}", "torchvision": "0.{later}.{patch}"}


def published_version(name: str, release: str) -> str | None:
    """The version that upstream publishes beside that release of torch."""
    row = extensions.table().extensions.get(name)
    version = version_of(release)
    major, minor, patch = version.major, version.minor, version.micro
    if row is None or major != 2:
        return None
    if version < version_of(releases.release(release).nearest) and name in _IN_STEP:
        return _IN_STEP[name].format(major=major, minor=minor, later=minor + 15, patch=patch)
    return row.versions.get(release)


def is_that_download(extension: Subject, version: str, offer: Offer) -> bool:
    return extension.facts.version == (f"{version}+{offer.label}" if offer.label else version)


def outlives(extension: Subject, torch: Subject, offer: Offer) -> bool:
    """Whether an extension that fits `torch` also fits the one of `offer`."""
    if offer.is_installed:
        return True
    vendor = vendors.behind(extension)
    links = (name for one in extension.artifact.binaries.values() for name in one.needed)
    runtime = vendor.runtime(extension) if vendor else None
    libraries = _libraries(extension, torch, offer)
    if libraries.has_variants and not extension.artifact.uses_torch:
        return not libraries.lacking
    if runtime and runtime != offer.runtime:
        return False
    if any("_cuda" in name for name in links) and not (offer.runtime or "").startswith("CUDA"):
        return False
    if series_of(offer.release) == series_of(release_of(torch)):
        return True
    wanted = (symbol for one in extension.artifact.binaries.values() for symbol in one.undefined)
    is_stable = all(symbol.startswith(symbol_names.STABLE) for symbol in wanted if symbol_names.of_torch(symbol))
    return is_stable and admits(extension, offer.release)


def _libraries(extension: Subject, torch: Subject, offer: Offer) -> Libraries:
    claims = (
        torch.claims if offer.is_installed else replace(torch.claims, version=offer.release, version_py=offer.states)
    )
    return Libraries(extension.artifact, extension.facts.name, claims)


def will_serve(stack: Stack, extension: Subject, offer: Offer | None) -> bool:
    """Whether an extension that does not serve the GPUs now does so once `offer` is taken."""
    if offer is None or stack.torch is None:
        return False
    libraries = _libraries(extension, stack.torch, offer)
    for vendor in vendors.ALL:
        extension = dataclasses.replace(extension, facts=vendor.described(extension, libraries))
    answers = (vendors.answer(extension, libraries, card) for card in offer.cards or stack.cards)
    return all(answer is None or answer.support != "no" for answer in answers)


def relabelled(extension: Subject, offer: Offer) -> str | None:
    """The requirement for the same version from the index of `offer`, where upstream publishes one."""
    version = (extension.facts.version or "").partition("+")[0]
    if extension.facts.name not in extensions.table().on_upstreams_index or offer.build or offer.index:
        return None
    if offer.is_installed or is_that_download(extension, version, offer) or not admits(extension, offer.release):
        return None
    return torches.requirement(extension.facts.name, version, offer)


def admits(extension: Subject, release: str) -> bool:
    pins = (one.versions for one in extension.claims.dependencies if one.name == "torch")
    return all(extension_checks.admits(pin, release) for pin in pins)


def cannot_serve(stack: Stack, name: str) -> str | None:
    """Why no build of a known extension serves the GPUs."""
    row = extensions.table().extensions.get(name)
    for card in stack.cards:
        if (
            row
            and row.lowest_arch
            and card.target[0].isdigit()
            and version_of(card.target) < version_of(row.lowest_arch)
        ):
            return f"{name} needs a GPU of capability {row.lowest_arch} or later, so no build of it serves {card}."
    return None


def build_step(stack: Stack, extension: Subject) -> Step:
    name = extension.facts.name
    if any(card.vendor != vendors.ALL[0].name for card in stack.cards):
        return Step("other", (), f"Build {name} for this torch by its own instructions: torchkiln builds for CUDA.")
    row = extensions.table().extensions.get(name)
    source = stack.source_of(name)
    if source is None or source.endswith(".whl"):
        public = (extension.facts.version or "").partition("+")[0]
        source = name if row or not public else f"{name}=={public}"
    command = ["torchkiln", "extension", source, "--torch", stack.place]
    if stack.cards and vendors.behind(extension):
        command += ["--arch", ",".join(dict.fromkeys(card.target for card in stack.cards))]
    why = [f"Build {name} for this torch{' and GPU' if '--arch' in command else ''}."]
    if row and row.cpu_seconds:
        why.append(torches.expected(row.cpu_seconds * max(len(stack.cards), 1)))
    elif "==" in source:
        why.append("If the index has no source archive of it, name its repository or its folder instead.")
    return Step("extension", tuple(command), " ".join(why))
