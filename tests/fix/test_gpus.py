"""The way out for a GPU that is not served: a download, a build of one extension, or a build of torch."""

import json
import shlex

import pytest
from support import artifacts, machine, nvidia_smi, offload, stacks
from support.binaries import audited
from support.files import write, write_script
from support.small_wheels import library
from support.stacks import CUDA_12_6, CUDA_13

pytestmark = pytest.mark.linux
PIP = "venv/bin/python3 -m pip"
INDEX = "--index-url https://download.pytorch.org/whl"


def commands(found):
    return [command or kind for kind, command, _ in found]


def test_a_sound_environment_has_no_steps(torch, venv, steps, monkeypatch, kiln):
    env = venv(torch(cuda="13.0", sass=CUDA_13))
    assert steps(env, "--gpu=h100", status=0) == steps(env / "bin/python3", status=0) == []
    monkeypatch.setenv("VIRTUAL_ENV", str(env))
    assert "is sound" in kiln("fix").out
    assert "PASS venv" in kiln("audit").out


def test_one_download_serves_torch_and_its_extensions(torch, extension, venv, steps, kiln, tmp_path):
    cudnn = stacks.pack(tmp_path, {"nvidia/cudnn/x": b""}, "nvidia_cudnn_cu13-9.24")
    vision, audio = extension("torchvision-0.29.2", sass=CUDA_13), extension("torchaudio-2.11.1", sass=CUDA_13)
    env = venv(torch(cuda="13.0", sass=CUDA_13), vision, audio, cudnn, extension("plain-1.0"))
    found = steps(env, "--gpu=GTX 1080 Ti")
    wanted = f"{PIP} install torch==2.14.1+cu126 torchaudio==2.11.1+cu126 torchvision==0.29.1+cu126 {INDEX}/cu126"
    assert commands(found) == [f"{PIP} uninstall --yes nvidia-cudnn-cu13", wanted]
    assert "torchvision goes from 0.29.2 to 0.29.1" in found[1][2]
    (audited,) = json.loads(kiln("audit", env, "--gpu=6.1", "--format=json", status=1).out)["artifacts"]
    assert len({one["remedy"] for one in audited["findings"]}) == 1 < len(audited["findings"])
    assert "torch==2.14.1+cu126" in audited["facts"]["extensions"][1]["answers"][0]["remedy"]


@pytest.mark.parametrize(
    ("version", "cuda", "card", "driver", "expected", "said"),
    [
        ("2.14.1", "13.0", "8.9", "570.1", [f"{PIP} install torch==2.14.1+cu126 {INDEX}/cu126"], "CUDA 12.6"),
        ("2.14.1", "13.0", "12.0", "570.1", ["driver"], "torch==2.11.0+cu128"),
        ("2.14.1+cpu", None, "8.9", "580.1", [f"{PIP} install torch===2.14.1"], "CUDA 13.0"),
        ("2.6.0", "12.4", "12.0", "580.1", [f"{PIP} install torch==2.7.1+cu128 {INDEX}/cu128"], "an upgrade to 2.7.1"),
        ("2.14.1", "13.0", "8.6", "470.1", ["driver"], "driver 580 or later"),
    ],
)
def test_the_cheapest_way_that_keeps_the_release(
    torch, venv, steps, tmp_path, monkeypatch, version, cuda, card, driver, expected, said
):
    nvidia_smi.install(tmp_path, monkeypatch, [("NVIDIA RTX 3090" if card == "8.6" else "Some GPU", card)], driver)
    found = steps(venv(torch(version, cuda=cuda, sass=CUDA_13 if cuda == "13.0" else CUDA_12_6)))
    assert commands(found) == expected
    assert said in found[0][2]


