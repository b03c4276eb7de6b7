"""What a processor, a loader or an installer refuses."""

import struct
import zipfile

import pytest
from support import artifacts, tools
from support.artifacts import FLAGS, ORIGIN, core_code, relink, wheel
from support.running import run_program
from support.small_wheels import library

pytestmark = pytest.mark.linux
BASELINE = {("cpu-baseline", "error")}
AT_LOAD = "__attribute__((constructor)) static void start(void) { work(); }"
SCALE = "float a[64], b[64]; void work(void) { for (int i = 0; i < 64; i++) a[i] *= b[i]; }"
COUNT = "int count; void work(void) { __atomic_fetch_add(&count, 1, __ATOMIC_SEQ_CST); }"


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("-march=native", BASELINE),
        ("-mavx2", BASELINE),
        ("-march=nocona", set()),
        ("-march=native -march=x86-64", set()),
    ],
)
def test_flags_above_the_baseline(tree, audit, flags, expected):
    relink(tree, "libtorch_cpu.so", tree / "torch/lib/libc10.so", code=core_code(f"{FLAGS} {flags}"))
    assert audit(wheel(tree))["checks"] == expected
    assert audit(wheel(tree, "linux_x86_64"))["passed"]


def test_x86_instructions_count_unless_the_processor_is_asked_first(tree, audit):
    relink(tree, "libc10.so", "-O3", "-march=haswell", code=SCALE + AT_LOAD)
    assert audit(wheel(tree))["checks"] == BASELINE
    chosen = AT_LOAD.replace("work()", '__builtin_cpu_init(); if (__builtin_cpu_supports("avx2")) work()')
    kernel = SCALE.replace("void", '__attribute__((target("avx2"))) void', 1)
    relink(tree, "libc10.so", "-O3", code=kernel + chosen)
    assert audit(wheel(tree))["checks"] == set()


def test_arm_atomics_count_unless_libgcc_chooses_them(tmp_path, audit):
    tree = artifacts.linux(tmp_path / "tree", tools.cross_gcc())
    for march, expected in (("armv8.2-a", BASELINE), ("armv8-a", set())):
        library(tree / "torch/lib/libc10.so", COUNT + AT_LOAD, f"-march={march}", ORIGIN, compiler=tools.cross_gcc())
        assert audit(wheel(tree, "manylinux_2_28_aarch64"))["checks"] == expected


def test_a_segment_that_cannot_be_mapped(tree, audit):
    path = tree / "torch/lib/libc10.so"
    data = bytearray(path.read_bytes())
    (headers,) = struct.unpack_from("<Q", data, 32)
    data[headers + 56 + 8] += 16  # The second segment's place in the file.
    path.write_bytes(data)
    assert audit(wheel(tree))["checks"] == {("page-size", "error")}


@pytest.mark.parametrize(("sdk", "severity"), [("14.0", "warning"), ("15.0", "error")])
def test_load_commands(tmp_path, audit, sdk, severity):
    tree, platform = artifacts.macos(tmp_path / "tree"), "macosx_15_0_arm64"
    paths = ("-rpath", "@loader_path/a", "-rpath", "@loader_path/b")
    path = artifacts.dylib(tree / "torch/lib/libc10.dylib", *paths, min_os=sdk)
    assert audit(wheel(tree, platform))["checks"] == set()
    path.write_bytes(path.read_bytes().replace(b"@loader_path/b", b"@loader_path/a"))
    said = {f["message"].partition(",")[0]: f["severity"] for f in audit(wheel(tree, platform))["findings"]}
    assert said == {"it has the LC_RPATH @loader_path/a twice": severity, "it was changed after it was signed": "error"}


def test_a_program_without_its_mode_in_every_format(tree, audit, kiln, tmp_path):
    program = tree / "torch/bin/torch_shm_manager"
    program.parent.mkdir()
    (tmp_path / "main.c").write_text("int main(void) { return 0; }")
    run_program(["gcc", tmp_path / "main.c", "-o", program])
    (tree / "torch/__init__.py").touch()
    assert audit(tree)["checks"] == set()
    packed = wheel(tree, "linux_x86_64")
    for path in (packed, artifacts.conda_package(tree), artifacts.install(tmp_path / "site", packed)):
        assert audit(path)["checks"] == {("layout", "error")}
    assert "execute permission: 1\n      torch/bin/torch_shm_manager" in kiln("diff", tree, packed).out


def test_zip_headers_that_strict_installers_refuse(tree, audit):
    good = wheel(tree)
    with zipfile.ZipFile(good) as archive:
        members = {member: archive.read(member) for member in archive.infolist()}
    data = bytearray(good.read_bytes())
    data[14] ^= 1  # The first local header's checksum.
    good.write_bytes(data)
    assert "differ in the checksum" in audit(good)["findings"][0]["message"]
    with zipfile.ZipFile(good, "w") as archive:
        for member, content in members.items():
            member.extra = struct.pack("<HHQ", 1, 8, 5 << 30)
            archive.writestr(member, content)
            member.extra = b""
    (finding,) = audit(good)["findings"]
    assert ("ZIP64" in finding["message"], len(finding["files"])) == (True, len(members))


@pytest.mark.parametrize(
    "options",
    [{"python": "cp311-abi3"}, {"python": "py3-none"}, {"platform": "any"}, {"fields": ["Requires-Python: >=3.12"]}],
)
def test_labels_that_admit_a_python_which_cannot_import_it(tree, audit, options):
    assert audit(wheel(tree, **options))["checks"] == {("wheel-tag", "error")}


def test_two_abis_in_one_release(tree, audit):
    wheels = []
    for platform, symbol in (("linux_x86_64", "_ZN3c104sizeERKSs"), (artifacts.LINUX, "_ZN3c104nameB5cxx11Ev")):
        relink(tree, "libc10.so", code=f"int {symbol};")
        wheels.append(wheel(tree, platform))
    assert audit(*wheels)["checks"] == {("cxx-abi", "warning")}
