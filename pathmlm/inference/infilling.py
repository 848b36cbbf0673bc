"""From texts with masks to filled texts."""

from collections.abc import Sequence

from pathmlm.decoding.methods.base import Job
from pathmlm.decoding.methods.infilling import filled_text, masked_target
from pathmlm.decoding.methods.parallel import Parallel
from pathmlm.decoding.results import Generation
from pathmlm.decoding.settings import Decoding
from pathmlm.errors import InputError, RowCount, refuse
from pathmlm.inference.batching import job_batches
from pathmlm.inference.devices import CURE
from pathmlm.model.memory import naming_the_cure
from pathmlm.model.network import Network


def fill(network: Network, texts: Sequence[str], source: str, settings: Decoding) -> list[Generation]:
    """Each mask token becomes one token, and the whole text comes back."""
    layout = network.layout
    mask = layout.tokenizer.mask_token
    if settings.length is not None or settings.lengths > 1 or settings.truncate or settings.method:
        raise InputError("in infilling the text decides the length. Leave out length, lengths, truncate and method.")
    refuse(settings.idle_under("parallel"))
    if unmasked := RowCount(mask not in text for text in texts):
        raise InputError(f"{unmasked} have no {mask}. Write one for each token to fill.")
    jobs = [Job(layout.sources([source])[0], masked_target(layout, text.split(mask))) for text in texts]
    if long := RowCount(len(job.source) + len(job.target or ()) > layout.max_length for job in jobs):
        raise InputError(f"{long} are over the model's {layout.max_length} tokens. Shorten them.")
    method = Parallel(network, settings)
    batches = list(job_batches(method, jobs, network.device))  # refuses a row that is too large before any runs
    with naming_the_cure(CURE):
        outcomes = [outcome for batch in batches for outcome in method.search(batch)]
    return [
        outcome.generation(filled_text(layout, text.split(mask), outcome), layout, traced=True)
        for text, outcome in zip(texts, outcomes, strict=True)
    ]
