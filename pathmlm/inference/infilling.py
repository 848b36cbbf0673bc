"""From texts with masks to filled texts."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain, cycle, islice, product
from math import prod

from pathmlm.data.schema.prompts import Source, prompt_for
from pathmlm.decoding.config import MAX_CANDIDATES, NOT_FOR_FILLING, Decoding
from pathmlm.decoding.methods.base import Job
from pathmlm.decoding.methods.parallel import Outcome, Parallel
from pathmlm.decoding.results import Generation
from pathmlm.decoding.search.trace import DecodingPath
from pathmlm.errors import InputError, RowCount
from pathmlm.inference.batching import job_batches
from pathmlm.inference.devices import Executor
from pathmlm.model.autoregressive import require_masked
from pathmlm.model.network import Network
from pathmlm.text.masked_text import MaskedText, gap_lengths, with_gaps_of
from pathmlm.text.tokenizer import Ids

LONGEST_GAP = 256


class Infilling(Parallel):
    leaves_blanks = False


def fill(
    executor: Executor, texts: Sequence[str], sources: Sequence[Source], settings: Decoding, skip: int = 0
) -> Iterator[Generation]:
    """Each mask token becomes one token, and the whole text comes back. There is one source, or one for each text.

    All texts are checked at once. The results are those after the first `skip`.
    """
    layout = require_masked(executor.network, "infilling").layout
    if idle := [name for name in NOT_FOR_FILLING if getattr(settings, name) != getattr(Decoding, name)]:
        raise InputError(f"in infilling the text decides the length and what is given. Leave out {', '.join(idle)}.")
    _check_masks(texts, layout.tokenizer.mask_token, MAX_CANDIDATES // (settings.beam * settings.samples))
    if len(sources) not in (1, len(texts)):
        raise InputError(f"there are {len(sources)} sources for {len(texts)} texts. Give one, or one for each text.")
    encoded, jobs = layout.sources([prompt_for(layout, source).text for source in sources]), []
    for (source, prompt), text in zip(cycle(zip(encoded, sources, strict=True)), texts, strict=False):
        longest, *rivals = (variant.target for variant in _variants(executor.network, text, source))
        jobs.append(Job(source, longest, prompt=prompt, rivals=tuple(rivals)))
    if long := RowCount(len(job.source) + len(job.target or ()) > layout.max_length for job in jobs):
        raise InputError(f"{long} are over the model's {layout.max_length} tokens. Shorten them.")
    # As a list, so that a row that is too large is refused before any runs.
    batches, done, left = list(job_batches(Parallel(executor.network, settings), jobs, executor.device)), 0, []
    for batch in batches:
        if done + len(batch) > skip:
            left.append(list(zip(batch, texts[done : done + len(batch)], strict=False)))
        done += len(batch)
    results = chain.from_iterable(executor.map(partial(_fill_batch, settings), left))
    return islice(results, skip - (len(jobs) - sum(map(len, left))), None)


def _check_masks(texts: Sequence[str], mask: str, most: int) -> None:
    if unmasked := RowCount(mask not in text for text in texts):
        raise InputError(f"{unmasked} have no {mask}. Write one for each token to fill, or {mask}{{1,5}} for 1 to 5.")
    gaps = [gap_lengths(text, mask) for text in texts]
    if empty := RowCount(any(not gap or not gap.start for gap in own) for own in gaps):
        raise InputError(f"{empty} have a gap that may be empty, or has no length. Write one as {mask}{{1,5}}.")
    if long := RowCount(any(gap.stop > LONGEST_GAP + 1 for gap in own) for own in gaps):
        raise InputError(f"{long} have a gap of more than {LONGEST_GAP} tokens. Narrow it.")
    if many := RowCount(prod(map(len, own)) > most for own in gaps):
        raise InputError(f"{many} have gaps with more than {most} combinations of lengths. Narrow them.")


def _variants(network: Network, text: str, source: Ids) -> list[MaskedText]:
    """One for each combination of its gaps' lengths, the longest first."""
    mask = network.layout.tokenizer.mask_token
    combinations = product(*map(reversed, gap_lengths(text, mask)))
    return [MaskedText(network.layout, with_gaps_of(text, mask, lengths), source) for lengths in combinations]


def _fill_batch(settings: Decoding, network: Network, batch: Sequence[tuple[Job, str]]) -> list[Generation]:
    def filled(variants: list[MaskedText], outcome: Outcome, candidate: DecodingPath) -> str:
        start = next(index for index, paths in enumerate(outcome.starts) if candidate in paths.finished)
        return variants[start // settings.samples % len(variants)].filled(candidate.tokens)

    outcomes = Infilling(network, settings).search([job for job, _ in batch])
    return [
        outcome.generation(
            partial(filled, _variants(network, text, job.source), outcome), network.layout, True, settings.n_best
        )
        for (job, text), outcome in zip(batch, outcomes, strict=True)
    ]
