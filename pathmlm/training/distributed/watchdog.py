"""When a rank dies, one of the others says so, and all exit.

The ranks form a ring on the hosts. In a thread, each waits for one message from the rank before it: that it has
finished, or that the job has failed and this has been reported. If the connection closes instead, that rank has died.
This does not depend on the main thread, which may be waiting for a GPU.
"""

import logging
import os
import threading
from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta
from typing import NoReturn, Self

import torch
from lightning import Trainer
from torch.distributed import ProcessGroup

from pathmlm.errors import InputError
from pathmlm.training.distributed.timeouts import PATIENT, is_timeout, patient_group

log = logging.getLogger(__name__)

FINISHED, FAILED = 1, 2
GRACE = 10
"""Seconds for a rank to end by itself, as it does when all ranks meet the same mistake."""


class Watchdog:
    """`advice` waits for a checkpoint that is being written, and says how to go on. `stalled` tells whether
    this rank has been waiting for as long as the timeout.
    """

    def __init__(self, trainer: Trainer, advice: Callable[[], str], stalled: Callable[[], bool]) -> None:
        self.trainer, self.advice, self.stalled = trainer, advice, stalled
        self.ring: ProcessGroup | None = None
        self.failed, self.left, self.sending = threading.Event(), threading.Event(), threading.Lock()
        self.told = False
        self.thread = threading.Thread(target=self._watch, daemon=True)

    def start(self) -> None:
        """All ranks must call this, once they have found each other."""
        if self.trainer.world_size > 1:
            self.ring, self.rank, self.size = patient_group(), self.trainer.global_rank, self.trainer.world_size
            self.thread.start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if self.ring is None:
            return
        hung = is_timeout(error)
        if isinstance(error, RuntimeError) and not isinstance(error, InputError) and self.failed.wait(GRACE / 2):
            self._exit()  # it only follows from what has been reported
        self.left.set()
        self._send(FINISHED if error is None else FAILED)
        self.thread.join(GRACE / 2 if error else None)
        if hung:
            raise InputError(
                f"rank {self.rank} waited longer than trainer.timeout_minutes for another, which hangs or is slow. "
                f"{self.advice()}"
            ) from error

    def _watch(self) -> None:
        assert self.ring is not None
        message, before = torch.zeros(1), (self.rank - 1) % self.size
        try:
            self.ring.recv([message], before, 0).wait(PATIENT)
        except RuntimeError:
            # At a timeout, NCCL aborts the ranks that wait, and not the one that they wait for.
            waited = "ended after a wait of trainer.timeout_minutes, so another rank may be the one that hangs"
            log.error("pathmlm: error: rank %d %s. %s", before, waited if self.stalled() else "has died", self.advice())
            self.failed.set()
            self._exit()
        if message == FAILED:
            self.failed.set()
            self._send(FAILED)
            if not self.left.wait(GRACE):
                self._exit()

    def _send(self, message: int) -> None:
        with self.sending:
            ring, self.told = (None if self.told else self.ring), True
            if ring:
                with suppress(RuntimeError):  # the next rank may be the dead one
                    work = ring.send([torch.full((1,), float(message))], (self.rank + 1) % self.size, 0)
                    work.wait(timedelta(seconds=GRACE))

    def _exit(self) -> NoReturn:
        """At once, since an orderly exit would wait for the other ranks."""
        self._send(FAILED)
        self.advice()
        os._exit(1)
