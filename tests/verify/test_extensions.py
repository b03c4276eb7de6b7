"""Extensions with real libraries, which are linked to a small libc10 and found as torchvision finds its own."""

import json
import zipfile

import pytest
from support import records
from support.running import run_program

TORCH = "import ctypes, os\n__version__ = '9.0.0'\nctypes.CDLL(os.path.dirname(__file__) + '/lib/libc10.so')\n"
HIDING = """
import ctypes, os
try:
    ctypes.CDLL(os.path.dirname(__file__) + "/_C.so")
except OSError:
    {}
"""


def wheel(folder, name, members, requires="", tag="py3-none-any"):
    info, path = f"{name}-9.0.0.dist-info", folder / f"{name}-9.0.0-{tag}.whl"
    members = members | {
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: 9.0.0\n{requires}",
        f"{info}/WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: false\nTag: {tag}\n",
    }
    members[f"{info}/RECORD"] = "".join(f"{member},,\n" for member in [*members, f"{info}/RECORD"])
    with zipfile.ZipFile(path, "w") as archive:
        for member, data in members.items():
            archive.writestr(member, data)
    return path


def library(folder, name, code, *needs):
    (folder / "code.c").write_text(code)
    flags = [f"-Wl,-soname,{name},--no-as-needed", *(f"./{need}" for need in needs)]
    run_program(["gcc", "-shared", "-fPIC", "code.c", "-o", name, *flags], cwd=folder)
    return (folder / name).read_bytes()


@pytest.mark.linux
def test_each_extension_is_imported_and_the_loader_s_error_is_shown(kiln, tmp_path):
    def extension(name, symbol, init, *more, **options):
        code = f"int {symbol}(void); int op(void) {{ return {symbol}(); }}"
        members = {f"{name}/_C.so": library(tmp_path, "_C.so", code, "libc10.so"), f"{name}/__init__.py": init}
        return wheel(tmp_path, name, members | dict(more), **options)

    c10 = library(tmp_path, "libc10.so", "int of_this_release(void) { return 1; }")
    torch = wheel(tmp_path, "torch", {"torch/__init__.py": TORCH, "torch/lib/libc10.so": c10})
    library(tmp_path, "libsox.so", "")
    optional = ("sound/sox.so", library(tmp_path, "sox.so", "", "libc10.so", "libsox.so"))
    misleading = HIDING.format("raise RuntimeError('operator nms does not exist')")
    stale = library(tmp_path, "old.so", "int gone(void); int op(void) { return gone(); }", "libc10.so")
    for_each_release = dict.fromkeys(("choosing/for_torch24.so", "choosing/for_torch25.so"), stale)
    given = [
        extension("sound", "of_this_release", misleading, optional),
        extension("misleading", "of_another_release", misleading, requires="Requires-Dist: torch==8.0.0\n"),
        extension("silent", "of_another_release", HIDING.format("pass")),
        extension("lazy", "of_another_release", ""),
        wheel(tmp_path, "choosing", {"choosing/__init__.py": "", **for_each_release}),
        wheel(tmp_path, "unrelated", {"unrelated.py": "raise ImportError"}),
    ]
    report = json.loads(kiln("probe", *given, torch, "--only=import,pip-check", "--format=json", status=1).out)
    verdicts = {one["name"]: (one["status"], one["detail"]) for one in report["subjects"][0]["probes"]}
    assert verdicts.pop("import")[0] == verdicts.pop("import sound")[0] == "passed"
    assert verdicts.pop("import choosing")[0] == "passed"
    assert "torch==8.0.0" in verdicts.pop("pip-check")[1]
    assert verdicts.keys() == {"import misleading", "import silent", "import lazy"}
    for status, detail in verdicts.values():
        assert (status, detail.rpartition("/")[2]) == ("failed", "_C.so: undefined symbol: of_another_release")


@pytest.fixture
def last_built(tmp_path):
    """The output folder of a build with an extension, which asks for another torch."""
    out = tmp_path / "dist/linux-cpu"
    out.mkdir(parents=True)
    made = wheel(out, "torch", {"torch/__init__.py": ""}), wheel(out, "vision", {}, "Requires-Dist: torch==8.0.0\n")
    torch, vision = ({"file": path.name, "python": "3", "sha256": "", "bytes": 0} for path in made)
    built = dict.fromkeys(("torchkiln", "version", "profile", "platform"), "") | {"schema": 1, "target": "linux-cpu"}
    built |= {"backend": "cpu", "source": {"kind": "path", "release": "9.0.0", "sha256": ""}}
    (out / records.FILE_NAME).write_text(json.dumps(built | {"wheels": [torch], "extensions": [vision]}))
    return out


@pytest.mark.network
def test_the_last_build_is_probed_with_its_extensions(kiln, last_built):
    assert "torch==8.0.0" in kiln("probe", "--only=pip-check", status=1).out


@pytest.mark.parametrize("command", ["probe", "test"])
def test_an_earlier_wheel_is_not_taken_for_the_result_of_a_failed_build(kiln, last_built, command):
    (last_built / "unfinished.txt").touch()
    assert "failed or has not finished" in kiln(command, status=2).err


@pytest.mark.parametrize("command", ["probe", "test"])
def test_an_extension_s_wheel_alone_is_refused_before_anything_is_installed(kiln, tmp_path, command):
    said = kiln(command, wheel(tmp_path, "torchvision", {}), status=2).err
    assert "is not torch" in said
    assert "Installing" not in said


def test_an_extension_for_another_python_is_refused(kiln, tmp_path):
    torch = wheel(tmp_path, "torch", {}, tag="cp312-cp312-linux_x86_64")
    vision = wheel(tmp_path, "torchvision", {}, tag="cp311-cp311-linux_x86_64")
    assert "no torch wheel for its Python" in kiln("probe", torch, vision, status=2).err


@pytest.mark.parametrize("command", ["probe", "test"])
def test_offline_asks_no_index_for_what_the_cache_lacks(kiln, tmp_path, monkeypatch, command):
    monkeypatch.setenv("TORCHKILN_CACHE", str(tmp_path / "cache"))
    said = kiln(command, wheel(tmp_path, "torch", {"torch/__init__.py": ""}), "--offline", status=1).err
    assert "torchkiln fetch TARGET" in said
