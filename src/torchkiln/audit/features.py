"""Which features a build has. There is no one record of that, so several witnesses are heard."""

import re
from collections import defaultdict
from collections.abc import Iterator

from packaging.version import Version

from torchkiln.inspect.artifact import Artifact
from torchkiln.inspect.binaries import stem
from torchkiln.inspect.claims import Claims
from torchkiln.model.versions import version_of

#: Feature -> witness -> what it says.
Evidence = dict[str, dict[str, bool]]
_Statement = tuple[str, str, bool]

_HEADERS = {
    "ATen/Config.h": {
        "AT_MKLDNN_ENABLED": "USE_MKLDNN",
        "AT_KLEIDIAI_ENABLED": "USE_KLEIDIAI",
        "AT_MKLDNN_ACL_ENABLED": "USE_MKLDNN_ACL",
        "AT_MKL_ENABLED": "USE_MKL",
        "AT_NNPACK_ENABLED": "USE_NNPACK",
        "AT_BUILD_WITH_LAPACK": "USE_LAPACK",
    },
    "ATen/cuda/CUDAConfig.h": {
        "AT_CUDNN_ENABLED": "USE_CUDNN",
        "AT_CUSPARSELT_ENABLED": "USE_CUSPARSELT",
        "AT_MAGMA_ENABLED": "USE_MAGMA",
    },
}
_IN_FLAGS = ("USE_KINETO", "USE_FBGEMM", "USE_XNNPACK", "USE_PYTORCH_QNNPACK")
_IN_BUILD_STRINGS = ("USE_CUDA", "USE_CUDNN", "USE_GLOO", "USE_MKLDNN", "USE_MPI", "USE_NCCL", "USE_OPENMP")
# Feature -> the mark of its kernels. With "no_" in front, that is the mark of the stub that stands in for them.
_KERNELS = {"USE_FLASH_ATTENTION": "flash", "USE_MEM_EFF_ATTENTION": "mem_eff"}
# Feature -> a symbol that is exported only with it.
_IN_SYMBOLS = {
    "USE_DISTRIBUTED": "distributed",
    "USE_GLOO": "gloo",
    "USE_GLOO_WITH_OPENSSL": "gloo_tls",
    "USE_ITT": "itt",
    "USE_TENSORPIPE": "tensorpipe",
}
# Feature -> a library that is linked only with it.
_IN_NEEDS = {"USE_CUFILE": "cufile", "USE_NVSHMEM": "nvshmem_host"}
_NEED_CUDA = ("USE_CUDNN", "USE_CUSPARSELT", "USE_NCCL", *_KERNELS)
# Each kernel's dispatcher exports one slot for each instruction set that it was compiled for.
_SETS = rb"DEFAULT|AVX2|AVX512|SVE\d+|VSX|ZVECTOR"
_VARIANT = re.compile(rb"DispatchStub.*E\d(%s)E$|^\?(%s)@\?\$DispatchStub" % (_SETS, _SETS))
NAMES = tuple(
    sorted(
        {*_IN_FLAGS, *_IN_BUILD_STRINGS, *_IN_SYMBOLS, *_IN_NEEDS, *_KERNELS, "USE_MPS", "USE_ROCM"}
        | {name for header in _HEADERS.values() for name in header.values()}
    )
)


def defines_of(artifact: Artifact) -> set[str] | None:
    """The macros on torch_cpu's command line."""
    flags = artifact.marks("torch_cpu").get("flags")
    return None if flags is None else set(re.findall(r"(?<!\w)-D(\w+)", flags))


def _from_texts(artifact: Artifact, claims: Claims) -> Iterator[_Statement]:
    for key, name in (("cuda", "USE_CUDA"), ("hip", "USE_ROCM")):
        if key in claims.version_py:
            yield name, "version.py", claims.version_py[key] is not None
    for header, macros in _HEADERS.items():
        # Old CPU builds ship a CUDAConfig.h too, which describes nothing.
        if (found := artifact.text(header)) and ("cuda/" not in header or _has_cuda_library(artifact)):
            for macro, value in re.findall(r"(?m)^#define (\w+)\(\) ([01])\s*$", found[1]):
                if macro in macros:
                    yield macros[macro], header, value == "1"
    if found := artifact.text("caffe2/core/macros.h"):
        for name, value in re.findall(r'(?i)\{"(\w+)", *"(ON|OFF|1|0|TRUE|FALSE)"\}', found[1]):
            if name in _IN_BUILD_STRINGS:
                yield name, "caffe2/core/macros.h", value.upper() in ("ON", "1", "TRUE")


