"""Doing batches of work on one device or several. The batches, and so the results, are the same either way."""

import multiprocessing
import signal
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager
from multiprocessing.queues import SimpleQueue
from typing import TypeVar

import torch

from pathmlm.errors import InputError
from pathmlm.model.network import Network
from pathmlm.model.runtime.memory import out_of_memory_advice
from pathmlm.processes import exit_with_parent

Work = TypeVar("Work")
Result = TypeVar("Result")

MEMORY_ADVICE = "Set batch_size (--batch_size N) to fewer rows, or lower paths, lengths or samples."

_network: Network  # in a worker process, its own


class Executor:
    """Runs batches on the network of this process. Subclasses share them out."""

    def __init__(self, network: Network) -> None:
        self.network, self.device = network, network.device
        """The kind of device that batches are sized for."""

    def map(self, work: Callable[[Network, Work], Result], batches: Iterable[Work]) -> Iterator[Result]:
        """`work(network, batch)` for each batch, in order."""
        return (_do(work, self.network, batch) for batch in batches)


class ProcessPool(Executor):
    """The batches run in other processes. This one's network only tells the layout and the heads."""

    def __init__(self, network: Network, pool: ProcessPoolExecutor, devices: Sequence[str]) -> None:
        super().__init__(network)
        self.pool, self.size, self.device = pool, len(devices), torch.device(devices[0])

    def map(self, work: Callable[[Network, Work], Result], batches: Iterable[Work]) -> Iterator[Result]:
        waiting: deque[Future[Result]] = deque()
        for batch in batches:
            waiting.append(self.pool.submit(_do_in_worker, work, batch))
            if len(waiting) > 2 * self.size:
                yield waiting.popleft().result()
        yield from (future.result() for future in waiting)


@contextmanager
def process_pool(network: Network, load: Callable[[str], Network], devices: Sequence[str]) -> Iterator[Executor]:
    """One process for each device, each with the network that `load(device)` gives."""
    context = multiprocessing.get_context("spawn")
    free = context.SimpleQueue()
    for device in devices:
        free.put(device)
    threads = max(1, torch.get_num_threads() // len(devices))
    pool = ProcessPoolExecutor(len(devices), context, _start, (load, free, threads))
    try:
        yield ProcessPool(network, pool, devices)
    except BrokenProcessPool as error:
        raise InputError("a device's process died, perhaps for lack of memory. Lower --batch_size.") from error
    finally:
        pool.shutdown(cancel_futures=True)


def _start(load: Callable[[str], Network], free: "SimpleQueue[str]", threads: int) -> None:
    global _network
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the main process's to handle
    exit_with_parent()
    torch.set_num_threads(threads)
    _network = load(free.get())


def _do_in_worker(work: Callable[[Network, Work], Result], batch: Work) -> Result:
    return _do(work, _network, batch)


def _do(work: Callable[[Network, Work], Result], network: Network, batch: Work) -> Result:
    with out_of_memory_advice(MEMORY_ADVICE), torch.inference_mode():
        return work(network, batch)
