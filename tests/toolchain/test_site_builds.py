"""The miniature, built with the machine's GCC, OpenBLAS and Open MPI."""

import json
import zipfile
from pathlib import Path

import pytest
from support import miniature, tools
from support.files import sha256, write
from support.running import run_program

pytestmark = pytest.mark.linux
CALLS = "import torch; print(torch.call('blas_dot', 3), torch.call('mpi_version', 0) >= 3, torch.call('digits', 123))"


@pytest.fixture(autouse=True)
def installed():
    tools.system("mpicxx", "libopenmpi-dev")
    tools.system_file("/usr/include/x86_64-linux-gnu/openblas_config.h", "libopenblas-dev")


def with_table(project, *lines):
    path = project.path / "torchkiln.toml"
    path.write_text("\n".join(['[targets.linux-cpu]\nrelease = "2.7.0"\n[targets.linux-cpu.toolchain]', *lines]))


def imported(project, tmp_path):
    """The libraries in the wheel, and the folder of each that is loaded once its operators have run."""
    (wheel,) = project.wheels("linux-cpu")
    code = f"{CALLS}; print(*{{line.split()[-1] for line in open('/proc/self/maps') if '.so' in line}})"
    answers, mapped = run_program([miniature.install(wheel, tmp_path / "venv"), "-I", "-c", code]).stdout.splitlines()
    assert answers == "13.0 True 3.0"
    with zipfile.ZipFile(wheel) as archive:
        shipped = {Path(name).name.partition(".")[0] for name in archive.namelist() if name.startswith("torch/lib/")}
    return shipped, [Path(path) for path in mapped.split()]


def test_the_machines_toolchain_is_used_whole_and_recorded(project, tmp_path):
    project.torchkiln("build", "linux-cpu", "--toolchain=system", "--set=USE_MPI=ON")
    shipped, loaded = imported(project, tmp_path)
    assert {"libopenblas", "libgfortran", "libgomp"} <= shipped
    assert not {"libmpi", "libstdc++"} & shipped
    assert [len([path for path in loaded if name in path.name]) for name in ("libgomp", "libstdc++")] == [1, 1]

    built = project.record("linux-cpu")
    gcc = run_program(["g++", "-dumpfullversion"]).stdout.strip()
    used = {one.name: one for one in built.site}
    assert (built.toolchain["gcc"], used["compiler"].version) == (gcc, gcc)
    assert not [name for name in (*built.toolchain, *built.packages) if name.startswith(("gxx", "mold", "libopenblas"))]
    assert used["mpi"].version in run_program(["ompi_info", "--version"]).stdout
    assert used["blas"].version.startswith("0.3.")
    for name in ("compiler", "cc1plus", "libgomp.so.1", "libstdc++.so.6", "blas", "mpi"):
        assert used[name].path.startswith("/usr/")
        assert used[name].sha256 == sha256(Path(used[name].path))
    with zipfile.ZipFile(*project.wheels("linux-cpu")) as archive:
        assert f") {gcc}\0".encode() in archive.read("torch/lib/libc10.so")


def test_the_pinned_compiler_takes_the_sites_libraries_and_leaves_them_outside(project, tmp_path):
    with_table(project, 'blas = "system"', "bundle = false")
    project.torchkiln("build", "linux-cpu", "--set=USE_MPI=ON")
    shipped, loaded = imported(project, tmp_path)
    assert not {"libopenblas", "libgfortran", "libmpi"} & shipped
    assert [path.parts[1] for path in loaded if "openblas" in path.name] == ["usr"]
    assert project.wheels("linux-cpu")[0].name.endswith("-linux_x86_64.whl")
    built = project.record("linux-cpu")
    assert built.toolchain["gxx_impl_linux-64"] == "11.4.0"
    assert [name for name in built.packages if name.startswith("binutils_impl")]
    assert json.loads(project.torchkiln("audit", "--format=json").stdout)["artifacts"][0]["passed"]


def test_a_library_from_an_undeclared_folder_or_with_another_runtime_stops_the_build(project, tmp_path):
    module, configure = tmp_path / "magma", ("build", "linux-cpu", "--set=USE_MAGMA=ON", "--stop-after=configure")
    write(module, {"lib/empty.c": ""})
    link = ["gcc", "-shared", "empty.c", "-Wl,--no-as-needed", "-o"]
    run_program([*link, "libiomp5.so"], cwd=module / "lib")
    run_program([*link, "libmagma.so", "-L.", "-liomp5"], cwd=module / "lib")
    loaded = {"CMAKE_LIBRARY_PATH": str(module / "lib"), "MAGMA_ROOT": str(module)}

    with_table(project, 'variables = ["CMAKE_LIBRARY_PATH"]')
    said = project.torchkiln(*configure, env=loaded, status=1).stderr
    assert f"under no declared root:\n  {module}/lib\n  {module}/lib/libmagma.so\n" in said
    with_table(project, 'variables = ["CMAKE_LIBRARY_PATH"]', 'roots = ["$MAGMA_ROOT"]')
    said = project.torchkiln(*configure, env=loaded, status=1).stderr
    assert f"two OpenMP runtimes:\n  libgomp for the compiler\n  libiomp5 for {module}/lib/libmagma.so" in said
