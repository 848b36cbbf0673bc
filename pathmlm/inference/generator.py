"""From texts to jobs, and from jobs to results, by whichever method suits the model."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import chain, islice, tee
from typing import NamedTuple

from more_itertools import batched, take

from pathmlm.data.schema.prompts import Prompt, Source, prompt_for, sources_from, text_of
from pathmlm.decoding.config import Decoding
from pathmlm.decoding.methods.base import Job
from pathmlm.decoding.methods.registry import method_for
from pathmlm.decoding.rerank.judge import judge_for
from pathmlm.decoding.results import Generation
from pathmlm.errors import InputError, RowCount
from pathmlm.inference.batching import job_batches
from pathmlm.inference.devices import Executor
from pathmlm.model.network import Network
from pathmlm.plugins import code_hash
from pathmlm.text.tokenizer import Ids

log = logging.getLogger(__name__)

TOKENISED_AT_ONCE = 256


class Examples(NamedTuple):
    """Sources with their targets, of which the first `shots` stand before every input."""

    pairs: Sequence[tuple[Source, str]] = ()
    shots: int = 0

    def before(self, source: Source) -> list[tuple[Source, str]]:
        """The examples for one input. One that holds its answer gives way to the next."""

        def tells(asked: Source) -> bool:
            if isinstance(asked, str) or isinstance(source, str):
                return text_of(asked).strip() == text_of(source).strip()
            return asked[: len(source)] == source  # or a later turn of its conversation

        if len(others := take(self.shots, (pair for pair in self.pairs if not tells(pair[0])))) < self.shots:
            raise InputError(f"there are only {len(others)} examples beside {text_of(source)[:60]!r}. Lower --shots.")
        return others


NO_EXAMPLES = Examples()


class EncodedPrompt(NamedTuple):
    prompt: Prompt
    ids: Ids
    """All of it, however long."""


class Generator:
    """Decodes any number of sources, holding a few batches at a time."""

    def __init__(self, executor: Executor, settings: Decoding, examples: Examples = NO_EXAMPLES) -> None:
        self.executor, self.layout, self.examples = executor, executor.network.layout, examples
        self.method = method = method_for(executor.network, settings)
        self.settings, self.room, self.target = method.settings, method.room, method.target
        self.limit = self.layout.max_length - self.room
        if self.limit < len(self.layout.sources([""])[0]):
            length = self.target and self.target.count(self.layout.mask_id)
            asked = f"length {length}" if length else f"max_tokens {settings.max_tokens}"
            raise InputError(f"{asked} does not fit the model's {self.layout.max_length} tokens. Lower it.")

    @property
    def fingerprint(self) -> str:
        return fingerprint_with(self.executor.network, self.settings)

    def encode(self, sources: Iterable[Source]) -> Iterator[EncodedPrompt]:
        for chunk in batched(sources, self.settings.batch_size or TOKENISED_AT_ONCE):
            prompts = [prompt_for(self.layout, source, self.examples.before(source)) for source in chunk]
            yield from map(EncodedPrompt, prompts, self.method.encode([prompt.text for prompt in prompts]))

    def check(self, numbered: Iterable[tuple[int | str, Source]]) -> RowCount:
        """Refuse, or with `truncate` count, the sources that leave no room for a target."""
        numbers, sources = tee(numbered)
        encoded = self.encode(source for _, source in sources)
        return self.check_encoded(zip((number for number, _ in numbers), encoded, strict=True))

    def check_encoded(self, numbered: Iterable[tuple[int | str, EncodedPrompt]]) -> RowCount:
        """`check` for tokenised sources. It also refuses a row that cannot fit the device's memory."""
        long, longest = RowCount(), 0
        for number, (_, source) in numbered:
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

    def jobs(self, encoded: Iterable[EncodedPrompt], traced: bool = False) -> Iterator[Job]:
        """A job for each source, which is cut to leave room for its target."""
        for prompt, ids in encoded:
            fitted = ids if len(ids) <= self.limit else prompt.tokens(self.layout, self.limit, self.method.encode)
            yield Job(fitted, self.target, traced=traced, prompt=prompt.source)

    def run(self, encoded: Iterable[EncodedPrompt], skip: int = 0, traced: bool = False) -> Iterator[Generation]:
        """One result for each checked source after the first `skip`, in order."""
        return self.run_jobs(self.jobs(encoded, traced), skip)

    def run_jobs(self, jobs: Iterable[Job], skip: int = 0) -> Iterator[Generation]:
        """Decode in batches. One that is partly skipped runs whole, so that it is rounded as in an unbroken run."""
        batches = job_batches(self.method, jobs, self.executor.device)
        for batch in batches:
            if len(batch) > skip:
                results = self.executor.map(partial(_decode, self.settings), chain([batch], batches))
                yield from islice(chain.from_iterable(results), skip, None)
                return
            skip -= len(batch)


def fingerprint_with(network: Network, settings: Decoding) -> str:
    """A fingerprint of all the weights and plug-ins that decide the texts."""
    judge = judge_for(network, settings.judge).fingerprint if settings.judge else ""
    return network.fingerprint + judge + code_hash(settings.order, settings.choice)


def generate(network: Network, sources: str | Iterable[object], settings: Decoding) -> list[Generation]:
    """For a caller in Python: all sources are checked before any is decoded."""
    generator = Generator(Executor(network), settings)
    encoded = list(generator.encode(sources_from(sources)))
    generator.check_encoded(enumerate(encoded, 1))
    return list(generator.run(encoded, traced=True))


def _decode(settings: Decoding, network: Network, jobs: Sequence[Job]) -> list[Generation]:
    return method_for(network, settings).decode(jobs)
