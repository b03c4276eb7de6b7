"""Which symbols are worth following from one library to another, and what their names tell."""

import re

# A member of a namespace or a class, or its virtual table or type information; not of the C++ runtime's namespaces.
_CXX = rb"_Z(?:T[VIT])?N[KRO]{0,2}\d{1,4}(?!\d|__cxxabi|__gnu_)"
_TORCH_C = rb"aoti_torch_|torch_[a-z]|THP[A-Z]|_Z\d+THP"
#: Each of NVIDIA's libraries, by its name in ``data/nvidia.toml``, and how its functions start.
NVIDIA = {
    "cudart": rb"cuda[A-Z]",
    "cusparselt": rb"cusparseLt",
    "nvjitlink": rb"(?:__)?nvJitLink",
    **{
        name: name.encode() + rb"[A-Z]"
        for name in ("cublas", "cudnn", "cufft", "cupti", "cusolver", "cusparse", "nccl")
    },
}
FOLLOWED = re.compile(b"(?:" + b"|".join([_CXX, _TORCH_C, *NVIDIA.values()]) + rb")[^\0]*")
_OWNER = re.compile(b"|".join(b"(?P<%s>%s)" % (name.encode(), start) for name, start in NVIDIA.items()))
_OF_TORCH = re.compile(
    _TORCH_C
    + rb"|_Z(?:T[VIT])?N[KRO]{0,2}(?:2at|3c10|4c10d|5torch|6caffe2|8pybind116detail11type_casterIN(?:2at|3c10))"
    rb"|\?.*?@(?:at|c10d?|torch|caffe2)@@"
)
_OF_CUDA = re.compile(rb"_ZNK?(?:2at|3c10)4cuda|\?[^@]*@(?:\w+@)*cuda@(?:at|c10)@@|aoti_torch_\w*cuda")
_NEW_ABI = re.compile(rb"St7__cxx11|B5cxx11")
# std::string of the old ABI, where a type may stand.
_OLD_ABI = re.compile(rb"(?:[EIKOPR_]|Ss)Ss")
_LENGTH = re.compile(rb"\d{1,4}")


def is_cxx(symbol: bytes) -> bool:
    return symbol.startswith((b"_Z", b"?"))


def of_torch(symbol: bytes) -> bool:
    return bool(_OF_TORCH.match(symbol))


def of_cuda(symbol: bytes) -> bool:
    """Whether only a torch for CUDA has it."""
    return bool(_OF_CUDA.match(symbol))


def nvidia_owner(symbol: bytes) -> str | None:
    return match.lastgroup if (match := _OWNER.match(symbol)) else None


def cxx11_abi(symbol: bytes) -> bool | None:
    """Which of libstdc++'s two ABIs a name was mangled for; None if it is the same in both."""
    return True if _NEW_ABI.search(symbol) else False if _OLD_ABI.search(symbol) else None


def readable(symbol: bytes) -> str:
    """The qualified name without its arguments, such as ``at::Context::alertNotDeterministic``."""
    parts: list[bytes] = []
    if decorated := re.match(rb"\?(?:\?(?:_.|\$|.))?((?:\w+@)+)", symbol):
        parts = decorated[1].split(b"@")[-2::-1]
    elif nested := re.match(rb"_Z(?:T[VIT])?N[KRO]{0,2}", symbol):
        position = nested.end()
        while length := _LENGTH.match(symbol, position):
            position = length.end() + int(length[0])
            parts.append(symbol[length.end() : position])
        if special := re.match(rb"[CD]\d", symbol[position:]):
            parts += [b"~" * special[0].startswith(b"D") + part for part in parts[-1:]]
    return (b"::".join(parts) or symbol)[:200].decode(errors="replace")
