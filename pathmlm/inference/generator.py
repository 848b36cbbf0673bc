"""From texts to jobs, and from jobs to results, by whichever method suits the model."""

import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import chain, islice, repeat, starmap, tee
from typing import Any, NamedTuple

from more_itertools import batched, map_reduce, take

from pathmlm.data.readers.shards import Record
from pathmlm.data.schema.columns import Cells, Columns, with_stored
from pathmlm.data.schema.conversations import is_conversation
from pathmlm.data.schema.prompts import Prompt, Source, prompt_for, source_from, text_of
from pathmlm.data.schema.roles import input_of
from pathmlm.decoding.config import Decoding, RowConstraints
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
WHOLE_SEARCH = ("ends_with", "exclude")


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
    constraints: RowConstraints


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

    def encode(self, sources: Iterable[Source], constraints: Iterable[RowConstraints] = ()) -> Iterator[EncodedPrompt]:
        """`constraints` has an entry for each source, or none."""
        own = chain(constraints, repeat({}))
        for chunk in batched(sources, self.settings.batch_size or TOKENISED_AT_ONCE):
            prompts = [prompt_for(self.layout, source, self.examples.before(source)) for source in chunk]
            yield from map(EncodedPrompt, prompts, self.method.encode([prompt.text for prompt in prompts]), own)

    def check(
        self, numbered: Iterable[tuple[int | str, Source]], constraints: Iterable[RowConstraints] = ()
    ) -> RowCount:
        """Refuse, or with `truncate` count, the sources that leave no room for a target."""
        numbers, sources = tee(numbered)
        encoded = self.encode((source for _, source in sources), constraints)
        return self.check_encoded(zip((number for number, _ in numbers), encoded, strict=True))

    def check_encoded(self, numbered: Iterable[tuple[int | str, EncodedPrompt]]) -> RowCount:
        """`check` for tokenised sources. It also refuses a row that cannot fit the device's memory."""
        long, longest = RowCount(), 0
        for number, (_, source, constraints) in numbered:
            long.see(number, len(source) > self.limit)
            longest = max(longest, len(source))
            if any(constraints.values()):
                self._check_constraints(number, min(len(source), self.limit), constraints)
        if long:
            why = f" (the model holds {self.layout.max_length}, and the target needs {self.room})" if self.room else ""
            found = f"{long} are over {self.limit} tokens{why}."
            if not self.settings.truncate:
                raise InputError(f"{found} Set truncate (--truncate true) to cut them.")
            log.warning("%s Cutting them.", found)
        self.method.cost(min(longest, self.limit), self.room, self.executor.device)
        return long

    def _check_constraints(self, number: int | str, source_length: int, constraints: RowConstraints) -> None:
        try:
            room = method_for(self.executor.network, self.settings.with_constraints(constraints)).room
        except InputError as error:
            raise InputError(f"in row {number}: {error}") from error
        if source_length + room > self.layout.max_length:
            raise InputError(
                f"row {number} and its constraints are over {self.layout.max_length} tokens. Shorten them."
            )

    def jobs(self, encoded: Iterable[EncodedPrompt], traced: bool = False) -> Iterator[Job]:
        """A job for each source, which is cut to leave room for its target."""
        for prompt, ids, constraints in encoded:
            fitted = ids if len(ids) <= self.limit else prompt.tokens(self.layout, self.limit, self.method.encode)
            yield Job(fitted, self.target, traced=traced, prompt=prompt.source, constraints=constraints)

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
    """A fingerprint of all the weights, stored defaults and plug-ins that decide the texts."""
    judge = judge_for(network, settings.judge).fingerprint if settings.judge else ""
    defaults = f" {network.usage.steps} {network.usage.paths} "
    return network.fingerprint + defaults + judge + code_hash(settings.order, settings.choice)


def generate(
    network: Network, sources: object, settings: Decoding, constraints: Mapping[str, Sequence[object]] | None = None
) -> list[Generation]:
    """For a caller in Python: all sources are checked before any is decoded. `constraints` hold a value for each."""
    generator, listed = Generator(Executor(network), settings), sources_of(network, sources)
    for name, values in (constraints := constraints or {}).items():
        if len(values) != len(listed):
            raise InputError(f"{name} has {len(values)} entries for {len(listed)} sources. Give one for each.")
    own = (dict(zip(constraints, values, strict=True)) for values in zip(*constraints.values(), strict=True))
    encoded = list(generator.encode(listed, own))
    generator.check_encoded(enumerate(encoded, 1))
    return list(generator.run(encoded, traced=True))


def sources_of(network: Network, given: Any) -> list[Source]:
    """One source or several. A dict of columns is read as the model's training rows were."""
    stored = network.usage.columns
    is_messages = is_conversation(given) and with_stored(Columns(), stored, given[0]).source == Columns.source
    listed = [given] if isinstance(given, str | Mapping) or is_messages else list(given)

    def source(number: int, one: object) -> Source:
        if not isinstance(one, Mapping):
            return source_from(one, f"source {number}")
        columns = with_stored(Columns(), stored, one) if "source" in one else Columns(**stored)
        return input_of(Cells(Record("the input", number, dict(one)), columns, "columns"), "pair").source

    return list(starmap(source, enumerate(listed, 1)))


def _decode(settings: Decoding, network: Network, jobs: Sequence[Job]) -> list[Generation]:
    """An end or an excluded word changes the whole search, so jobs with others are searched apart."""

    def shared(index: int) -> tuple[object, ...]:
        return tuple((jobs[index].constraints or {}).get(name) or () for name in WHOLE_SEARCH)

    results: dict[int, Generation] = {}
    for values, indices in map_reduce(range(len(jobs)), shared).items():
        method = method_for(network, settings.with_constraints(dict(zip(WHOLE_SEARCH, values, strict=True))))
        results |= zip(indices, method.decode([jobs[index] for index in indices]), strict=True)
    return [results[index] for index in range(len(jobs))]
