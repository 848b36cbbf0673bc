"""Doing batches of work on one device or several. The batches, and so the results, are the same either way."""

import multiprocessing
import os
import signal
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager
from typing import Any

import torch

from pathmlm.errors import InputError
from pathmlm.model.network import Network

Work = Callable[[Network, Any], Any]
Spread = Callable[[Work, Iterable[Any]], Iterator[Any]]
"""Gives `work(network, batch)` for each batch, in order."""

_network: Network  # in a worker process, its own


def here(network: Network) -> Spread:
    return lambda work, batches: (work(network, batch) for batch in batches)


@contextmanager
def workers(load: Callable[[str], Network], devices: Sequence[str]) -> Iterator[Spread]:
    """One process for each device, each with the network that `load(device)` gives."""
    context = multiprocessing.get_context("spawn")
    free = context.SimpleQueue()
    for device in devices:
        free.put(device)
    pool = ProcessPoolExecutor(
        len(devices), context, _start, (load, free, max(1, torch.get_num_threads() // len(devices)))
    )

    def spread(work: Work, batches: Iterable[Any]) -> Iterator[Any]:
        waiting: deque[Future] = deque()
        for batch in batches:
            waiting.append(pool.submit(_do, work, batch))
            if len(waiting) > 2 * len(devices):
                yield waiting.popleft().result()
        yield from (future.result() for future in waiting)

    try:
        yield spread
    except BrokenProcessPool as error:
        raise InputError("a device's process died, perhaps for lack of memory. Lower --batch_size.") from error
    finally:
        pool.shutdown(cancel_futures=True)


def _start(load: Callable[[str], Network], free: Any, threads: int) -> None:
    global _network
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the main process's to handle
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    torch.set_num_threads(threads)
    _network = load(free.get())


def _exit_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _do(work: Work, batch: Any) -> Any:
    return work(_network, batch)
