"""Small, real binaries for Linux, macOS and Windows, laid out as a PyTorch in which the audit finds nothing."""

import base64
import hashlib
import io
import json
import struct
import subprocess
import tarfile
import zipfile

from support import tools
from support.running import run_program
from support.small_wheels import library

LINUX = "manylinux_2_28_x86_64"
FLAGS = "-O2 -DUSE_KINETO -DLIBKINETO_NOROCTRACER -DUSE_XNNPACK"
ORIGIN = "-Wl,--disable-new-dtags,-rpath,$ORIGIN"


def core_code(flags=FLAGS, onednn=True):
    texts = ["PyTorch built with:", flags, *["Intel(R) MKL-DNN v3"] * onednn]
    return "".join(f'const char *text{n} = "{text}";' for n, text in enumerate(texts))


def linux(root, compiler="gcc", *flags):
    lib = root / "torch/lib"

    def link(path, *needs, code="int nothing;", search=ORIGIN):
        return library(path, code, *needs, search, *flags, compiler=compiler)

    core = link(lib / "libtorch_cpu.so", link(lib / "libc10.so"), code=core_code())
    python = link(lib / "libtorch_python.so", link(lib / "libtorch.so", core))
    link(lib / "libtorch_global_deps.so")
    link(root / "torch/_C.cpython-311-linux-gnu.so", python, search=f"{ORIGIN}/lib")
    return root


def relink(root, name, *flags, code="int nothing;", search=ORIGIN):
    """Replace or add one library of a Linux tree."""
    return library(root / "torch/lib" / name, code, *flags, *filter(None, [search]))


def kernels(path, *gencodes, flags=()):
    """libtorch_cuda.so with one kernel, for gencodes such as ``sm_80`` and ``compute_90``."""
    source = path.with_suffix(".cu")
    source.write_text("__global__ void fill(int *out) { *out = 1; }")
    words = [f"-gencode=arch=compute_{code.partition('_')[2]},code={code}" for code in gencodes]
    options = ["-shared", "-Xcompiler=-fPIC", "-cudart=static", "-cudadevrt=none", "-Xlinker=-soname=libtorch_cuda.so"]
    run_program([tools.nvcc(), *options, *words, *flags, "-o", path, source])
    source.unlink()
    return path


def fat_binaries(count, sass=(), ptx=(), ptx_version=(8, 5)):
    """The headers of `count` compiled files, for capabilities such as ``8.0`` and ``9.0a``. Their images are empty."""
    images = b""
    for kind, (major, minor), archs in ((2, (1, 8), sass), (1, ptx_version, ptx)):
        for arch in archs:
            number, flags = int(arch.rstrip("a").replace(".", "")), 0x100011 if arch.endswith("a") else 0x11
            images += struct.pack("<HHIQ8xHHI8xQ16x", kind, 0x101, 64, 0, minor, major, number, flags)
    return (struct.pack("<IHHQ", 0xBA55ED50, 1, 16, len(images)) + images) * count


def holding(path, section, data, *flags, code=""):
    """A library with `data` in a section of its own."""
    path.parent.mkdir(parents=True, exist_ok=True)
    payload = path.with_suffix(".bin")
    payload.write_bytes(data)
    code += f'__asm__(".section {section},\\"a\\"\\n.balign 4096\\n.incbin \\"{payload}\\"\\n.previous");'
    library(path, code, *flags)
    payload.unlink()
    return path