def test_a_build_keeps_a_release_that_has_no_download(torch, extension, venv, steps):
    flash = extension("flash_attn-2.8.3", sass=["8.0", "9.0"])
    env = venv(torch("2.16.0", cuda="13.2", sass=CUDA_13), extension("torchvision-0.29.2", sass=CUDA_13), flash)
    found = steps(env, "--gpu=p40")
    python = stacks.SITE.split("/")[1].removeprefix("python")
    assert commands(found) == [
        f"{PIP} uninstall --yes flash-attn",
        "torchkiln build linux-cuda --release 2.16.0 --cuda 12.6 --arch 6.1 --base official "
        f"--python {python} --with torchvision",
        "torchkiln install --into venv",
    ]
    assert "It takes roughly" in found[1][2] and "torch==2.14.1+cu126" in found[1][2]


def test_a_downgrade_is_called_one(torch, venv, steps):
    ((kind, command, why), _) = steps(venv(torch(cuda="13.0", sass=CUDA_13)), "--gpu=k80")
    assert (kind, "--release 2.8.0 --cuda 11.8" in command, "DOWNGRADE to 2.8.0" in why) == ("build", True, True)


def test_only_the_extension_at_fault_is_built(torch, extension, venv, steps):
    env = venv(torch(cuda="13.0", sass=CUDA_13), extension("ops-1.0", sass=["8.0", "9.0"]), installer="uv")
    assert commands(steps(env, "--gpu=rtx5090")) == [
        "torchkiln extension ops==1.0 --torch venv --arch 12.0",
        "torchkiln install --into venv",
    ]


def test_a_new_driver_mends_the_extensions_too(torch, extension, venv, steps, tmp_path, monkeypatch):
    nvidia_smi.install(tmp_path, monkeypatch, [("RTX 5090", "12.0")], "570.1")
    env = venv(torch(cuda="13.0", sass=CUDA_13), extension("ops-1.0+cu130", sass=CUDA_13))
    assert commands(steps(env)) == ["driver"]


def test_uv_and_conda_get_their_own_commands(torch, venv, steps, tmp_path):
    wheel = torch(cuda="13.0", sass=CUDA_13)
    wanted = "torch==2.14.1+cu126"
    assert commands(steps(venv(wheel, installer="uv"), "--gpu=v100"))[0].startswith(
        f"uv pip install --python venv/bin/python3 {wanted} --default-index"
    )
    write(tmp_path, {"project/uv.lock": ""})
    project = stacks.unpacked(tmp_path / "project/.venv", wheel, installer="uv")
    assert commands(steps(project, "--gpu=v100"))[0].startswith(f"uv add --project project {wanted} --index")
    site = artifacts.install(tmp_path / "conda" / stacks.SITE, wheel)
    files = [path.relative_to(tmp_path / "conda").as_posix() for path in site.rglob("*") if path.is_file()]
    record = json.dumps({"name": "pytorch", "version": "2.14.1", "subdir": "linux-64", "files": files})
    history = "# cmd: /opt/bin/micromamba create -p conda pytorch\n"
    write(tmp_path / "conda/conda-meta", {"pytorch-2.14.1-0.json": record, "history": history})
    assert commands(steps("conda", "--gpu=v100")) == [
        "micromamba install --yes --prefix conda --channel conda-forge pytorch=2.14.1=cuda* cuda-version>=12,<13"
    ]


def test_a_jetson_gets_what_its_jetpack_runs(torch, steps, venv, tmp_path, monkeypatch):
    env = venv(torch(cuda="13.0", sass=CUDA_13))
    for board in ("Jetson Nano", "Xavier NX"):
        ((kind, command, why),) = steps(env, f"--gpu={board}")
        assert (kind, command, "No PyTorch that torchkiln knows runs on" in why) == ("other", "", True)
    assert "--cuda 12.6 --arch 8.7 --toolchain system" in steps(env, "--gpu=orin")[0][1]
    assert "+cu130" in steps(env, "--gpu=thor")[0][1]
    machine.as_jetson(monkeypatch, tmp_path, "# R39 (release), REVISION: 2.0\n")
    nvidia_smi.install(tmp_path, monkeypatch, [("Orin (nvgpu)", "8.7")], "540.4.0")
    assert "torch==2.14.1+cu132" in steps(env)[0][1]


