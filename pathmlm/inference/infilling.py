"""Filling the masks that a user has written into a text."""

from collections.abc import Sequence
from itertools import groupby

from pathmlm.decoding.methods.parallel import Job, search_jobs
from pathmlm.decoding.results import Generation
from pathmlm.decoding.search import Search
from pathmlm.decoding.settings import Decoding
from pathmlm.errors import InputError, RowCount, refuse
from pathmlm.inference.generator import seeded
from pathmlm.model.batch import Ids
from pathmlm.model.layout import Layout
from pathmlm.model.network import Network
from pathmlm.sequences import batched


def fill(network: Network, texts: Sequence[str], source: str, settings: Decoding) -> list[Generation]:
    """Each mask token becomes one token, and the whole text comes back."""
    layout = network.layout
    mask = layout.tokenizer.mask_token
    if settings.length is not None or settings.lengths > 1 or settings.truncate or settings.method:
        raise InputError("in infilling the text decides the length. Leave out length, lengths, truncate and method.")
    refuse(settings.idle_under("parallel"))
    if unmasked := RowCount(mask not in text for text in texts):
        raise InputError(f"{unmasked} have no {mask}. Write one for each token to fill.")
    jobs = [Job(layout.sources([source])[0], _target(layout, text.split(mask)), traced=True) for text in texts]
    if long := RowCount(len(job.source) + len(job.target or ()) > layout.max_length for job in jobs):
        raise InputError(f"{long} are over the model's {layout.max_length} tokens. Shorten them.")
    search, batches = Search(network, settings), batched(seeded(jobs, settings), settings.batch_size)
    outcomes = (outcome for batch in batches for outcome in search_jobs(search, batch))
    return [
        outcome.generation(_splice(layout, text.split(mask), outcome.best.tokens, outcome.best.free), layout, True)
        for text, outcome in zip(texts, outcomes, strict=True)
    ]


def _target(layout: Layout, pieces: list[str]) -> Ids:
    """A mask takes the space before it, since a word's token holds its own."""
    first = layout.targets([pieces[0]])[0][:-1] if pieces[0].strip() else ()
    rest = layout.encode([piece.rstrip(" ") for piece in pieces[1:]])
    return (*first, *(token for ids in rest for token in (layout.mask_id, *ids)), layout.sep_id)


def _splice(layout: Layout, pieces: list[str], tokens: Ids, filled: list[int]) -> str:
    """Put the new tokens between the user's own characters, which decoding would lower-case or re-space."""
    text = pieces[0]
    # Adjacent masks are decoded together: one character may take several tokens.
    for _, group in groupby(enumerate(filled), key=lambda pair: pair[1] - pair[0]):
        numbers, positions = zip(*group, strict=True)
        before = layout.detokenize(tokens[: positions[0]])
        new = layout.detokenize(tokens[: positions[-1] + 1])[len(before) :]
        text = text.rstrip(" ") + new if text.strip() and not text.endswith("\n") else text + new.lstrip(" ")
        text += pieces[numbers[-1] + 1]
    return text
