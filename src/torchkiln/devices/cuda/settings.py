"""The toolkit, the architectures and CUPTI of a CUDA target: their defaults, and whether they fit together."""

import re
from collections.abc import Sequence

from msgspec.structs import replace

from torchkiln.core.shell import Shell
from torchkiln.devices.cuda import base, smi
from torchkiln.errors import UsageError
from torchkiln.model import architectures, gpus
from torchkiln.model import releases as known_releases
from torchkiln.model.gpus import Arch
from torchkiln.model.targets import CUFILE, IF_AVAILABLE, Target, cuda_defaults, switch
from torchkiln.model.versions import version_of
from torchkiln.plan.draft import Change, Conflict, Draft
from torchkiln.toolchain import site, spec

_OLDEST_PACKAGED = "12.0"
# From this toolkit on, Jetsons take the same libraries as servers.
_JETSONS_UNIFIED = "13.2"


def settle(shell: Shell, target: Target, draft: Draft) -> Target:
    if target.platform.system == "darwin":
        raise UsageError(f"{target.name}: there is no CUDA for macOS", 'Set backend = "mps".')
    target = _with_defaults(replace(target, arch=tuple(smi.with_native(shell, target.arch))), draft)
    cuda, platform = target.cuda or "", target.platform
    _check_toolkit(cuda, draft)
    _check_cupti(target, draft)
    _check_compiler(target, draft)
    words = architectures.expand(target.arch, platform.name, platform.machine, draft.release.row.cuda, cuda)
    archs = gpus.parse_archs(words)
    if not archs:
        raise UsageError(f"{target.name} names no architecture", "Give some: --arch '8.0 9.0+PTX'")
    if draft.overrides.profile == "quick" and len(archs) > 1:
        if draft.overrides.arch is not None:
            raise Conflict("profile quick builds one architecture", "Give one.", [{"arch": str(archs[-1])}])
        archs = archs[-1:]
    _check_architectures(archs, target, draft)
    remarks = (architectures.ptx_warning(archs), _arm_warning(words, target), _jetson_warning(archs, target))
    draft.warnings.extend(filter(None, remarks))
    return _with_cufile(replace(target, arch=tuple(map(str, archs))), draft)


def _with_cufile(target: Target, draft: Draft) -> Target:
    has_it = draft.release.row.cuda.cufile and draft.tree.mentions(CUFILE, True)
    if not has_it or target.platform.system != "linux" or CUFILE in target.flags:
        return target
    return replace(target, flags=target.flags | {CUFILE: IF_AVAILABLE}, defaulted=(*target.defaulted, CUFILE))


def _with_defaults(target: Target, draft: Draft) -> Target:
    cuda = target.cuda
    if "cuda" in target.defaulted:
        named = () if "arch" in target.defaulted else gpus.parse_archs(target.fixed_arch)
        toolkits = (*_usual_toolkits(draft.release.row.cuda), *(() if draft.is_sure else _packaged_toolkits()))
        if (preferred := base.preferred_toolkit(target, draft)) in _packaged_toolkits():
            toolkits = (str(preferred), *toolkits)
        cuda = next((toolkit for toolkit in toolkits if _builds(toolkit, named)), None)
    defaults = cuda_defaults(target.platform, target.release, cuda)
    if switch(str(target.flags.get("USE_KINETO"))) == "OFF":
        defaults["cupti"] = "off"
    return replace(target, **{key: defaults[key] for key in target.defaulted if key in defaults})


def _usual_toolkits(release: known_releases.Cuda) -> list[str]:
    """The default first. The release's floor serves GPUs that its official toolkits have dropped."""
    toolkits = dict.fromkeys((release.default, *release.official, release.lowest))
    return [toolkit for toolkit in toolkits if toolkit in _packaged_toolkits()]


def _packaged_toolkits() -> list[str]:
    return [
        toolkit
        for toolkit in known_releases.toolkits().published
        if version_of(toolkit) >= version_of(_OLDEST_PACKAGED)
    ]


