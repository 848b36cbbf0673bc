"""Real processes that are killed, signalled and starved of disk, and the launchers that start them."""

import os
import signal
import subprocess
import sys
import time
from itertools import product

import psutil
import pytest

from tests.tiny import ROOT, ROWS, write_rows
from tests.training.ranks import Fault, SlowTeacher, free_port, slurm_nodes

HARDWARE = {"auto": 1, "ddp": 2, "deepspeed_stage_2": 2, "deepspeed_stage_3": 2, "fsdp": 2}
COVERING = [
    ("auto", "path", "streamed"),
    ("ddp", "finetune", "streamed"),
    ("deepspeed_stage_2", "finetune", "cached"),
    ("deepspeed_stage_3", "path", "cached"),
    ("fsdp", "path", "streamed"),
]
ALL = [
    pytest.param(*case, marks=() if case in COVERING else pytest.mark.full)
    for case in product(HARDWARE, ("finetune", "path"), ("cached", "streamed"))
]


@pytest.fixture(autouse=True)
def one_layer(runs, tiny):
    runs.model = tiny("bert", spread=0.2, num_hidden_layers=1)


@pytest.mark.parametrize(("strategy", "stage", "data"), ALL)
def test_a_run_that_is_killed_three_times_ends_as_the_unbroken_one(runs, tmp_path, strategy, stage, data):
    """An epoch is four steps, and dropout is on."""
    for shard in range(2):
        write_rows(tmp_path / f"shard-{shard}.jsonl", ROWS[4 * shard : 4 * shard + 4])
    runs.data, flags = tmp_path / "shard-*.jsonl", ["--data.micro_batch_size", 2, "--data.targets_per_source", 4]
    if stage == "path":
        flags += [*runs.path_stage(), "--path.likelihood", "path", "--path.reward", "chrf", "--path.pair_every", 4]
    if data == "streamed":
        flags += ["--data.streaming", "true", "--data.shuffle_window", 3]
        flags += ["--path.teacher.sources", 0] * (stage == "path")
    hardware = {"strategy": strategy, "ranks": HARDWARE[strategy]}
    mid_epoch, after_an_epoch, while_writing = Fault(4), Fault(5), Fault(8, writing=True)
    for fault, last in ((mid_epoch, 2), (after_an_epoch, 4), (while_writing, 6)):
        statuses, log = runs.launch("broken", *flags, fault=fault, **hardware)
        assert -signal.SIGKILL in statuses, log
        assert runs.checkpoints("broken")[-1].name == f"step-{last:08d}.ckpt"
    assert "Resuming at step 6" in runs.finish("broken", *flags, **hardware)
    runs.finish("unbroken", *flags, **hardware)
    runs.assert_same("broken", "unbroken")
    assert not list((runs.folder / "broken/checkpoints").glob(".*.partial"))


SIGNALLED = [("ddp", signal.SIGTERM, (1,)), ("deepspeed_stage_3", signal.SIGINT, (0, 1))]
SIGNALLED += [
    pytest.param(*case, marks=pytest.mark.full)
    for case in product(list(HARDWARE)[1:], [signal.SIGTERM, signal.SIGINT], [(0,), (1,)])
    if case not in SIGNALLED
]


@pytest.mark.parametrize(("strategy", "number", "ranks"), SIGNALLED)
def test_a_signal_to_any_rank_saves_and_stops_all(runs, strategy, number, ranks):
    statuses, log = runs.launch("broken", strategy=strategy, fault=Fault(5, number, ranks))
    assert statuses == [75, 0] and "Stopped and saved at step 5" in log
    runs.finish("broken", strategy=strategy)
    runs.finish("unbroken", strategy=strategy)
    runs.assert_same("broken", "unbroken")


@pytest.mark.parametrize(
    "number",
    [
        signal.SIGTERM,
        pytest.param(signal.SIGINT, marks=pytest.mark.full),
        pytest.param(signal.SIGKILL, marks=pytest.mark.full),
    ],
)
def test_with_data_workers_a_stopped_stream_resumes_as_a_run_without_them(runs, number):
    """The workers are several steps ahead, and a scheduler's signal reaches them too."""
    flags, one = ("--data.streaming", "true", "--data.shuffle_window", 3), {"strategy": "auto", "ranks": 1}
    fault = Fault(3, number, with_workers=number != signal.SIGKILL)
    statuses, log = runs.launch("broken", *flags, "--data.workers", 2, fault=fault, **one)
    assert statuses == [-number if number == signal.SIGKILL else 75] and "Traceback" not in log
    runs.finish("broken", *flags, "--data.workers", 1, **one)
    runs.finish("unbroken", *flags, **one)
    runs.assert_same("broken", "unbroken")


@pytest.mark.parametrize("rank", [0, 1])
@pytest.mark.parametrize(
    "strategy", ["deepspeed_stage_3", *(pytest.param(s, marks=pytest.mark.full) for s in ("ddp", "fsdp"))]
)
def test_when_one_rank_dies_the_other_says_so_and_exits(runs, strategy, rank):
    statuses, log = runs.launch("run", strategy=strategy, fault=Fault(4, ranks=(rank,)))
    assert statuses[rank] == -signal.SIGKILL and statuses[1 - rank] != 0
    assert f"rank {rank} has died" in log and "The same command" in log and "Traceback" not in log


