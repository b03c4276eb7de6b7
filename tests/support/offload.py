"""AMD's code as clang makes it: code objects, and plain and compressed bundles of them."""

import os
import struct
import subprocess
import zlib

import zstandard
from support import tools

KERNEL = "__attribute__((amdgpu_kernel)) void fill(int *out) { *out = 1; }"


def code_object(path, target, version=5):
    """A real one, compiled for a target ID such as ``gfx90a:xnack-``."""
    path.parent.mkdir(parents=True, exist_ok=True)
    options = ["--target=amdgcn-amd-amdhsa", f"-mcpu={target}", f"-mcode-object-version={version}", "-nogpulib"]
    command = [tools.llvm("clang"), *options, "-c", "-xc", "-", "-o", path]
    subprocess.run(command, input=KERNEL, text=True, check=True)
    return path


def bundled(path, targets, compressed_as=None):
    """By clang-offload-bundler. `compressed_as` is the version of that format."""
    payload = path.with_suffix(".in")
    payload.write_bytes(b"kernel" * 100)
    ids = ["host-x86_64-unknown-linux-gnu", *(f"hipv4-amdgcn-amd-amdhsa--{target}" for target in targets)]
    command = [tools.offload_tool("clang-offload-bundler"), "--type=o", "--bundle-align=4096", f"--output={path}"]
    command += [f"--targets={','.join(ids)}", f"--input={os.devnull}", *[f"--input={payload}"] * len(targets)]
    env = os.environ | {"COMPRESSED_BUNDLE_FORMAT_VERSION": str(compressed_as)}
    subprocess.run([*command, *["--compress"] * bool(compressed_as)], env=env, check=True, capture_output=True)
    payload.unlink()
    return path


def plain(targets, payload=b"kernel"):
    """The same layout without the tool, for tests that need many."""
    ids = [b"host-x86_64-unknown-linux--", *(f"hipv4-amdgcn-amd-amdhsa--{target}".encode() for target in targets)]
    start = 32 + sum(24 + len(one) for one in ids)
    entries = (struct.pack("<QQQ", start + n * len(payload), len(payload), len(one)) + one for n, one in enumerate(ids))
    return b"__CLANG_OFFLOAD_BUNDLE__" + struct.pack("<Q", len(ids)) + b"".join(entries) + payload * len(ids)


def compressed(bundle, version, method=1):
    packed = zstandard.compress(bundle) if method else zlib.compress(bundle)
    layout = {1: "<4sHHI8x", 2: "<4sHHII8x", 3: "<4sHHQQ8x"}[version]
    whole = [struct.calcsize(layout) + len(packed)] if version > 1 else []
    return struct.pack(layout, b"CCOB", version, method, *whole, len(bundle)) + packed


def section(*bundles):
    """As a linker lays them out."""
    return b"".join(bundle + bytes(-len(bundle) % 4096) for bundle in bundles)
