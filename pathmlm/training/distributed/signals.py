"""Agreeing among the ranks to stop for a signal, without waiting for a GPU."""

import signal
import threading

import numpy as np
import torch
from lightning import Trainer

from pathmlm.processes import STOP_SIGNALS


class StopSignals:
    """Takes over SIGTERM, SIGINT and SIGUSR1. All ranks must make one, and make the same calls."""

    def __init__(self, trainer: Trainer) -> None:
        self.received = False
        self.hosts = torch.distributed.new_group(backend="gloo") if trainer.world_size > 1 else None
        # Lightning's own check for SIGTERM, which no longer gets it, would read a tensor before every micro-batch.
        trainer.fit_loop.epoch_loop._broadcast_sigterm_tensor = lambda: None  # type: ignore[method-assign]
        if threading.current_thread() is threading.main_thread():
            for number in STOP_SIGNALS:
                signal.signal(number, self._note)

    def reached_any_rank(self) -> bool:
        count = np.array([self.received], np.int32)
        if self.hosts:
            torch.distributed.all_reduce(torch.from_numpy(count), group=self.hosts)
        return bool(count[0])

    def _note(self, number: int, frame: object) -> None:
        if self.received and number == signal.SIGINT:
            raise KeyboardInterrupt
        self.received = True