def _builds(toolkit: str, archs: Sequence[Arch]) -> bool:
    return {arch.with_ptx(False) for arch in archs} <= architectures.known_to(toolkit)


def _other_toolkits(draft: Draft, archs: Sequence[Arch] = ()) -> list[Change]:
    toolkits = dict.fromkeys((*_usual_toolkits(draft.release.row.cuda), *known_releases.toolkits().published))
    able = [toolkit for toolkit in toolkits if draft.release.row.cuda.allows(toolkit) and _builds(toolkit, archs)]
    return [{"cuda": toolkit, "cuda_home": None} for toolkit in able]


def _check_toolkit(cuda: str, draft: Draft) -> None:
    if not re.fullmatch(r"[1-9][0-9]\.[0-9]", cuda):
        raise UsageError(f"{cuda!r} is not a CUDA version", "Give major and minor: --cuda 12.6")
    limits, published = draft.release.row.cuda, known_releases.toolkits().published
    if not limits.allows(cuda) and draft.holds("lower" if version_of(cuda) < version_of(limits.lowest) else "upper"):
        raise Conflict(
            f"PyTorch {draft.release.version} cannot be built with CUDA {cuda}",
            f"It takes toolkits from {limits.lowest} and below {limits.below}.",
            _other_toolkits(draft),
            draft.other_releases(),
        )
    if version_of(cuda) > version_of(published[-1]):
        draft.warnings.append(f"torchkiln knows toolkits up to {published[-1]}, and takes CUDA {cuda} to be like it")
    elif cuda not in published:
        raise Conflict(f"torchkiln knows no CUDA {cuda}", f"It knows {' '.join(published)}.", _other_toolkits(draft))
    if version_of(cuda) < version_of(_OLDEST_PACKAGED) and not draft.overrides.cuda_home:
        message = f"conda-forge has no nvcc for CUDA {cuda}"
        raise Conflict(message, "Install it and give --cuda-home DIR, or take a later one.", _other_toolkits(draft))


def _check_compiler(target: Target, draft: Draft) -> None:
    """A cross build takes the machine's compiler for such a toolkit."""
    is_pinned = target.toolchain.where("compiler") == "conda" and not draft.cross
    is_newer = is_pinned and spec.pinned_gcc(target, cross=False) == spec.NEWER_GCC
    if is_newer and draft.is_sure and version_of(target.cuda or "") < site.OLDEST_FOR_NEWER_GCC:
        raise Conflict(
            f"on Arm, PyTorch {draft.release.version} needs a newer GCC than CUDA {target.cuda} takes",
            "Take a later toolkit.",
            _other_toolkits(draft),
        )


def _check_cupti(target: Target, draft: Draft) -> None:
    limits, version = draft.release.row.cuda, draft.release.version
    others: list[Change] = [{"cupti": mode} for mode in ("shared", "bundled", "off")]
    if draft.cross and target.cupti == "static" and not draft.overrides.cuda_home:
        raise Conflict(
            "NVIDIA's wheels, which a cross build links, have no static CUPTI", "Use another --cupti.", others
        )
    if target.platform.system == "windows" and target.cupti != "off":
        if draft.is_sure and not limits.cupti_on_windows:
            message = f"PyTorch {version} compiles CUPTI out under MSVC"
            raise Conflict(message, "Use --cupti off.", others, draft.other_releases(cupti="bundled"))
        if target.cupti != "bundled":
            raise Conflict(f"CUPTI cannot be {target.cupti} on Windows", "Use --cupti bundled or off.", others)
    # A tree that can still do without CUPTI has the older Kineto, which can also link it statically.
    is_older = limits.static_cupti or draft.tree.mentions("LIBKINETO_NOCUPTI", False)
    if target.cupti == "static" and draft.is_sure and not is_older:
        raise Conflict(f"the Kineto of PyTorch {version} always links the shared CUPTI", "Use another --cupti.", others)