def _object(target, code, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    command = [tools.llvm("clang"), f"--target={target}", "-c", "-xc", "-", "-o", path]
    subprocess.run(command, input=code, text=True, check=True)
    return path


def dylib(path, *flags, code="int nothing;", min_os="14.0", arch="arm64", name=None):
    compiled = _object(f"{arch}-apple-macos{min_os}", code, path.with_suffix(".o"))
    platform = ["-arch", arch, "-platform_version", "macos", min_os, min_os, "-headerpad_max_install_names"]
    identity = ["-dylib", "-install_name", name or f"@rpath/{path.name}"]
    run_program([tools.llvm("ld64.lld"), *platform, *identity, "-o", path, compiled, *flags])
    compiled.unlink()
    return path


def macos(root):
    lib, here = root / "torch/lib", ("-rpath", "@loader_path")
    core = dylib(lib / "libtorch_cpu.dylib", dylib(lib / "libc10.dylib"), *here, code=core_code())
    python = dylib(lib / "libtorch_python.dylib", dylib(lib / "libtorch.dylib", core, *here), *here)
    dylib(lib / "libtorch_global_deps.dylib")
    dylib(root / "torch/_C.cpython-311-darwin.so", python, "-rpath", "@loader_path/lib")
    return root


def dll(path, *needs, delayed=(), code=""):
    """A DLL and its import library. It calls a function of each DLL in `needs`."""
    names = [need.stem for need in needs]
    code += "".join(f"__declspec(dllimport) int use_{name}(void);" for name in names)
    code += f"__declspec(dllexport) int use_{path.stem.partition('.')[0]}(void) {{ return 0"
    code += "".join(f" + use_{name}()" for name in names) + "; }"
    code += "void *__delayLoadHelper2(void *a, void *b) { return 0; }"
    compiled = _object("x86_64-pc-windows-msvc", code, path.with_suffix(".obj"))
    words = [*(need.with_suffix(".lib") for need in needs), *(f"-delayload:{name}" for name in delayed)]
    run_program([tools.llvm("lld-link"), "-dll", "-noentry", "-nodefaultlib", f"-out:{path}", compiled, *words])
    compiled.unlink()
    return path


def windows(root):
    lib = root / "torch/lib"
    core = dll(lib / "torch_cpu.dll", dll(lib / "c10.dll"), code=core_code())
    dll(root / "torch/_C.cp311-win_amd64.pyd", dll(lib / "torch_python.dll", dll(lib / "torch.dll", core)))
    (root / "torch/_C.cp311-win_amd64.lib").unlink()
    return root


def contents(root, cuda=None):
    found = {path.relative_to(root).as_posix(): path.read_bytes() for path in root.rglob("*") if path.is_file()}
    return {"torch/__init__.py": b"", "torch/version.py": f"__version__ = '2.6.0'\ncuda = {cuda!r}\n".encode(), **found}


def wheel(root, platform=LINUX, *, requires=(), cuda=None, **options):
    return pack(root.parent, contents(root, cuda), "torch-2.6.0", platform, requires, **options)


def pack(folder, members, stem, platform=LINUX, requires=(), *, tag=None, python="cp311", after=None, fields=()):
    """`after` holds members that are put in or, if None, taken out once RECORD is written."""
    info, (name, version) = f"{stem}.dist-info", stem.split("-")
    fields = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}", *fields]
    pythons = python if "-" in python else f"{python}-{python}"
    members = members | {
        f"{info}/METADATA": "\n".join([*fields, *(f"Requires-Dist: {r}" for r in requires)]).encode(),
        f"{info}/WHEEL": f"Wheel-Version: 1.0\nTag: {pythons}-{tag or platform}\n".encode(),
    }
    hashes = {n: base64.urlsafe_b64encode(hashlib.sha256(d).digest()).decode().rstrip("=") for n, d in members.items()}
    rows = [f"{name},sha256={hashes[name]},{len(data)}\n" for name, data in members.items()]
    members[f"{info}/RECORD"] = "".join([*rows, f"{info}/RECORD,,\n"]).encode()
    path = folder / f"{stem}-{pythons}-{platform}.whl"
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in (members | (after or {})).items():
            if data is not None:
                archive.writestr(name, data)
    return path


def install(site, *wheels):
    for path in wheels:
        with zipfile.ZipFile(path) as archive:
            archive.extractall(site)
    return site


def conda_package(root, depends=(), cuda=None, links=None):
    index = json.dumps({"name": "pytorch", "version": "2.6.0", "subdir": "linux-64", "depends": list(depends)})
    members = {f"lib/python3.11/site-packages/{name}": data for name, data in contents(root, cuda).items()}
    path = root.parent / "pytorch-2.6.0-0.tar.bz2"
    with tarfile.open(path, "w:bz2") as archive:
        for name, data in {"info/index.json": index.encode(), **members}.items():
            member = tarfile.TarInfo(name)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
        for name, target in (links or {}).items():
            member = tarfile.TarInfo(name)
            member.type, member.linkname = tarfile.SYMTYPE, target
            archive.addfile(member)
    return path


def mutated(path, edits):
    data = bytearray(path.read_bytes())
    for position, value in edits:
        data[position % len(data)] = value
    copy = path.parent / "mutated" / path.name
    copy.parent.mkdir(exist_ok=True)
    copy.write_bytes(data)
    return copy