def _has_cuda_library(artifact: Artifact) -> bool:
    return any(map(artifact.library, ("torch_cuda", "torch_cuda_cu", "c10_cuda")))


def _from_binaries(artifact: Artifact) -> Iterator[_Statement]:
    core, marks = artifact.binaries.get(artifact.library("torch_cpu") or ""), artifact.marks("torch_cpu")
    if _has_cuda_library(artifact):
        yield "USE_CUDA", "the CUDA libraries", True
    if (defines := defines_of(artifact)) is not None:
        yield from ((name, "the compiler flags", name in defines) for name in _IN_FLAGS)
    if "onednn" in marks or "config" in marks:
        yield "USE_MKLDNN", "oneDNN's banner", "onednn" in marks
    if core:
        metal = any("MetalPerformanceShadersGraph" in name for name in (*core.needed, *core.optional))
        yield "USE_MPS", "the link to Metal", metal
    found = {mark for name in ("torch_cuda", "torch_cuda_cu", "torch_cuda_cpp") for mark in artifact.marks(name)}
    yield from ((name, "its kernels", mark in found) for name, mark in _KERNELS.items() if {mark, f"no_{mark}"} & found)


def cpu_variants(artifact: Artifact) -> tuple[str, ...]:
    core = artifact.binaries.get(artifact.library("torch_cpu") or "")
    matches = (_VARIANT.search(symbol) for symbol in (core.defined if core else ()) if b"DispatchStub" in symbol)
    return tuple(sorted({(match[1] or match[2]).decode() for match in matches if match}))


def _fallbacks(artifact: Artifact, claims: Claims) -> Iterator[tuple[str, bool]]:
    """Signs too weak to contradict a witness."""
    if artifact.library("torch_cpu"):
        yield "USE_CUDA", False
        yield "USE_ROCM", bool(artifact.library("torch_hip"))
    if (config := artifact.text("ATen/Config.h")) and (found := re.search(r"AT_PARALLEL_OPENMP ([01])", config[1])):
        yield "USE_OPENMP", found[1] == "1"
    marks = artifact.marks("torch_cpu").keys() | artifact.marks("torch_python").keys()
    # Before 1.10, torch.distributed lay in a static library that exported nothing.
    telling = "config" in marks and version_of(claims.version or "2") >= Version("1.10")
    for name, mark in _IN_SYMBOLS.items():
        if mark in marks or telling:
            yield name, mark in marks
    needs = {stem(needed) for binary in artifact.binaries.values() for needed in binary.needed}
    for name, library in _IN_NEEDS.items():
        if library in needs or telling:
            yield name, library in needs
    exported = any("nccl" in artifact.marks(name) for name in ("torch_cuda", "torch_cuda_cpp", "torch_python"))
    if (nccl := exported or "nccl" in needs) or telling:
        yield "USE_NCCL", nccl


def gather(artifact: Artifact, claims: Claims) -> tuple[dict[str, bool | None], Evidence]:
    """A feature whose witnesses disagree is not settled."""
    evidence: Evidence = defaultdict(dict)
    for name, witness, value in (*_from_texts(artifact, claims), *_from_binaries(artifact)):
        evidence[name][witness] = value
    settled: dict[str, bool | None] = dict.fromkeys(NAMES) | dict(_fallbacks(artifact, claims))
    for name, witnesses in evidence.items():
        said = set(witnesses.values())
        settled[name] = said.pop() if len(said) == 1 else None
    if settled["USE_CUDA"] is False and not settled["USE_ROCM"]:
        settled |= {name: False for name in (*_NEED_CUDA, "USE_MAGMA") if name not in evidence}
    return settled, dict(evidence)
