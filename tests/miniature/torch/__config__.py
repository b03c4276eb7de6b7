from torch import _C


def show():
    return _C._show_config()