def test_of_several_ranks_that_survive_only_one_reports(runs):
    statuses, log = runs.launch("run", "--checkpoint.background", "false", ranks=4, fault=Fault(4, ranks=(1,)))
    assert 0 not in statuses and log.count("error") == 1 and "Traceback" not in log
    assert "rank 1 has died. The last saved step is 2. The same command resumes" in log


@pytest.mark.parametrize("strategy", ["ddp", *(pytest.param(s, marks=pytest.mark.full) for s in list(HARDWARE)[2:])])
def test_a_rank_that_hangs_ends_the_job(runs, strategy):
    fault = Fault(4, ranks=(1,), hangs=True)
    statuses, log = runs.launch("run", "--trainer.timeout_minutes", 0.1, strategy=strategy, fault=fault)
    assert statuses == [2, 1] and "trainer.timeout_minutes" in log and "step is 2" in log and "Traceback" not in log


def test_a_teacher_may_take_longer_than_the_timeout(runs):
    runs.finish(
        "run", *runs.path_stage(), "--trainer.timeout_minutes", 0.1, "--trainer.max_steps", 2, fault=SlowTeacher()
    )


def test_a_full_disk_stops_all_ranks_and_leaves_the_last_checkpoint(runs):
    statuses, log = runs.launch("broken", fault=Fault(4, ranks=(0,), full_disk=True))
    assert statuses == [2, 2] and "Free some disk space" in log and "Traceback" not in log
    assert [path.name for path in runs.checkpoints("broken")] == ["step-00000002.ckpt"]
    runs.finish("broken")
    runs.finish("unbroken")
    runs.assert_same("broken", "unbroken")


def test_two_nodes_under_slurm_equal_two_ranks_under_torchrun(runs):
    runs.finish("slurm", "--trainer.num_nodes", 2, "--trainer.devices", 1, strategy="fsdp", environment=slurm_nodes)
    runs.finish("torchrun", strategy="fsdp")
    runs.assert_same("slurm", "torchrun")


def words(runs, name, strategy, *flags):
    return [
        "-m",
        "pathmlm",
        *map(str, runs.command(name, "--trainer.strategy", strategy, "--trainer.devices", 2, *flags)),
    ]


@pytest.mark.parametrize(
    ("launcher", "strategy"),
    [
        ("direct", "deepspeed_stage_2"),
        *(pytest.param(*case, marks=pytest.mark.full) for case in product(["direct", "torchrun"], ["ddp", "fsdp"])),
        pytest.param("torchrun", "deepspeed_stage_3", marks=pytest.mark.full),
    ],
)
def test_the_real_launchers(runs, launcher, strategy):
    torchrun = [
        "-m",
        "torch.distributed.run",
        "--nproc_per_node=2",
        "--master_addr=127.0.0.1",
        f"--master_port={free_port()}",
    ]
    command = [sys.executable, *torchrun * (launcher == "torchrun"), *words(runs, "real", strategy)]
    printed = subprocess.check_output(command, text=True, timeout=600, env=os.environ | {"OMP_NUM_THREADS": "1"})
    assert printed == f"{runs.folder / 'real/model'}\n"
    runs.finish("forked", strategy=strategy)
    runs.assert_same("real", "forked")


@pytest.mark.full
def test_ranks_that_were_started_directly_do_not_outlive_rank_zero(runs):
    with subprocess.Popen([sys.executable, *words(runs, "run", "ddp", "--trainer.max_steps", 10**6)]) as first:
        while not runs.checkpoints("run") and first.poll() is None:
            time.sleep(0.2)
        others = psutil.Process(first.pid).children()
        first.kill()
    deadline = time.monotonic() + 120
    while any(p.is_running() and p.status() != psutil.STATUS_ZOMBIE for p in others):
        assert time.monotonic() < deadline
        time.sleep(0.2)
    assert others


@pytest.mark.parametrize(("status", "requeued"), [(75, True), (137, True), (137, False), (0, False), (2, False)])
def test_the_sbatch_example_requeues_only_a_run_that_a_signal_stopped(tmp_path, status, requeued):
    for name, last in (("srun", f"{'touch $PATHMLM_STOP_FILE; ' * requeued}exit {status}"), ("scontrol", "")):
        (tmp_path / name).write_text(f'#!/bin/sh\necho {name} "$@"\n{last}\n')
        (tmp_path / name).chmod(0o755)
    job = {"SLURM_JOB_ID": "7", "SLURM_NNODES": "2", "SLURM_NTASKS_PER_NODE": "8", "PATH": f"{tmp_path}:{os.defpath}"}
    script = ["bash", ROOT / "configs/launch/train.sbatch", "--config", "recipe.yaml"]
    done = subprocess.run(script, env=job, cwd=tmp_path, capture_output=True, text=True)
    assert "train --config recipe.yaml --trainer.num_nodes 2 --trainer.devices 8" in done.stdout
    assert ("scontrol requeue 7" in done.stdout, done.returncode) == (requeued, 75 if requeued else status)
