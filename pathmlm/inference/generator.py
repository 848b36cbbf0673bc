"""From texts to jobs, and from jobs to results, by whichever method suits the model."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import chain, islice
from typing import Literal

from pathmlm.decoding.methods.base import Job
from pathmlm.decoding.methods.registry import method_for
from pathmlm.decoding.results import Generation
from pathmlm.decoding.settings import Decoding
from pathmlm.errors import InputError, RowCount
from pathmlm.inference.batching import job_batches
from pathmlm.inference.devices import Executor
from pathmlm.model.batch import Ids
from pathmlm.model.network import Network
from pathmlm.sequences import batched

log = logging.getLogger(__name__)

TOKENISED_AT_ONCE = 256


class Generator:
    """Decodes any number of texts, holding a few batches at a time."""

    def __init__(self, executor: Executor, settings: Decoding) -> None:
        self.executor, self.layout = executor, executor.network.layout
        self.method = method = method_for(executor.network, settings)
        self.settings, self.room, self.target = method.settings, method.room, method.target
        self.limit = self.layout.max_length - self.room
        if self.limit < len(self.layout.sources([""])[0]):
            length = self.target and self.target.count(self.layout.mask_id)
            asked = f"length {length}" if length else f"max_tokens {settings.max_tokens}"
            raise InputError(f"{asked} does not fit the model's {self.layout.max_length} tokens. Lower it.")

    def sources(self, texts: Iterable[str]) -> Iterator[Ids]:
        chunks = batched(texts, self.settings.batch_size or TOKENISED_AT_ONCE)
        return chain.from_iterable(
            self.layout.sources([self.method.prompt(text) for text in chunk]) for chunk in chunks
        )

    def check(self, numbered: Iterable[tuple[int | str, str]]) -> RowCount:
        """Refuse, or with `truncate` count, the texts that leave no room for a target."""
        chunks = (zip(*chunk, strict=True) for chunk in batched(numbered, TOKENISED_AT_ONCE))
        return self.check_sources(
            pair for numbers, texts in chunks for pair in zip(numbers, self.sources(texts), strict=True)
        )

    def check_sources(self, numbered: Iterable[tuple[int | str, Ids]]) -> RowCount:
        """The same for tokens. It also refuses a row that cannot fit the device's memory."""
        long, longest = RowCount(), 0
        for number, source in numbered:
            long.see(number, len(source) > self.limit)
            longest = max(longest, len(source))
        if long:
            found = f"{long} are over {self.limit} tokens (the model holds {self.layout.max_length}, and the target"
            found += f" needs {self.room})."
            if not self.settings.truncate:
                raise InputError(f"{found} Set truncate (--truncate true) to cut them.")
            log.warning("%s Cutting them.", found)
        self.method.cost(min(longest, self.limit), self.room, self.executor.device)
        return long

    def run(self, sources: Iterable[Ids], skip: int = 0, traced: bool = False) -> Iterator[Generation]:
        """One result for each checked source after the first `skip`, in order."""
        # A pair's source is cut as in training; a running text keeps the end that is being continued.
        keep: Literal["start", "end"] = "start" if self.layout.kind == "pair" else "end"
        jobs = (Job(self.layout.shorten(source, self.limit, keep), self.target, traced=traced) for source in sources)
        return self.run_jobs(jobs, skip)

    def run_jobs(self, jobs: Iterable[Job], skip: int = 0) -> Iterator[Generation]:
        """A batch that is partly skipped runs whole, so that it is rounded as in an unbroken run."""
        batches = job_batches(self.method, jobs, self.executor.device)
        for batch in batches:
            if len(batch) > skip:
                results = self.executor.map(partial(_decode, self.settings), chain([batch], batches))
                yield from islice(chain.from_iterable(results), skip, None)
                return
            skip -= len(batch)


def _decode(settings: Decoding, network: Network, jobs: Sequence[Job]) -> list[Generation]:
    return method_for(network, settings).decode(jobs)
