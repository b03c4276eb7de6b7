"""An environment is judged as its own Python would load it. That Python is asked too."""

import json

import pytest
from support import artifacts, stacks
from support.files import write
from support.running import run_program
from support.small_wheels import library

pytestmark = pytest.mark.linux
HERE, GONE = "_ZN3c104hereEv", "_ZN3c104goneEv"
OPEN = "import ctypes, os, torch\ndef load(name):\n    ctypes.CDLL(os.path.join(__path__[0], name))\n"


@pytest.fixture
def judged(kiln):
    """The findings' severities and messages, once it is seen that there is an error just if the import fails."""

    def run(env, module):
        imports = not run_program([env / "bin/python3", "-B", "-c", f"import {module}"], check=False).returncode
        (result,) = json.loads(kiln("audit", env, "--format=json", status=int(not imports)).out)["artifacts"]
        return [(one["severity"], one["message"]) for one in result["findings"]]

    return run


@pytest.fixture
def package(clean, tmp_path):
    """A wheel of the package ``ops``, whose libraries each call one symbol."""

    def make(init, *flags, **calls):
        members = {"ops/__init__.py": (OPEN + init).encode()}
        for name, symbol in calls.items():
            code = f"void {symbol}(void); void use(void) {{ {symbol}(); }}"
            made = library(tmp_path / f"{name}.so", code, clean / "torch/lib/libc10.so", *flags)
            members[f"ops/{name}.so"] = made.read_bytes()
        return stacks.pack(tmp_path, members, "ops-1.0", requires=["torch"])

    return make


@pytest.mark.parametrize(
    ("init", "severity"),
    [
        ("load('base.so')\nload('extra.so')", "error"),
        ("load('base.so')\ntry:\n    load('extra.so')\nexcept OSError:\n    pass", "warning"),
        ("load('base.so')\ndef later():\n    load('extra.so')", "warning"),
        ("def start():\n    load('extra.so')\nstart()", "error"),
    ],
)
def test_it_is_an_error_only_if_the_import_opens_it(torch, venv, package, judged, init, severity):
    ((found, message),) = judged(venv(torch(exports=[HERE]), package(init, base=HERE, extra=GONE)), "ops")
    assert (found, "without extra.so" in message) == (severity, severity == "warning")


def test_one_library_for_each_release_or_toolkit(torch, venv, package, judged):
    wheel = package("load('ops_torch214.so')", ops_torch29=GONE, ops_torch214=HERE, ops_torch215=GONE)
    assert judged(venv(torch(exports=[HERE]), wheel), "ops") == []
    wheel = package("load('ops_torch214.so')", ops_torch29=HERE, ops_torch214=GONE, ops_torch215=HERE)
    assert judged(venv(wheel), "ops")[0][0] == "error"


@pytest.mark.parametrize("symbol", ["lost_function", "PyNoSuchThing_New", "getpid", "PyLong_FromLong"])
def test_c_symbols_come_from_the_system_and_the_interpreter(torch, venv, package, judged, symbol):
    found = judged(venv(torch(), package("load('base.so')", base=symbol)), "ops")
    assert [symbol in message for _, message in found] == [True] * (symbol in ("lost_function", "PyNoSuchThing_New"))


def test_a_symbol_counts_only_in_a_library_that_is_loaded(torch, venv, package, judged, tmp_path):
    beside = {"torch/lib/libextra.so": library(tmp_path / "libextra.so", "void helper(void) {}").read_bytes()}
    assert judged(venv(torch(files=beside), package("load('base.so')", base="helper")), "ops")[0][0] == "error"


def test_symbol_versions(torch, venv, package, judged, tmp_path):
    def codec(script):
        write(tmp_path, {"versions": script})
        code = "void decode(void) {} void other(void) {}"
        return library(tmp_path / "site/libcodec.so", code, f"-Wl,--version-script={tmp_path}/versions")

    wheel = package("load('base.so')", codec("V2 { decode; };"), f"-Wl,-rpath,{tmp_path}/site", base="decode")
    env = venv(torch(), wheel)
    assert judged(env, "ops") == []
    codec("V1 { decode; };")
    assert "needs V2" in judged(env, "ops")[0][1]
    codec("V1 { decode; }; V2 { other; };")
    assert "decode" in judged(env, "ops")[0][1]


@pytest.mark.parametrize(("tags", "is_taken"), [("--enable-new-dtags", True), ("--disable-new-dtags", False)])
def test_ld_library_path_comes_before_runpath(torch, venv, judged, steps, tmp_path, monkeypatch, tags, is_taken):
    fresh = library(tmp_path / "libnvJitLink.so.13", "void nvJitLinkNew(void) {}")
    code = "void nvJitLinkNew(void); void use(void) { nvJitLinkNew(); }"
    core = library(tmp_path / "libc10.so", code, fresh, f"-Wl,{tags},-rpath,$ORIGIN")
    env = venv(torch(files={f"torch/lib/{one.name}": one.read_bytes() for one in (fresh, core)}))
    monkeypatch.setenv("LD_LIBRARY_PATH", str(library(tmp_path / "cuda" / fresh.name).parent))
    messages = [message for _, message in judged(env, "torch")]
    expected = ["is too old", "on LD_LIBRARY_PATH"] * is_taken
    assert all(words in message for words, message in zip(expected, messages, strict=True))
    assert [command for _, command, _ in steps(env, status=int(is_taken))] == ["unset LD_LIBRARY_PATH"] * is_taken


