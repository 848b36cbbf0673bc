"""From texts with masks to filled texts."""

from collections.abc import Sequence
from itertools import cycle

from pathmlm.data.prompts import Source, prompt_for
from pathmlm.decoding.methods.base import Job
from pathmlm.decoding.methods.parallel import Parallel
from pathmlm.decoding.results import Generation
from pathmlm.decoding.settings import Decoding
from pathmlm.errors import InputError, RowCount, refuse
from pathmlm.inference.batching import job_batches
from pathmlm.inference.devices import CURE
from pathmlm.model.autoregressive import require_masked
from pathmlm.model.masked_text import MaskedText
from pathmlm.model.memory import naming_the_cure
from pathmlm.model.network import Network


def fill(network: Network, texts: Sequence[str], sources: Sequence[Source], settings: Decoding) -> list[Generation]:
    """Each mask token becomes one token, and the whole text comes back. There is one source, or one for each text."""
    layout = require_masked(network, "infilling").layout
    mask = layout.tokenizer.mask_token
    if settings.length is not None or settings.lengths > 1 or settings.truncate or settings.method:
        raise InputError("in infilling the text decides the length. Leave out length, lengths, truncate and method.")
    refuse(settings.idle_under("parallel"))
    if unmasked := RowCount(mask not in text for text in texts):
        raise InputError(f"{unmasked} have no {mask}. Write one for each token to fill.")
    if len(sources) not in (1, len(texts)):
        raise InputError(f"there are {len(sources)} sources for {len(texts)} texts. Give one, or one for each text.")
    prompts = [prompt_for(layout, source).text for source in sources]
    asked = cycle(zip(layout.sources(prompts), prompts, strict=True))
    masked = [MaskedText(layout, text) for text in texts]
    jobs = [Job(source, text.target, prompt=prompt) for (source, prompt), text in zip(asked, masked, strict=False)]
    if long := RowCount(len(job.source) + len(job.target or ()) > layout.max_length for job in jobs):
        raise InputError(f"{long} are over the model's {layout.max_length} tokens. Shorten them.")
    method = Parallel(network, settings)
    batches = list(job_batches(method, jobs, network.device))  # refuses a row that is too large before any runs
    with naming_the_cure(CURE):
        outcomes = [outcome for batch in batches for outcome in method.search(batch)]
    return [
        outcome.generation(text.filled(outcome.best.tokens), layout, traced=True)
        for text, outcome in zip(masked, outcomes, strict=True)
    ]
