import json
import re

import pytest
from packaging.requirements import Requirement

from torchkiln import api

# The toolkit of each release's wheel on PyPI, and the Triton, cuDNN and NCCL that it requires.
OFFICIAL = {
    "2.6.0": ("12.4", "3.2.0", "9.1.0.70", "2.21.5"),
    "2.7.0": ("12.6", "3.3.0", "9.5.1.17", "2.26.2"),
    "2.7.1": ("12.6", "3.3.1", "9.5.1.17", "2.26.2"),
    "2.8.0": ("12.8", "3.4.0", "9.10.2.21", "2.27.3"),
    "2.9.0": ("12.8", "3.5.0", "9.10.2.21", "2.27.5"),
    "2.9.1": ("12.8", "3.5.1", "9.10.2.21", "2.27.5"),
    "2.10.0": ("12.8", "3.6.0", "9.10.2.21", "2.27.5"),
    "2.11.0": ("13.0", "3.6.0", "9.19.0.56", "2.28.9"),
    "2.12.0": ("13.0", "3.7.0", "9.20.0.48", "2.29.7"),
    "2.12.1": ("13.0", "3.7.1", "9.20.0.48", "2.29.7"),
    "2.13.0": ("13.0", "3.7.1", "9.20.0.48", "2.29.7"),
    "2.14.0": ("13.0", "3.8.0", "9.24.0.43", "2.30.7"),
    "2.14.1": ("13.0", "3.8.0", "9.24.0.43", "2.30.7"),
    "2.15.0": ("13.2", "3.9.0", "9.26.0.51", "2.30.7"),
    "2.16.0": ("13.2", "3.9.0", "9.28.1.4", "2.32.3"),
}


@pytest.mark.parametrize("release", OFFICIAL)
def test_a_release_alone_is_a_sound_plan_for_every_target(tmp_path, release):
    ctx = api.load(tmp_path, {})
    for name in ctx.config.targets:
        made = api.plan(ctx, name, api.Overrides(release=release, python="3.12"))
        assert made.version.startswith(f"{release}+")
        assert made.warnings == ()
        assert [arch for arch in made.target.arch if "+PTX" in arch] == list(made.target.arch[-1:])


@pytest.mark.parametrize("release", OFFICIAL)
def test_the_requirements_admit_what_the_official_wheel_requires(tmp_path, release):
    cuda, triton, cudnn, nccl = OFFICIAL[release]
    made = api.plan(api.load(tmp_path), "linux-cuda", api.Overrides(release=release, cuda=cuda, python="3.12"))
    ranges = {re.sub(r"^nvidia-|-cu\d+$", "", one.name): one.specifier for one in map(Requirement, made.requirements)}
    for name, version in {"triton": triton, "cudnn": cudnn, "nccl": nccl}.items():
        assert version in ranges[name]
        assert "1.0" not in ranges[name]
    assert ("cufile" in ranges) == (release != "2.6.0")
    assert f"nvidia-cudnn-cu{cuda[:2]}" in " ".join(made.requirements)


def test_the_listing_has_every_release_and_claims_no_more_than_was_run(kiln):
    rows = {row["release"]: row for row in json.loads(kiln("releases", "--format=json").out)["releases"]}
    assert list(rows) == list(OFFICIAL)
    assert [name for name, row in rows.items() if row["proved"] != "planned"] == ["2.6.0"]
    assert (rows["2.13.0"]["backend"], rows["2.14.0"]["backend"]) == ("setuptools", "scikit-build-core")
    assert [name for name, row in rows.items() if not row["commit"]] == ["2.15.0", "2.16.0"]
    assert re.search(r"2\.16\.0 +planned +scikit-build-core +3\.11-3\.15", kiln("releases").out)


@pytest.mark.parametrize(
    ("words", "version"),
    [
        ("", "2.14.1+cu130"),
        ("--source mirror", "2.6.0+cu126"),
        ("--release 2.9", "2.9.1+cu128"),
        ("--release V2.9.0", "2.9.0+cu128"),
        ("--release Latest", "2.16.0+cu132"),
        ("--ref v2.16.0", "2.16.0+cu132"),
        ("--ref v2.11.0-rc3", "2.11.0+cu130"),
        ("--ref release/2.7", "2.7.1+cu126"),
        ("--ref v2.9.0 --release 2.9", "2.9.0+cu128"),
        ("--ref ba56102387ef21a3b04b357e5b183d48f0afefc7", "2.8.0+cu128"),
        ("--ref my-branch --release 2.10", "2.10.0+cu128"),
        ("--release 2.16 --arch gtx1080", "2.16.0+cu126"),
        ("--release 2.7 --arch rtx5090", "2.7.1+cu128"),
    ],
)
def test_what_chooses_the_release_and_the_toolkit(planned, words, version):
    made = planned(f"linux-cuda {words}")
    assert (made["version"], made["said"]) == (version, "")
    assert bool(made["source"]["patches"]) == version.startswith("2.6.")


@pytest.mark.parametrize(
    ("words", "arch"),
    [
        ("linux-cuda --release 2.6", "5.0 6.0 7.0 7.5 8.0 8.6 9.0+PTX"),
        ("linux-cuda --release 2.6 --cuda 12.8", "5.0 6.0 7.0 7.5 8.0 8.6 9.0+PTX"),
        ("linux-cuda --release 2.6 --cuda 13.0", "7.5 8.0 8.6 9.0+PTX"),
        ("linux-cuda --release 2.8", "7.0 7.5 8.0 8.6 9.0 10.0 12.0+PTX"),
        ("linux-cuda --release 2.16", "7.5 8.0 8.6 9.0 10.0 12.0+PTX"),
        ("linux-cuda --release 2.16 --cuda 12.6", "5.0 6.0 7.0 7.5 8.0 8.6 9.0+PTX"),
        ("linux-aarch64-cuda --release 2.14", "8.0 9.0 10.0 11.0 12.0+PTX"),
    ],
)
def test_default_architectures_follow_the_toolkit(planned, words, arch):
    assert planned(words)["arch"] == arch.split()


