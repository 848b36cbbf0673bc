"""Cutting a stream into batches of varying size, and working ahead on it."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import chain, pairwise
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


def batched_within(sized: Iterable[tuple[Item, int]]) -> Iterator[list[Item]]:
    """Batches in order, from items that each say how large a batch they can be in. Every item gets into one.

    A full batch is given before the next item is asked for, so a batch of one answers a pipe at once.
    """
    batch: list[Item] = []
    room = 0
    for item, most in sized:
        if batch and len(batch) >= most:
            yield batch
            batch = []
        room = min(room, most) if batch else most
        batch.append(item)
        if len(batch) >= room:
            yield batch
            batch = []
    if batch:
        yield batch


def mapped_ahead(function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """`map` in a second thread, one item ahead. It gains where the function lets go of Python's lock."""
    with ThreadPoolExecutor(1) as thread:
        running = (thread.submit(function, item) for item in items)
        yield from (future.result() for future, _ in pairwise(chain(running, [None])) if future)
