"""What the names of symbols tell, and the telling strings in PyTorch's own libraries."""

import re
from collections.abc import Iterable, Iterator
from typing import BinaryIO, NamedTuple

from torchkiln.devices import runtimes

# A member of a namespace or a class, or its virtual table or type information; not of the C++ runtime's namespaces.
_CXX = rb"_Z(?:T[VIT])?N[KRO]{0,2}\d{1,4}(?!\d|__cxxabi|__gnu_)"
_TORCH_C = rb"aoti_torch_|torch_[a-z]|THP[A-Z]|_Z\d+THP"
STABLE = (b"aoti_torch_", b"torch_")
"""How the functions of torch's stable C interface start."""
FOLLOWED = re.compile(b"(?:" + b"|".join([_CXX, _TORCH_C, b"PyInit_", *runtimes.SYMBOL_STARTS.values()]) + rb")[^\0]*")
"""The symbols whose names tell who supplies them, so that they can be judged where some libraries are not at hand."""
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
_BLOCK = 2**22
_LONGEST = 2**14


def of_torch(symbol: bytes) -> bool:
    return bool(_OF_TORCH.match(symbol))


def of_cuda(symbol: bytes) -> bool:
    """Whether only a torch for CUDA has it."""
    return bool(_OF_CUDA.match(symbol))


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


class Region(NamedTuple):
    offset: int
    size: int


#: Mark -> the text that shows it, in read-only data.
STRINGS = {
    "config": b"PyTorch built with:",
    "onednn": b"Intel(R) MKL-DNN v",
    "numpy1": b"numpy.core._multiarray_umath",
    "numpy2": b"numpy._core._multiarray_umath",
    "flash": b"13pytorch_flash",
    "no_flash": b"USE_FLASH_ATTENTION was not enabled",
    "mem_eff": b"PyTorchMemEffAttention",
    "no_mem_eff": b"USE_MEM_EFF_ATTENTION was not enabled",
}
#: Mark -> how the Itanium ABI and MSVC spell it, among exported and imported symbols.
SYMBOLS = {
    "distributed": (b"4c10d12ProcessGroup", b"@ProcessGroup@c10d@", b"1ProcessGroup@c10d@"),
    "gloo": (b"4c10d16ProcessGroupGloo", b"ProcessGroupGloo@c10d@"),
    "gloo_tls": (b"4gloo9transport3tcp3tls",),
    "itt": (b"itt_is_available",),
    "tensorpipe": (b"3rpc15TensorPipeAgent",),
    "nccl": (b"4c10d16ProcessGroupNCCL",),
    "flash": (b"13pytorch_flash", b"@pytorch_flash@"),
}
_FLAG_ANCHORS = (b"-DUSE_", b"-DSYMBOLICATE_")
_TORCH_FLAG = re.compile(r"-D(?:USE_(?:PTHREADPOOL|KINETO|FBGEMM|\w*NNPACK)|LIBKINETO_|SYMBOLICATE_|HAS_CUPTI)")
_OWN_SYMBOL = rb"\0_ZNK?(?:3c10|2at|5torch)[^\0]*?"
_ABI_PATTERNS = (
    ("1", _OWN_SYMBOL + rb"(?:St7__cxx11|B5cxx11)"),
    ("0", _OWN_SYMBOL + rb"(?:RKSs|ESs)"),
    ("1", rb"St7__cxx11|B5cxx11"),
    ("0", rb"\0_ZNK?Ss|RKSs"),
)
_ABI_SEARCH_BYTES = 2**21
_LIBRARY_NAME = re.compile(r"[\w+-][\w.+-]{0,99}\.(so(\.\d+)*|dylib|dll)")


def _blocks(stream: BinaryIO, regions: Iterable[Region]) -> Iterator[bytes]:
    """Blocks overlap, so that every string is whole in one of them."""
    for offset, size in regions:
        for start in range(0, size, _BLOCK):
            stream.seek(offset + start)
            block = stream.read(min(_BLOCK + _LONGEST, size - start))
            if not block:
                break
            yield block


def _strings_with(block: bytes, anchor: bytes) -> Iterator[str]:
    position = 0
    while (found := block.find(anchor, position)) >= 0:
        start = block.rfind(b"\0", position, found) + 1 or position
        position = end if (end := block.find(b"\0", found)) >= 0 else len(block)
        yield block[max(start, found - _LONGEST) : min(position, found + _LONGEST)].decode(errors="replace")


def in_strings(stream: BinaryIO, regions: Iterable[Region]) -> dict[str, str]:
    """``flags`` is the compiler's command line; static third-party libraries hold theirs too."""
    marks, best = dict[str, str](), (0, 0)
    for block in _blocks(stream, regions):
        marks |= {name: "" for name, text in STRINGS.items() if name not in marks and text in block}
        for text in (text for anchor in _FLAG_ANCHORS for text in _strings_with(block, anchor)):
            score = (len(_TORCH_FLAG.findall(text)), len(text))
            if score[0] and score > best and "-gencode" not in text:
                marks["flags"], best = text, score
    return marks


def opened_by_name(stream: BinaryIO, regions: Iterable[Region], ending: bytes) -> frozenset[str]:
    """Strings that are a library's name and nothing else."""
    texts = (text for block in _blocks(stream, regions) for text in _strings_with(block, ending))
    return frozenset(filter(_LIBRARY_NAME.fullmatch, texts))


def in_symbols(stream: BinaryIO, regions: Iterable[Region]) -> dict[str, str]:
    marks: dict[str, str] = {}
    for index, block in enumerate(_blocks(stream, regions)):
        marks |= {name: "" for name, texts in SYMBOLS.items() if any(text in block for text in texts)}
        if not index and len(block) < _ABI_SEARCH_BYTES:
            abi = next((value for value, pattern in _ABI_PATTERNS if re.search(pattern, block)), None)
            marks |= {"cxx11_abi": abi} if abi else {}
    return marks


def in_symbol_table(stream: BinaryIO, region: Region) -> dict[str, str]:
    """A statically linked CUPTI exports nothing, so only the full symbol table shows it."""
    found = any(b"cuptiActivityEnable\0" in block for block in _blocks(stream, [region]))
    return {"symbol_table": "", **({"cupti_symbol": ""} if found else {})}
