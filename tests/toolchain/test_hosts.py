"""What is asked of Xcode and Visual Studio, with stand-ins for their folders and programs."""

import pytest
from support.small_wheels import write

from torchkiln import config
from torchkiln.build import workspace
from torchkiln.errors import KilnError
from torchkiln.toolchain import hosts


@pytest.mark.linux
@pytest.mark.parametrize(
    ("version", "said"), [("12.1", "MPS needs the macOS 12.3 SDK"), ("13.3", "target 14.0"), ("15.2", "")]
)
def test_the_sdk_is_checked_before_configuring(tmp_path, version, said):
    script = f'#!/bin/sh\ncase "$3" in *version) echo {version};; *) echo {tmp_path};; esac\n'
    write(tmp_path, {"xcrun": script, "System/Library/Frameworks/MetalPerformanceShadersGraph.framework/x": ""})
    (tmp_path / "xcrun").chmod(0o755)
    target, env = config.load().target("osx-mps"), {"PATH": str(tmp_path)}
    if said:
        with pytest.raises(KilnError, match=said):
            hosts.prepare(target, None, env)
    else:
        assert hosts.prepare(target, None, env).env == {"SDKROOT": str(tmp_path)}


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
    assert workspace.default_root(*name, windows=False).is_relative_to(deep)
    workspace.check_path(workspace.default_root(*name, windows=True), "--build-dir", windows=True)
    monkeypatch.setenv("TORCHKILN_BUILDS", str(deep))
    assert workspace.default_root(*name, windows=True).is_relative_to(deep)