def test_pythonpath_comes_first(torch, venv, package, judged, tmp_path, monkeypatch):
    env = venv(torch(exports=[HERE]), package("load('base.so')", base=HERE))
    monkeypatch.setenv("PYTHONPATH", str(artifacts.install(tmp_path / "module", package("load('base.so')", base=GONE))))
    assert judged(env, "ops")[0][0] == "error"


def test_requirements_and_files_that_two_packages_claim(torch, venv, steps, tmp_path):
    def nvidia(stem, content=b"new"):
        return stacks.pack(tmp_path, {"nvidia/cudnn/lib/data": content}, stem)

    kit = stacks.pack(tmp_path, {}, "cuda_toolkit-13.0", requires=["nvidia-cudnn-cu13==9.24; extra == 'dnn'"])
    env = venv(torch(requires=["cuda-toolkit[dnn]", "sympy>=1.13"]), kit, nvidia("nvidia_cudnn_cu13-9.13"))
    assert steps(env)[0][1].endswith("pip install sympy>=1.13 nvidia-cudnn-cu13==9.24")
    for stale in env.glob(f"{stacks.SITE}/*9.13.dist-info"):
        stale.rename(tmp_path / "away")
    venv(stacks.pack(tmp_path, {}, "sympy-1.14"), nvidia("nvidia_cudnn_cu13-9.24"))
    assert steps(env, status=0) == []
    venv(nvidia("nvidia_cudnn_cu12-9.10", b"old"))
    assert [command.partition("pip ")[2] for _, command, _ in steps(env)] == [
        "uninstall --yes nvidia-cudnn-cu12",
        "install --force-reinstall --no-deps nvidia-cudnn-cu13==9.24",
    ]


def test_an_edited_module_is_only_a_warning(torch, venv, steps):
    env = venv(torch(files={"torch/extra.py": b"x = 1\n"}))
    write(env / stacks.SITE, {"torch/extra.py": "x = 2\n"})
    assert steps(env, status=0) == []
    write(env / stacks.SITE, {"torch/extra.py": ""})
    assert "--force-reinstall --no-deps torch==2.14.1" in steps(env)[0][1]


def test_each_library_has_its_own_gpu_answer(torch, venv, clean, kiln, tmp_path):
    def kernels(name, *groups):
        data = b"".join(artifacts.fat_binaries(*group) for group in groups)
        return {f"serve/{name}": artifacts.holding(tmp_path / name, ".nv_fatbin", data).read_bytes()}

    files = kernels("_C.so", (4, stacks.CUDA_13), (6, ["9.0a"])) | kernels("hopper.so", (20, ["9.0a"]))
    files |= kernels("scan.so", (2, ["7.5", "8.0", "9.0"]))
    env = venv(torch(cuda="13.0", sass=stacks.CUDA_13), stacks.pack(tmp_path, files, "serve-1.0", requires=["torch"]))
    said = kiln("audit", env, "--gpu=t4", "--gpu=rtx5090").out
    assert "YES: serve 1.0: it runs as machine code\n      for other GPUs only: hopper.so" in said
    assert "MAYBE: serve 1.0: in scan.so, there is machine code for 7.5 8.0 9.0" in said


@pytest.mark.parametrize(("symbol", "severities"), [("aoti_torch_here", []), ("aoti_torch_gone", ["error"])])
def test_a_package_that_finds_torchs_stable_interface_by_itself(torch, venv, judged, tmp_path, symbol, severities):
    core = library(tmp_path / "libc10.so", "void aoti_torch_here(void) {}")
    bridge = library(tmp_path / "bridge.so", f"void {symbol}(void); void use(void) {{ {symbol}(); }}")
    # The number stands for RTLD_GLOBAL, which the real package names only in its compiled code.
    init = OPEN + "ctypes.CDLL(torch.__path__[0] + '/lib/libc10.so', 0x100)\nload('bridge.so')"
    wheel = stacks.pack(tmp_path, {"ops/__init__.py": init.encode(), "ops/bridge.so": bridge.read_bytes()}, "ops-1.0")
    env = venv(torch(files={"torch/lib/libc10.so": core.read_bytes()}), wheel)
    assert [severity for severity, _ in judged(env, "ops")] == severities


def test_fix_names_the_damaged_file(torch, venv, package, kiln):
    env = venv(torch(), package("load('base.so')", base=HERE))
    damaged = env / stacks.SITE / "ops/base.so"
    damaged.write_bytes(damaged.read_bytes()[:2000])
    assert "ops/base.so: the file is damaged" in kiln("fix", env, status=1).out
