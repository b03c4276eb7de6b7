"""The scripts of docs/guides/cluster.md, on a Slurm cluster of one node whose network has only loopback."""

import os
import re
import shlex
import sys
from pathlib import Path

import pytest
from support import miniature, tools
from support.running import in_background, run_program

from torchkiln import api

SLURM = """\
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
NodeName={host} NodeAddr=127.0.0.1 CPUs=2 RealMemory=1000
PartitionName=all Nodes=ALL Default=YES
SlurmUser=root
AuthInfo=socket={state}/munge.socket,cred_expire=5
StateSaveLocation={state}
SlurmdSpoolDir={state}
SlurmctldPidFile={state}/slurmctld.pid
SlurmdPidFile={state}/slurmd.pid
SlurmdParameters=config_overrides
SelectType=select/cons_tres
SchedulerParameters=sched_interval=2
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
JobCompType=jobcomp/filetxt
JobCompLoc={state}/jobs
MailProg=/bin/true
"""
DAEMONS = """\
set -e
ip link set lo up
ip address add 127.0.0.2/8 dev lo  # With 127.0.0.1 alone, glibc looks up no IPv4 address for Slurm.
mungekey --keyfile="$1/key"
munged --foreground --force --key-file="$1/key" --socket="$1/munge.socket" --pid-file="$1/munge.pid" \
    --seed-file="$1/seed" &
until [ -S "$1/munge.socket" ]; do sleep 0.1; done
slurmctld -D &
slurmd -D &
until sinfo --noheader | grep idle; do sleep 1; done
echo ready > "$1/ready"
wait
"""
# The toolchain is the one that other tests use. Only the compiler cache starts empty.
SMALLER = f"""
SHARDS=2
export TORCHKILN_COMPILER_CACHE="$TORCHKILN_CACHE/ccache" TORCHKILN_CACHE={shlex.quote(str(api.load().cache_dir))}
if [ -z "${{SLURM_RESTART_COUNT:-}}" ]; then BUDGET=0.1s; fi
"""


def write_scripts(folder):
    page = (miniature.REPOSITORY / "docs/guides/cluster.md").read_text()
    for script in re.findall(r"```bash\n(.*?)```", page, re.DOTALL):
        name = re.search(r"^# (\S+)$", script, re.MULTILINE)[1]
        fitted = script.replace("--cpus-per-task=16 --mem=64G", "--cpus-per-task=1 --mem=100M")
        fitted = fitted.replace("torchkiln probe", "torchkiln probe --only import --only pip-check")
        (folder / name).write_text(fitted + (SMALLER if name == "settings.sh" else ""))


@pytest.fixture
def cluster(tmp_path):
    """The environment of a login node: it has a network, and its Slurm commands reach the cluster."""
    packages = {"slurmctld": "slurmctld", "slurmd": "slurmd", "munged": "munge", "ip": "iproute2"}
    for program, package in packages.items():
        tools.system(program, package)
    if os.geteuid():
        pytest.skip("slurmd and network namespaces need root")
    (state := tmp_path / "slurm").mkdir()
    (state / "slurm.conf").write_text(SLURM.format(host=os.uname().nodename.partition(".")[0], state=state))
    (state / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")  # The plugin for v2 wants systemd.
    path = os.pathsep.join([str(state), str(Path(sys.executable).parent), os.environ["PATH"]])
    env = os.environ | {"SLURM_CONF": str(state / "slurm.conf"), "SCRATCH": str(tmp_path / "scratch")}
    command = ["unshare", "--net", "bash", "-c", DAEMONS, "daemons", state]
    with in_background(command, state / "log", env=env) as daemons:
        run_program(["bash", "-c", 'until [ -f "$0" ]; do sleep 0.2; done', state / "ready"], timeout=120)
        for name in ("sbatch", "squeue"):
            real = shlex.quote(str(tools.system(name, "slurm-client")))
            (state / name).write_text(f'#!/bin/sh\nexec nsenter --net=/proc/{daemons.pid}/ns/net {real} "$@"\n')
            (state / name).chmod(0o755)
        yield env | {"PATH": path}


@pytest.mark.slow
@pytest.mark.linux
def test_the_pages_scripts_build_and_probe_a_wheel(project, cluster, tmp_path):
    write_scripts(project.path)
    project.run("bash", "submit.sh", env=cluster)
    project.run("bash", "-c", 'while [ -n "$(squeue --noheader)" ]; do sleep 2; done', env=cluster)

    logs = {path.name: path.read_text() for path in project.path.glob("slurm-*.out")}
    ends = re.findall(r"Name=(\w+)\.sbatch JobState=(\w+)", (tmp_path / "slurm/jobs").read_text())
    assert ends.count(("shard", "PENDING")) == ends.count(("shard", "COMPLETED")) == 2, (ends, logs)
    assert not re.search(r"(?m)^\d+_\d+: ", "".join(logs.values())), "scontrol was given the whole array"
    assert ends[-1] == ("wheel", "COMPLETED"), (ends, logs)
    assert project.wheels("linux-cpu") and project.record("linux-cpu").cache["misses"] == 0