@pytest.mark.parametrize("version", ["1.13.1", "2.6.0", "2.16.0"])
def test_each_build_that_is_offered_plans(torch, venv, steps, kiln, version):
    env, offered = venv(torch(version)), set()
    listed = audited(torch(cuda="13.0", sass=CUDA_13)).subject.facts.gpus
    jetsons = [gpu.capability for gpu in listed if "Jetson" in gpu.examples[0]]
    for gpu in listed:
        found = steps(env, f"--gpu={gpu.capability}")
        offered |= {(gpu.capability, command) for kind, command, _ in found if kind == "build"}
    assert offered
    for capability, command in offered:
        if "--toolchain system" not in command:  # That one is planned on the board, with its own compiler.
            plan = json.loads(kiln(*shlex.split(command)[1:], "--dry-run", "--format=json").out)
            assert capability in " ".join(plan["arch"])
            assert plan["base"] or capability in jetsons


def rocm_files(folder, torch_has, rocblas_has=None):
    def built(name, targets):
        return artifacts.holding(folder / name, ".hip_fatbin", offload.section(offload.plain(targets))).read_bytes()

    files = {"torch/lib/libtorch_hip.so": built("libtorch_hip.so", torch_has)}
    for name, targets in (("rocblas", rocblas_has or torch_has), ("hipblaslt", ["gfx1100"])):
        files[f"torch/lib/lib{name}.so"] = built(f"lib{name}.so", torch_has)
        for target in targets:
            files[f"torch/lib/{name}/library/Kernels.so-000-{target}.hsaco"] = offload.plain([target])
            files[f"torch/lib/{name}/library/TensileLibrary_lazy_{target.partition(':')[0]}.dat"] = b"\x80"
    return files


def fit_amd_gpus(sysfs, *versions):
    nodes = {f"{n}/properties": f"simd_count 56\ngfx_target_version {one}\n" for n, one in enumerate([0, *versions])}
    write(sysfs / "class/kfd/kfd/topology/nodes", nodes)


def test_the_answer_for_amd_is_for_each_library(torch, kiln, tmp_path):
    everything = ["gfx1030", "gfx1100", "gfx1103", "gfx90a:xnack+", "gfx12-generic"]
    wheel = torch("2.14.1+rocm7.2", hip="7.2", files=rocm_files(tmp_path, everything, ["gfx1030", "gfx1100"]))

    def asked(gpu, status):
        (one,) = json.loads(kiln("audit", wheel, f"--gpu={gpu}", "--format=json", status=status).out)["artifacts"]
        (answer,) = one["facts"]["answers"]
        return answer, [each["library"] for each in answer["libraries"] if each["support"] == "machine code"]

    assert asked("Radeon RX 7900 XTX", 0)[0]["support"] == "machine code"
    answer, served = asked("gfx1030", 0)
    assert (answer["capability"], answer["support"], served) == ("gfx1030", "uncertain", ["rocBLAS", "torch"])
    assert "_scaled_mm" in answer["note"] and "TORCH_BLAS_PREFER_HIPBLASLT=0" in answer["remedy"]
    answer, served = asked("780M", 1)
    assert (answer["support"], served, "matrix products" in answer["note"]) == ("no", ["torch"], True)
    assert [asked(gpu, 1)[1] for gpu in ("MI250X", "gfx90a:xnack+", "RX 9070")] == [[], ["torch"], ["torch"]]
    assert "built for ROCm" in asked("h100", 1)[0]["note"]
    fewer = stacks.pack(
        tmp_path / "new",
        artifacts.contents(tmp_path / "none")
        | {"torch/lib/libc10.so": library(tmp_path / "libc10.so").read_bytes(), **rocm_files(tmp_path, ["gfx1100"])},
        "torch-2.14.1",
    )
    lost = json.loads(kiln("diff", wheel, fewer, "--format=json").out)["lost"]["AMD targets"]
    assert lost == ["rocBLAS: gfx1030", "torch: gfx90a:xnack+ gfx1030 gfx1103 gfx12-generic"]


