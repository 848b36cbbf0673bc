"""A real one-node SLURM cluster in a temporary folder, for `make test-cluster`."""

import getpass
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.tiny import ROOT
from tests.training.ranks import free_port

pytestmark = pytest.mark.cluster

CONFIG = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmdPort={ports[1]}
SlurmUser={user}
SlurmdUser={user}
AuthInfo=socket={folder}/munge.socket,cred_expire=10
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SlurmdParameters=config_overrides
MpiDefault=none
KillWait=5
SchedulerParameters=sched_interval=2
NodeName={host} NodeAddr=127.0.0.1 CPUs=2
PartitionName=all Nodes=ALL Default=YES State=UP
"""


def wait_for(condition, describe, seconds=600):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, describe()
        time.sleep(0.2)


@pytest.fixture(scope="module")
def slurm():
    """Runs one of SLURM's commands against the cluster, and gives its output."""
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"], "/usr/sbin"])
    if not all(shutil.which(name, path=path) for name in ("munged", "slurmctld", "slurmd", "sbatch")):
        pytest.fail("Install SLURM first: apt-get install slurmctld slurmd slurm-client munge", pytrace=False)
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))  # short, as a socket's path must be
        host, ports = socket.gethostname().partition(".")[0], (free_port(), free_port())
        (folder / "slurm.conf").write_text(CONFIG.format(host=host, ports=ports, user=getpass.getuser(), folder=folder))
        (folder / "munge.key").write_bytes(os.urandom(128))
        for name in ("state", "spool"):
            (folder / name).mkdir()
        own = {"PATH": path, "SLURM_CONF": str(folder / "slurm.conf"), "PYTHONPATH": str(ROOT), "OMP_NUM_THREADS": "1"}
        environment, log = (
            os.environ | own | {"MASTER_ADDR": "127.0.0.1"},
            stack.enter_context((folder / "log").open("w")),
        )

        def run(*words, **options):
            return subprocess.run(
                list(map(str, words)), env=environment, capture_output=True, text=True, **options
            ).stdout

        munge = [
            f"--{flag}={folder}/munge.{flag.partition('-')[0]}"
            for flag in ("socket", "key-file", "pid-file", "seed-file")
        ]
        for daemon in (["munged", "--foreground", "--force", *munge], ["slurmctld", "-D"], ["slurmd", "-D"]):
            process = stack.enter_context(subprocess.Popen(daemon, env=environment, stdout=log, stderr=log))
            stack.callback(process.terminate)
            wait_for((folder / "munge.socket").exists, (folder / "log").read_text, 30)
        wait_for(lambda: "idle" in run("sinfo", "--noheader"), (folder / "log").read_text, 60)
        stack.callback(run, "scancel", "--user", getpass.getuser())
        yield run


@pytest.mark.parametrize("strategy", ["ddp", "deepspeed_stage_2"])
def test_a_signalled_job_is_queued_again_and_ends_as_an_unbroken_one_though_a_rank_lingers(runs, slurm, strategy):
    flags, log = ("--trainer.max_steps", 40, "--trainer.val_check_interval", 20), runs.folder / "job.log"
    command = runs.command("broken", *flags, "--trainer.strategy", strategy)[1:]
    size = "--nodes=1", "--ntasks-per-node=2", "--gpus-per-node=0", "--cpus-per-task=1", f"--output={log}"
    lingers = "--trainer.callbacks+=tests.training.ranks.SlowAndLingering"
    job = slurm(
        "sbatch", "--parsable", *size, ROOT / "configs/launch/train.sbatch", *command, lingers, check=True
    ).strip()
    wait_for(lambda: runs.checkpoints("broken") or not slurm("squeue", "--noheader"), log.read_text)
    slurm("scancel", "--signal=TERM", job, check=True)  # as at the time limit
    wait_for(lambda: "JobState=RUNNING" not in slurm("scontrol", "show", "job", job), log.read_text)
    wait_for(lambda: not slurm("squeue", "--noheader"), log.read_text)
    state, text = slurm("scontrol", "show", "job", job), log.read_text()
    assert "JobState=COMPLETED" in state and "Restarts=1" in state, state + text
    assert "Stopped and saved" in text and "task 1: Killed" in text and "Resuming at step" in text
    runs.finish("unbroken", *flags, strategy=strategy)
    runs.assert_same("broken", "unbroken")
