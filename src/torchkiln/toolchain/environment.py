"""The environment of a build: what the machine needs passes, and nothing that steers CMake does."""

import re
from collections.abc import Collection, Mapping

_PASSED = re.compile(
    r"PATH|HOME|USER|LOGNAME|TMPDIR|TEMP|TMP|SOURCE_DATE_EPOCH|SSL_CERT_(FILE|DIR)|(HTTPS?|NO|ALL)_PROXY"
    r"|XDG_\w+|DEVELOPER_DIR|SDKROOT|SYSTEMROOT|SYSTEMDRIVE|WINDIR|COMSPEC|PATHEXT|USERPROFILE|(LOCAL)?APPDATA"
    r"|PROGRAM(FILES|DATA|W6432).*|COMMONPROGRAM.*|ALLUSERSPROFILE|PROCESSOR_\w+|NUMBER_OF_PROCESSORS|OS",
    re.IGNORECASE,
)
_STEERING = re.compile(
    r"(USE|CMAKE|SKBUILD|CCACHE|CUDNN|NCCL|PYTORCH_BUILD)_\w+|BUILD_(?!ID|NUMBER|URL|TAG|DISPLAY_NAME)\w+"
    r"|TORCH_CUDA_ARCH_LIST|TORCH_NVCC_FLAGS|NVCC_(PRE|AP)PEND_FLAGS|BLAS|DEBUG|REL_WITH_DEB_INFO|MAX_JOBS"
    r"|CUDAFLAGS|CUDACXX|CUDAHOSTCXX|INSTALL_TEST|WERROR|MACOSX_DEPLOYMENT_TARGET"
    r"|PYTORCH_EXTRA_INSTALL_REQUIREMENTS|_GLIBCXX_USE_CXX11_ABI"
)
_OF_MODULES = re.compile(
    r"CC|CXX|(C|CXX|CPP|LD)FLAGS|CPATH|(C|CPLUS)_INCLUDE_PATH|(LD_)?LIBRARY_PATH|LD_RUN_PATH|PKG_CONFIG_PATH"
    r"|CMAKE_(PREFIX|INCLUDE|LIBRARY)_PATH|(CUDA|CUDNN|NCCL|MPI|MAGMA|OpenBLAS|BLIS|FlexiBLAS)_(HOME|ROOT)|MKLROOT"
)


def inherited(ambient: Mapping[str, str]) -> dict[str, str]:
    passed = {name: value for name, value in ambient.items() if _PASSED.fullmatch(name)}
    # Compilers' messages are read, so they must be in English.
    return passed | {"LC_ALL": "C", "VSLANG": "1033", "PYTHONUTF8": "1", "PYTHONHASHSEED": "0"}


def stray_warning(ambient: Mapping[str, str], heeded: Collection[str] = ()) -> str | None:
    """Names the variables by which a user may believe to be steering this build, apart from those that are `heeded`."""
    names = sorted(
        name for name in ambient if name not in heeded and (_STEERING.fullmatch(name) or _OF_MODULES.fullmatch(name))
    )
    if not names:
        return None
    advice = dict.fromkeys(map(_advice, names))
    return f"ignoring {', '.join(names)} in the environment; {'; '.join(advice)}"


def _advice(name: str) -> str:
    if name == "PYTORCH_BUILD_VERSION":
        return "label a build with --local-version LABEL"
    if _OF_MODULES.fullmatch(name):
        return "use the machine's own tools with --toolchain system, and list what they need in toolchain.variables"
    return "give options with --set NAME=VALUE"