def test_code_that_cannot_be_read_is_not_judged(torch, kiln, tmp_path):
    packed = artifacts.holding(tmp_path / "libtorch_hip.so", ".rocm_kpack_ref", b"\x80").read_bytes()
    wheel = torch("2.13.0+rocm10.0.0", hip="10.0", files={"torch/lib/libtorch_hip.so": packed})
    said = kiln("audit", wheel, "--gpu=gfx1100").out
    assert "MAYBE" in said and "its code was not judged, as it is in a kpack archive" in said


def test_amds_owners_get_an_index_or_an_override(torch, venv, steps, sysfs, tmp_path, monkeypatch):
    fit_amd_gpus(sysfs, 100302, 100306)  # An RX 6600, and the graphics of a Ryzen.
    override = "export HSA_OVERRIDE_GFX_VERSION=10.3.0"
    cuda = stacks.unpacked(tmp_path / "cuda", torch(cuda="13.0", sass=CUDA_13))
    download = f"cuda/bin/python3 -m pip install torch==2.14.1+rocm7.2 {INDEX}/rocm7.2"
    assert commands(steps(cuda)) == [download, override]
    assert commands(steps(cuda, "--gpu=RX 6800")) == [download]
    env = venv(torch("2.14.1+rocm7.2", hip="7.2", files=rocm_files(tmp_path, ["gfx1030", "gfx1100"])))
    assert commands(steps(env)) == [override]
    monkeypatch.setenv("HSA_OVERRIDE_GFX_VERSION", "10.3.0")
    assert steps(env, status=0) == []
    monkeypatch.setenv("HSA_OVERRIDE_GFX_VERSION", "11.0.0")
    assert commands(steps(env)) == [override]
    # An RX 5700 has other instructions than gfx1030, and an RX 7600 fewer registers than gfx1100.
    assert commands(steps(env, "--gpu=RX 5700 XT")) == ["other"]
    assert "HSA_OVERRIDE" not in str(steps(env, "--gpu=RX 7600"))
    assert "torch[device-gfx1103]==2.12.0" in str(steps(stacks.unpacked(tmp_path / "x", torch("2.12.0")), "--gpu=780M"))
    assert commands(steps(env, "--gpu=rtx4090")) == [f"{PIP} install torch===2.14.1"]


def test_intels_owners_get_upstreams_index_when_they_ask(torch, venv, steps, sysfs):
    write(sysfs, {"class/drm/card0/device/vendor": "0x8086\n"})
    env = venv(torch("2.14.1+cpu"))
    assert steps(env, status=0) == []
    for gpu in ("Arc A770", "native"):
        ((_, command, why),) = steps(env, f"--gpu={gpu}")
        assert (command, "does not judge" in why) == (f"{PIP} install torch==2.14.1+xpu {INDEX}/xpu", True)


@pytest.mark.parametrize(("name", "said"), [("RX 6601", "Did you mean RX 6"), ("gfx9999", "unknown AMD GPU")])
def test_an_unknown_amd_gpu(kiln, name, said):
    assert said in kiln("fix", ".", f"--gpu={name}", status=2).err


def test_a_driver_that_does_not_answer_is_named(torch, venv, kiln, tmp_path, monkeypatch):
    write_script(tmp_path / "bin/nvidia-smi", "#!/bin/sh\necho 'Driver/library version mismatch'; exit 18\n")
    monkeypatch.setenv("PATH", str(tmp_path / "bin"), prepend=":")
    said = kiln("fix", venv(torch(cuda="13.0", sass=CUDA_13))).err
    assert "not judged" in said and "version mismatch" in said
