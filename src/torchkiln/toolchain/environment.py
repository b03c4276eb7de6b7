"""The environment of a build: what the machine needs passes, and nothing that steers CMake does."""

import re
from collections.abc import Mapping

_PASSED = re.compile(
    r"PATH|HOME|USER|LOGNAME|TMPDIR|TEMP|TMP|SOURCE_DATE_EPOCH|SSL_CERT_(FILE|DIR)|(HTTPS?|NO|ALL)_PROXY"
    r"|XDG_\w+|DEVELOPER_DIR|SDKROOT|SYSTEMROOT|SYSTEMDRIVE|WINDIR|COMSPEC|PATHEXT|USERPROFILE|(LOCAL)?APPDATA"
    r"|PROGRAM(FILES|DATA|W6432).*|COMMONPROGRAM.*|ALLUSERSPROFILE|PROCESSOR_\w+|NUMBER_OF_PROCESSORS|OS",
    re.IGNORECASE,
)
_STEERING = re.compile(
    r"(USE|CMAKE|SKBUILD|CCACHE|CUDNN|NCCL|PYTORCH_BUILD)_\w+|BUILD_(?!ID|NUMBER|URL|TAG|DISPLAY_NAME)\w+"
    r"|TORCH_CUDA_ARCH_LIST|TORCH_NVCC_FLAGS|NVCC_(PRE|AP)PEND_FLAGS|BLAS|DEBUG|REL_WITH_DEB_INFO|MAX_JOBS"
    r"|CC|CXX|(C|CXX|CPP|LD|CUDA)FLAGS|CUDACXX|CUDAHOSTCXX|INSTALL_TEST|WERROR|MACOSX_DEPLOYMENT_TARGET"
    r"|PYTORCH_EXTRA_INSTALL_REQUIREMENTS|_GLIBCXX_USE_CXX11_ABI"
)


def inherited(ambient: Mapping[str, str]) -> dict[str, str]:
    passed = {name: value for name, value in ambient.items() if _PASSED.fullmatch(name)}
    # Compilers' messages are read, so they must be in English.
    return passed | {"LC_ALL": "C", "VSLANG": "1033", "PYTHONUTF8": "1", "PYTHONHASHSEED": "0"}


def stray_warning(ambient: Mapping[str, str]) -> str | None:
    """Names the variables by which a user may believe to be steering this build."""
    names = sorted(name for name in ambient if _STEERING.fullmatch(name))
    if not names:
        return None
    return f"ignoring {', '.join(names)} in the environment; give options with --set NAME=VALUE"
