"""Filling the masks that a user has written into a text."""

from collections.abc import Sequence
from itertools import groupby

from pathmlm.decoding.generation import Generation, Job, decode
from pathmlm.decoding.search import Search
from pathmlm.decoding.settings import Decoding
from pathmlm.errors import InputError, some_rows
from pathmlm.model.batch import Ids
from pathmlm.model.layout import Layout
from pathmlm.model.network import Network


def fill(network: Network, texts: Sequence[str], source: str, settings: Decoding) -> list[Generation]:
    """Each mask token becomes one token, and the whole text comes back."""
    layout = network.layout
    mask = layout.tokenizer.mask_token
    if settings.length is not None or settings.lengths > 1 or settings.truncate:
        raise InputError("in infilling the text decides the length. Leave out length, lengths and truncate.")
    if unmasked := [number for number, text in enumerate(texts, 1) if mask not in text]:
        raise InputError(f"{some_rows(unmasked, len(texts))} have no {mask}. Write one for each token to fill.")
    jobs = [Job(layout.sources([source])[0], _target(layout, text.split(mask))) for text in texts]
    if long := [i for i, job in enumerate(jobs, 1) if len(job.source) + len(job.target or ()) > layout.max_length]:
        raise InputError(
            f"{some_rows(long, len(texts))} are over the model's {layout.max_length} tokens. Shorten them."
        )
    outcomes = decode(Search(network, settings), jobs)
    return [
        outcome.generation(_splice(layout, text.split(mask), outcome.best.tokens, outcome.best.free))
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
        before = layout.spell(tokens[: positions[0]])
        new = layout.spell(tokens[: positions[-1] + 1])[len(before) :]
        text = text.rstrip(" ") + new if text.strip() and not text.endswith("\n") else text + new.lstrip(" ")
        text += pieces[numbers[-1] + 1]
    return text
