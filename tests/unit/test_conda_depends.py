"""The build string and the dependencies of a conda package, for wheels that are not at hand."""

import dataclasses

import pytest
from msgspec.structs import replace
from support import miniature

from torchkiln import api
from torchkiln.audit.examine import examine
from torchkiln.audit.findings import Policy
from torchkiln.core.shell import Shell
from torchkiln.devices.cuda import conda as cuda_depends
from torchkiln.devices.cuda import libraries as nvidia
from torchkiln.inspect import artifact
from torchkiln.wheel import conda_depends, conda_package

pytestmark = pytest.mark.linux


@pytest.fixture(scope="module")
def subject(tmp_path_factory):
    (wheel,) = miniature.built(tmp_path_factory, "linux-cuda").wheels("linux-cuda")
    return examine(Shell.here(), artifact.read(Shell.here(), wheel), Policy())


def with_facts(subject, **changes):
    return dataclasses.replace(subject, facts=replace(subject.facts, **changes))


@pytest.mark.parametrize(
    ("local", "start"),
    [
        ("+cu126", "cuda126"),
        ("", "cuda126"),
        ("+cu126.acme1.quick", "cuda126_acme1_quick"),
        ("+a", "cuda126_a"),
    ],
)
def test_the_local_version_reaches_the_build_string(subject, local, start):
    assert conda_package.flavour(with_facts(subject, version=f"2.7.0{local}")) == start


@pytest.mark.parametrize(
    ("soname", "stated", "arch", "expected"),
    [
        ("libcudnn.so.9", "==9.24.0.43", "7.5", ">=9.24,<10"),
        ("libcudnn.so.9", "==9.10.2.21", "6.1", ">=9.10,<9.11"),
        ("libcudnn.so.9", "<9.6,>=9.5", "9.0", ">=9.5,<10"),
        ("libcudnn.so.9", "<9.6,>=9.5", "6.1", ">=9.5,<9.11"),
        ("libnvshmem_host.so.3", "==3.4.5", "9.0a", ">=3.4,<4"),
        ("libcusparseLt.so.0", "==0.8.1", "9.0", ">=0.8,<0.9"),
        ("libnccl.so.2", "<3,>=2.28", "9.0", "<3,>=2.28"),
    ],
)
def test_nvidias_exact_pins_become_ranges(subject, soname, stated, arch, expected):
    subject = with_facts(subject, gpu_code={"libtorch_cuda.so": {"sass": {arch: 1}}})
    assert cuda_depends._widened(nvidia.library_for(soname), stated, subject) == expected


def test_dependencies_that_do_not_solve_get_a_warning(capsys):
    ctx = api.load()
    conda_depends.warn_if_unsolvable(ctx, ["__cuda >=12", "nccl >=2.28,<3"], "linux-64")
    assert capsys.readouterr().err == ""
    conda_depends.warn_if_unsolvable(ctx, ["nccl >=99"], "linux-64")
    assert "nccl >=99" in capsys.readouterr().err
