"""Real rank processes, with faults. They are forked from a server that has imported the libraries, to save seconds."""

import atexit
import math
import multiprocessing
import os
import resource
import signal
import socket
import time
from contextlib import chdir
from dataclasses import dataclass
from datetime import timedelta
from multiprocessing import forkserver

import torch
from lightning import Callback

from pathmlm.cli import main
from pathmlm.training.distributed import timeouts, watchdog
from pathmlm.training.module import StageModule
from pathmlm.training.stages.path import distillation
from tests.tiny import ROOT

CONTEXT = multiprocessing.get_context("forkserver")
CONTEXT.set_forkserver_preload(["tests.training.preload"])


@dataclass
class Fault:
    """A signal that ranks send to themselves, during a step or halfway through writing its checkpoint."""

    step: int
    number: int = signal.SIGKILL
    ranks: tuple = (0, 1)
    writing: bool = False
    full_disk: bool = False
    with_workers: bool = False
    hangs: bool = False

    def arrange(self):
        training_step, save = StageModule.training_step, torch.save

        def faulty_step(module, *arguments):
            loss = training_step(module, *arguments)
            if module.global_step + 1 == self.step:
                module.trainer.callbacks[-1].wait()  # for an earlier checkpoint
            if module.global_step + 1 == self.step and self.hangs:
                time.sleep(600)
            elif module.global_step + 1 == self.step and self.full_disk:
                resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))
            elif module.global_step + 1 == self.step and not self.writing:
                for worker in multiprocessing.active_children() if self.with_workers else []:
                    os.kill(worker.pid, self.number)
                os.kill(os.getpid(), self.number)
            return loss

        def faulty_save(checkpoint, file):
            save(checkpoint, file)
            if self.writing and checkpoint["global_step"] == self.step:
                file.truncate(file.tell() // 2)
                os.kill(os.getpid(), self.number)

        StageModule.training_step, torch.save = faulty_step, faulty_save
        watchdog.GRACE = 3 if self.hangs else watchdog.GRACE


class SlowTeacher:
    """Rank 1 decodes for longer than the ranks may take to connect."""

    ranks = (0, 1)

    def arrange(self):
        decode, timeouts.CONNECTING = distillation._decode, timedelta(seconds=7)
        distillation._decode = lambda *given: time.sleep(9 * int(os.environ["RANK"])) or decode(*given)


class ReducedNumbers(Callback):
    """Prints how many numbers the ranks sum up in the second step."""

    def on_train_batch_start(self, trainer, module, batch, index):
        if index == trainer.accumulate_grad_batches:
            self.profile = torch.profiler.profile(record_shapes=True).__enter__()

    def on_train_batch_end(self, trainer, module, outputs, batch, index):
        if index == 2 * trainer.accumulate_grad_batches - 1:
            self.profile.__exit__(None, None, None)
            sums = [
                event for event in self.profile.events() if event.name.startswith("gloo:") and "reduce" in event.name
            ]
            print("reduced", sum(math.prod(event.input_shapes[0]) for event in sums), flush=True)


class SlowAndLingering(Callback):
    """Gives a scheduler the time to signal the run. Once it is stopped, rank 1 is slow to exit, and deaf to signals."""

    def on_train_batch_end(self, *_):
        time.sleep(0.2)

    def on_train_end(self, trainer, module):
        if trainer.global_rank == 1 and trainer.global_step < trainer.max_steps:
            atexit.register(time.sleep, 600)
            atexit.register(signal.signal, signal.SIGTERM, signal.SIG_IGN)


def torchrun(rank, ranks, port):
    place = {"RANK": rank, "LOCAL_RANK": rank, "GROUP_RANK": 0, "WORLD_SIZE": ranks, "LOCAL_WORLD_SIZE": ranks}
    return {"TORCHELASTIC_RUN_ID": "test", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port, **place}


def slurm_nodes(rank, ranks, port):
    """What srun gives one task on each of several nodes."""
    job = {"JOB_ID": 7, "JOB_NAME": "test", "NODELIST": "127.0.0.1", "NNODES": ranks, "NTASKS": ranks}
    task = {"NTASKS_PER_NODE": 1, "PROCID": rank, "LOCALID": 0, "NODEID": rank}
    return {"MASTER_PORT": port, **{f"SLURM_{name}": value for name, value in (job | task).items()}}


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def start_ranks(command, ranks, folder, fault, environment):
    with chdir(ROOT):  # where the server finds this module
        forkserver.ensure_running()
    port, log = free_port(), folder / "ranks.log"
    log.write_text("")
    processes = [
        CONTEXT.Process(
            target=_rank,
            args=(command, environment(rank, ranks, port), log, fault if fault and rank in fault.ranks else None),
        )
        for rank in range(ranks)
    ]
    for process in processes:
        process.start()
    deadline = time.monotonic() + 600
    try:
        for process in processes:
            process.join(max(0, deadline - time.monotonic()))
        statuses = [process.exitcode for process in processes]
    finally:
        for process in processes:
            process.kill()
    assert None not in statuses, f"a rank hangs:\n{log.read_text()}"
    return statuses, log.read_text()


def _rank(command, environment, log, fault):
    os.environ.update({name: str(value) for name, value in environment.items()})
    for stream in (1, 2):
        os.dup2(os.open(log, os.O_WRONLY | os.O_APPEND), stream)
    torch.set_num_threads(1)
    if fault:
        fault.arrange()
    main([str(word) for word in command])
