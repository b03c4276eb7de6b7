from torch import _C


def device_count():
    return _C._cuda_getDeviceCount() if hasattr(_C, "_cuda_getDeviceCount") else 0


def is_available():
    return device_count() > 0


def get_arch_list():
    return _C._cuda_getArchFlags().split() if hasattr(_C, "_cuda_getArchFlags") else []
