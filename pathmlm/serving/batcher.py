"""One thread owns the model. Whenever it is free, it decodes together all the requests that are waiting."""

import threading
from collections import Counter
from concurrent.futures import Future
from functools import lru_cache, partial
from queue import Queue
from typing import NamedTuple

from more_itertools import map_reduce

from pathmlm.data.schema.prompts import Source
from pathmlm.decoding.config import Decoding, RowConstraints
from pathmlm.decoding.results import Generation
from pathmlm.inference.devices import Executor
from pathmlm.inference.generator import EncodedPrompt, Generator
from pathmlm.model.network import Network

MOST_WAITING = 256


class Request(NamedTuple):
    source: Source
    settings: Decoding
    constraints: RowConstraints
    result: Future[Generation]


class Batcher:
    def __init__(self, network: Network) -> None:
        self.waiting: Queue[Request] = Queue(MOST_WAITING)
        self.generator_for = lru_cache(16)(partial(Generator, Executor(network)))
        threading.Thread(target=self._work, name="batcher", daemon=True).start()

    def submit(self, source: Source, settings: Decoding, constraints: RowConstraints) -> Future[Generation]:
        """Raises `queue.Full` if too many are waiting."""
        self.waiting.put_nowait(request := Request(source, settings, constraints, Future()))
        return request.result

    def _work(self) -> None:
        while True:
            requests = [self.waiting.get(), *(self.waiting.get() for _ in range(self.waiting.qsize()))]
            wanted = (request for request in requests if request.result.set_running_or_notify_cancel())
            for group in map_reduce(wanted, partial(_batch_key, Counter())).values():
                self._answer(group)

    def _answer(self, requests: list[Request]) -> None:
        """They have the same settings. If one makes their batch fail, the halves are tried apart."""
        try:
            generator = self.generator_for(requests[0].settings)
            for request, result in zip(requests, generator.run(_encoded(generator, requests)), strict=True):
                request.result.set_result(result)
        except Exception as error:
            if len(requests) == 1:
                requests[0].result.set_exception(error)
            elif left := [request for request in requests if not request.result.done()]:
                for half in filter(None, (left[: len(left) // 2], left[len(left) // 2 :])):
                    self._answer(half)


def _encoded(generator: Generator, requests: list[Request]) -> list[EncodedPrompt]:
    encoded = list(generator.encode((one.source for one in requests), (one.constraints for one in requests)))
    generator.check_encoded(enumerate(encoded, 1))
    return encoded


def _batch_key(seen: Counter[object], request: Request) -> tuple[Decoding, int]:
    """A source that comes twice in a batch is sampled anew, and a seed must give the same text every time."""
    seen[request[:2]] += request.settings.is_random
    return request.settings, seen[request[:2]]