def test_what_a_target_states_does_not_follow_the_release(planned, tmp_path):
    (tmp_path / "torchkiln.toml").write_text(
        '[targets.linux-cuda]\ncuda = "12.6"\n[targets.win-cuda]\nrelease = "2.14"'
    )
    assert planned("linux-cuda --release 2.16")["cuda"] == "12.6"
    assert planned("win-cuda")["cuda"] == "13.0"
    assert [planned(f"win-cuda {words}")["cupti"] for words in ("", "--release 2.6")] == ["bundled", "off"]
    (tmp_path / "torchkiln.toml").write_text('[targets.linux-aarch64-cuda]\narch = "8.7"')
    assert planned("linux-aarch64-cuda --release 2.9")["arch"] == ["8.7"]


def test_options_that_a_release_lost_are_not_asked_for(planned):
    assert {"USE_NNPACK", "LIBKINETO_NOCUPTI"} <= planned("linux-cuda --release 2.13")["requested"].keys()
    assert not {"USE_NNPACK", "LIBKINETO_NOCUPTI"} & planned("linux-cuda --release 2.16")["requested"].keys()


def test_cuda_12_keeps_the_libraries_that_serve_old_gpus(planned):
    required = planned("linux-cuda --release 2.16 --cuda 12.6")["requirements"]
    assert {"nvidia-cudnn-cu12>=9.10,<9.11", "nvidia-nccl-cu12>=2.29,<2.30"} <= set(required)


def test_triton_is_required_only_where_it_can_be_installed(planned):
    def triton(words):
        return [line for line in planned(words)["requirements"] if line.startswith("triton")]

    assert triton("linux-cuda --release 2.15") == ['triton~=3.9.0; python_version < "3.16"']
    assert triton("linux-aarch64-cuda --release 2.9") == ["triton==3.5.1"]
    assert triton("linux-aarch64-cuda --release 2.8") == triton("win-cuda --release 2.9") == []
    assert triton("linux-cuda --release 2.6 --python 3.13t") == ['triton==3.2.0; python_version != "3.13"']


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ("linux-cpu --release 9.9.9", "takes those of 2.16.0"),
        ("linux-cuda --release 2.20 --cuda 14.0 --arch 9.0", "toolkits up to"),
        ("linux-cpu --release 2.20 --python 3.17", "up to 3.15"),
        ("linux-aarch64-cuda --arch orin", "JetPack"),
        ("linux-cuda --release 2.6 --cuda 12.8 --arch 12.0", "made before"),
        ("linux-cuda --ref main --cuda 12.4 --python 3.9", "once the source is fetched"),
    ],
)
def test_a_doubtful_plan_is_made_with_a_warning(planned, words, said):
    assert said in planned(words)["said"]


@pytest.mark.parametrize(
    "words",
    [
        "linux-cuda --cuda 13.5 --python 3.15t",
        "linux-cuda --cuda 12.0 --python 3.9 --cupti static --set USE_NNPACK=ON",
        "linux-aarch64-cuda --arch thor,12.0f --set USE_KLEIDIAI=ON",
        "win-cuda --cupti bundled",
    ],
)
def test_nothing_is_refused_for_a_release_that_only_stands_in(planned, words):
    assert planned(f"{words} --ref my-branch")["version"].startswith("2.14.1+")


def test_a_tree_older_than_every_row_takes_the_oldest(planned, tree):
    tree("1.13.0a0", {"setup.py": "python_min_version = (3, 7, 0)\n"})
    made = planned("linux-cpu --source tree --release 1.13.1")
    assert made["version"] == "1.13.1+cpu"
    assert "takes those of 2.6.0" in made["said"]


def test_a_folder_that_keeps_the_first_version_is_not_taken_for_a_patch_release(planned, tree):
    tree("2.9.0a0")
    assert planned("linux-cpu --source tree --release 2.9")["version"] == "2.9.0+cpu"


def test_what_the_tree_states_wins_over_the_row(planned, kiln, tree):
    tree(
        "2.10.0a0",
        {
            "pyproject.toml": '[project]\nname = "torch"\nrequires-python = ">=3.12"\n',
            ".ci/docker/triton_version.txt": "3.6.1\n",
            "torch/utils/cpp_extension.py": "    supported_arches = ['9.0', '9.0a',\n        '10.0']\n",
        },
    )
    made = planned("linux-cuda --source tree --python 3.12 --cuda 12.9 --arch 10.0,10.1")
    assert "triton==3.6.1" in made["requirements"]
    for text in ("listed with triton==3.6.0", "listed with 3.10", "does not list 10.1,"):
        assert text in made["said"]
    assert "3.12 or later" in kiln("build", "linux-cpu", "--source=tree", "--python=3.11", "--dry-run", status=2).err


def test_a_patch_can_give_a_release_what_it_lacks(planned, tmp_path):
    (folder := tmp_path / "patches" / "2.16").mkdir(parents=True)
    (folder / "series").write_text("back.patch\n")
    (folder / "back.patch").write_text('--- /dev/null\n+++ b/a.cmake\n@@ -0,0 +1 @@\n+option(USE_NNPACK "" ON)\n')
    assert planned("linux-cpu --release 2.16 --set USE_NNPACK=ON")["requested"]["USE_NNPACK"] == "ON"
