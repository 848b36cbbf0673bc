"""Signals, and agreeing among the ranks to act on them, without waiting for a GPU."""

import signal
import threading

import numpy as np
import torch
from lightning import Trainer

from pathmlm.processes import STOP_SIGNALS
from pathmlm.training.distributed.timeouts import host_group


class StopSignals:
    """Takes over SIGTERM, SIGINT and SIGUSR1 until it is closed."""

    def __init__(self, trainer: Trainer) -> None:
        self.received = False
        # Lightning's own check for SIGTERM, which no longer gets it, would read a tensor before every micro-batch.
        trainer.fit_loop.epoch_loop._broadcast_sigterm_tensor = lambda: None  # type: ignore[method-assign]
        is_main = threading.current_thread() is threading.main_thread()
        self.before = {number: signal.signal(number, self._note) for number in STOP_SIGNALS if is_main}

    def close(self) -> None:
        """Give Ctrl-C back, as a notebook needs. Lightning restores the rest."""
        if signal.SIGINT in self.before:
            signal.signal(signal.SIGINT, self.before[signal.SIGINT])

    def _note(self, number: int, frame: object) -> None:
        if self.received and number == signal.SIGINT:
            raise KeyboardInterrupt
        self.received = True


class Hosts:
    """All ranks must make one, and make the same calls."""

    def __init__(self, trainer: Trainer) -> None:
        self.group = host_group() if trainer.world_size > 1 else None

    def any(self, *flags: bool) -> list[bool]:
        """For each flag, whether any rank has it."""
        counts = np.array(flags, np.int32)
        if self.group:
            torch.distributed.all_reduce(torch.from_numpy(counts), group=self.group)
        return (counts > 0).tolist()
