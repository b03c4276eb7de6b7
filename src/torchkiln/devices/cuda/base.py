"""Which base serves a CUDA build, and whether its Python bindings can be kept too."""

from msgspec.structs import replace
from packaging.requirements import Requirement

from torchkiln.devices.cuda import libraries as nvidia
from torchkiln.model import releases
from torchkiln.model.base import Base
from torchkiln.model.targets import CUFILE, Target, switch
from torchkiln.model.versions import version_of
from torchkiln.plan import base_facts
from torchkiln.plan.draft import Conflict, Draft
from torchkiln.plan.on_base import WITHOUT

# The bindings are compiled with these. The first four cost no kernels, so they follow the base for any GPU.
_FOLLOWING = ("USE_CUDNN", "USE_NCCL", "USE_CUSPARSELT", CUFILE)
_IN_BINDINGS = (*_FOLLOWING, "USE_NVSHMEM")


def _on_pypi(release: releases.Release, platform: str) -> str | None:
    """Return the toolkit of PyPI's wheel, or None if that is for the CPU."""
    cuda = release.row.cuda
    return cuda.pypi if platform == "linux-x86_64" or cuda.pypi_on_arm else None


def preferred_toolkit(target: Target, draft: Draft) -> str | None:
    """Return the base's own, with which the least is compiled."""
    if base_facts.is_official(draft.overrides.base):
        return _on_pypi(draft.release, target.platform.name)
    return draft.base.cuda if draft.base else None


def _serves(built_with: str, toolkit: str) -> bool:
    """A base's profiler links the CUDA runtime and CUPTI, which must be no older than it was built with."""
    return version_of(built_with).major == version_of(toolkit).major and version_of(built_with) <= version_of(toolkit)


def official_for(target: Target, release: releases.Release) -> Base:
    """Return the CUDA wheel that serves the target's toolkit, PyPI's before the others, or else the CPU wheel."""
    assert target.cuda
    platform, on_pypi = target.platform.name, _on_pypi(release, target.platform.name)
    is_on_pypi = base_facts.on_pypi(target) is not None
    if is_on_pypi and on_pypi and _serves(on_pypi, target.cuda):
        return base_facts.foretold(target, on_pypi, None)
    for toolkit in reversed(release.row.cuda.official):
        if _serves(toolkit, target.cuda) and releases.toolkits().official_code(platform, toolkit, release.version):
            return base_facts.foretold(target, toolkit, f"cu{toolkit.replace('.', '')}")
    return base_facts.foretold(target, None, None if is_on_pypi and not on_pypi else "cpu")


def settle(target: Target, draft: Draft) -> tuple[Target, Base]:
    assert target.cuda
    base = draft.base
    if base_facts.is_official(draft.overrides.base):
        chosen = official_for(target, draft.release)
        base = base if base and base.is_the_choice(chosen) else chosen
    assert base is not None
    if base.cuda and not _serves(base.cuda, target.cuda):
        raise Conflict(
            f"the CPU libraries of {base.name} link CUDA {base.cuda}, which {target.cuda} cannot stand in for",
            "Take that toolkit or a later one of its major version, or a base that is built for the CPU.",
            [{"cuda": base.cuda, "cuda_home": None}],
            [{"base": "official"}],
        )
    target = _follow_cupti(target, base, draft)
    if not _fits_bindings(target, base, draft):
        return target, base
    has = {name: base.features.get(name, False) for name in _IN_BINDINGS}
    flags = target.flags | {name: has[name] for name in _FOLLOWING if name in target.defaulted and name in target.flags}
    if any(has[name] and switch(str(flags.get(name))) == "OFF" for name in has):
        return target, base
    return replace(target, flags=flags), replace(base, bindings_need=has)


def _follow_cupti(target: Target, base: Base, draft: Draft) -> Target:
    """Kineto, which alone uses CUPTI, is a part of the CPU libraries."""
    is_chosen = draft.overrides.cupti is not None or target.cupti in ("bundled", "static")
    if is_chosen and target.cupti != base.cupti:
        has = "no CUPTI" if base.cupti == "off" else f"CUPTI {base.cupti}"
        raise Conflict(
            f"CUPTI is to be {target.cupti}, but the profiler comes from {base.name}, which has {has}",
            "Leave CUPTI to the base, or build without one.",
            [{"cupti": base.cupti}],
            WITHOUT,
        )
    return replace(target, cupti=base.cupti)


def _fits_bindings(target: Target, base: Base, draft: Draft) -> bool:
    """Classes that the bindings share with the CUDA libraries change with the headers of the toolkit and of NCCL."""
    assert target.cuda
    is_pinned = target.toolchain.where("nccl") == target.toolchain.where("cudnn") == "conda"
    if base.cuda != target.cuda or base.python not in target.python or not is_pinned:
        return False
    ours = draft.release.libraries(target.cuda, target.platform.name)
    names = {library.distribution(version_of(target.cuda).major): library.name for library in nvidia.libraries()}
    required = {names[one.name]: one.specifier for one in map(Requirement, base.requirements) if one.name in names}
    return all(ours[name] in required[name] for name in ours.keys() & required.keys())
