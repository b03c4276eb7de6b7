"""What is asked of Xcode and Visual Studio, with stand-ins for their folders and programs."""

import os

import pytest
from support import tools
from support.files import write, write_script

from torchkiln import api
from torchkiln.api import KilnError
from torchkiln.build import workspace
from torchkiln.build.ninja import Ninja
from torchkiln.core.shell import Shell
from torchkiln.devices import backends
from torchkiln.model import config
from torchkiln.toolchain import hosts, programs


@pytest.mark.linux
@pytest.mark.parametrize(
    ("version", "said"), [("12.1", "MPS needs the macOS 12.3 SDK"), ("13.3", "target 14.0"), ("15.2", "")]
)
def test_the_sdk_is_checked_before_configuring(tmp_path, version, said):
    shell = Shell.here()
    script = f'#!/bin/sh\ncase "$3" in *version) echo {version};; *) echo {tmp_path};; esac\n'
    write(tmp_path, {"xcrun": script, "System/Library/Frameworks/MetalPerformanceShadersGraph.framework/x": ""})
    (tmp_path / "xcrun").chmod(0o755)
    target, env = config.load().target("osx-mps"), {"PATH": str(tmp_path)}
    if said:
        with pytest.raises(KilnError, match=said):
            hosts.prepare(shell, backends.of(target).tools, target, None, env)
    else:
        assert hosts.prepare(shell, backends.of(target).tools, target, None, env).env == {"SDKROOT": str(tmp_path)}


def test_the_newest_msvc_that_the_toolkit_accepts_is_chosen(tmp_path):
    write(
        tmp_path,
        {"2022/VC/Tools/MSVC/14.39.1/x": "", "2022/VC/Tools/MSVC/14.44.2/x": "", "18/VC/Tools/MSVC/14.50.1/x": ""},
    )
    installed = [tmp_path / "18", tmp_path / "2022"]
    assert hosts.choose_toolset(installed, 1950) == (tmp_path / "2022", "14.44.2")
    assert hosts.choose_toolset(installed, 1940) == (tmp_path / "2022", "14.39.1")
    with pytest.raises(KilnError, match=r"refuses MSVC from 14\.50"):
        hosts.choose_toolset(installed[:1], 1950)


def test_the_environment_of_vcvarsall_is_read():
    text = "=C:=C:\\\r\nPath=C:\\VC;C:\\a=b\r\nProgramFiles(x86)=C:\\P\r\n"
    assert hosts.parse_set_output(text) == {"PATH": "C:\\VC;C:\\a=b", "PROGRAMFILES(X86)": "C:\\P"}


def test_a_folder_too_deep_for_windows_is_refused(tmp_path):
    workspace.check_path(tmp_path / ("x" * 60), "--build-dir")
    with pytest.raises(KilnError, match="260 characters"):
        workspace.check_path(tmp_path / ("x" * 60), "--build-dir", windows=True)


def test_the_default_folder_fits_windows_and_a_chosen_one_is_kept(monkeypatch, tmp_path):
    deep = tmp_path / ("x" * 60)
    monkeypatch.setenv("TORCHKILN_CACHE", str(deep))
    monkeypatch.delenv("TORCHKILN_BUILDS", raising=False)
    name = ("win-cuda", "release", "0" * 8)
    assert workspace.default_root(api.load(), *name, windows=False).is_relative_to(deep)
    workspace.check_path(workspace.default_root(api.load(), *name, windows=True), "--build-dir", windows=True)
    monkeypatch.setenv("TORCHKILN_BUILDS", str(deep))
    assert workspace.default_root(api.load(), *name, windows=True).is_relative_to(deep)


@pytest.mark.linux
def test_probes_and_tests_get_visual_studios_environment_on_windows_only(tmp_path, monkeypatch):
    programs = {
        "Microsoft Visual Studio/Installer/vswhere.exe": f"#!/bin/sh\necho {tmp_path}/2022\n",
        "bin/cmd.exe": '#!/bin/sh\necho "Path=C:\\\\VC"; echo "ASKED=$3"\n',
        "own/cl": "",
    }
    write(tmp_path, {**programs, "2022/VC/Tools/MSVC/14.44.2/x": "", "2022/VC/Auxiliary/Build/vcvarsall.bat": ""})
    for name in programs:
        (tmp_path / name).chmod(0o755)
    platforms, env = config.load().platforms, {"PATH": str(tmp_path / "bin"), "KEPT": "1"}
    windows = platforms["windows-x86_64"]
    assert hosts.with_compiler(Shell.here(), windows, env) == env
    monkeypatch.setenv("PROGRAMFILES(X86)", str(tmp_path))
    entered = hosts.with_compiler(Shell.here(), windows, env)
    assert (entered["PATH"], entered["KEPT"]) == ("C:\\VC", "1")
    assert ".bat x64 -vcvars_ver=14.44.2" in entered["ASKED"]
    assert hosts.with_compiler(Shell.here(), platforms["linux-x86_64"], env) == env
    assert hosts.with_compiler(Shell.here(), windows, {"PATH": str(tmp_path / "own")}) == {
        "PATH": str(tmp_path / "own")
    }


@pytest.mark.linux
@pytest.mark.parametrize(("status", "flags"), [(0, ("/d2implyavx512upperregs-",)), (2, ())])
def test_avx512_registers_are_kept_out_of_avx2_code_if_msvc_knows_how(tmp_path, monkeypatch, status, flags):
    programs = {
        "Microsoft Visual Studio/Installer/vswhere.exe": f"#!/bin/sh\necho {tmp_path}/2022\n",
        "bin/cmd.exe": f"#!/bin/sh\necho Path={tmp_path}/VC\n",
        "VC/cl": f'#!/bin/sh\ncase "$*" in */d2*) exit {status};; esac\n',
    }
    write(tmp_path, {**programs, "2022/VC/Tools/MSVC/14.44.2/x": "", "2022/VC/Auxiliary/Build/vcvarsall.bat": ""})
    for name in programs:
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PROGRAMFILES(X86)", str(tmp_path))
    target, env = config.load().target("win-cuda"), {"PATH": str(tmp_path / "bin")}
    assert hosts.prepare(Shell.here(), backends.of(target).tools, target, None, env).cxx_flags == flags


@pytest.mark.linux
def test_an_older_ninja_lists_inputs_as_the_pinned_one_does(tmp_path):
    program = tools.system_file("/usr/bin/ninja", "ninja-build")
    script = write_script(tmp_path / "ninja", programs.adapter("ninja", program, "1.11.1"))
    (tmp_path / "build.ninja").write_text("rule cc\n  command = true\nbuild all: cc plain.c a$ b.c it's.c\n")
    assert Ninja(Shell.here(), script, tmp_path, os.environ).inputs() == {"plain.c", "a b.c", "it's.c"}