def _check_architectures(archs: Sequence[Arch], target: Target, draft: Draft) -> None:
    cuda, limits, version = target.cuda or "", draft.release.row.cuda, draft.release.version
    late = [arch for arch in archs if not architectures.is_made_for(limits, arch)]
    if unbuilt := [arch for arch in archs if not _builds(cuda, [arch])]:
        raise _toolkit_conflict(archs, unbuilt, cuda, bool(late), draft)
    suffixes = limits.arch_suffixes if draft.holds("upper") else None
    if unread := draft.tree.unread_by_cmake(archs, suffixes):
        arch = unread[0]
        plain = ",".join(str(replace(one, suffix="") if one.suffix == arch.suffix else one) for one in archs)
        raise Conflict(
            f"PyTorch {version} does not know architecture {arch}",
            "Build a newer release, or reach that GPU through an architecture that this one knows.",
            draft.other_releases(),
            [{"arch": plain}] if arch.suffix else [],
        )
    if unknown := draft.tree.unknown_to_extensions(archs):
        draft.warnings.append(
            f"torch/utils/cpp_extension.py of this tree does not list {' '.join(map(str, unknown))}, "
            "so extensions cannot be built with the same architectures"
        )
    if late and draft.is_sure:
        draft.warnings.append(
            f"PyTorch {version} was made before GPUs of architecture {late[0].with_ptx(False)}, and its Triton cannot "
            "compile for them; `torchkiln releases` lists later releases"
        )


def _toolkit_conflict(archs: Sequence[Arch], unbuilt: list[Arch], cuda: str, late: bool, draft: Draft) -> Conflict:
    """With `late`, the release is older than an architecture, and a newer release is the better way out."""
    toolkits = _other_toolkits(draft, archs)
    able = [toolkit for toolkit in reversed(known_releases.toolkits().published) if _builds(toolkit, archs)]
    releases = [
        change for toolkit in (None, *able[:1]) for change in draft.other_releases(cuda=toolkit, cuda_home=None)
    ]
    possible = ",".join(str(arch) for arch in archs if arch not in unbuilt)
    return Conflict(
        f"CUDA {cuda} cannot build for architecture {unbuilt[0].with_ptx(False)}",
        (f"CUDA {toolkits[0]['cuda']} can. " if toolkits else "")
        + f"This one builds for: {' '.join(map(str, sorted(architectures.known_to(cuda))))}.",
        releases if late or not toolkits else [],
        toolkits,
        [{"arch": possible}] if possible else [],
    )


def _arm_warning(words: Sequence[str], target: Target) -> str | None:
    foreign = [gpu for gpu in gpus.named_gpus(words) if gpu.machine not in (None, target.platform.machine)]
    if not foreign:
        return None
    names = ", ".join(gpu.names[0] if gpu.names else gpu.capability for gpu in foreign)
    return (
        f"a wheel for {target.platform.name} cannot be installed on {names}, whose processor is Arm; "
        "build the target linux-aarch64-cuda for that"
    )


def _jetson_warning(archs: Sequence[Arch], target: Target) -> str | None:
    """Such an architecture in the default list asks for nothing."""
    jetsons = [gpu for gpu in map(gpus.gpu_for, archs) if gpu.jetson and "arch" not in target.defaulted]
    takes_servers = target.toolchain.bundle and target.platform.name == "linux-aarch64"
    # Thor came with CUDA 13, and has never had other libraries.
    older = [gpu for gpu in jetsons if gpu.number < (10, 0)]
    if not (older and takes_servers) or version_of(target.cuda or "") >= version_of(_JETSONS_UNIFIED):
        return None
    return (
        f"the wheel will require NVIDIA's libraries for servers, which before CUDA {_JETSONS_UNIFIED} do not run on "
        f"a {older[0].names[0]}; build on the board with --toolchain system and `bundle = false` to use JetPack's"
    )
