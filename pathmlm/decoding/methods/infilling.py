"""Filling the masks that a user has written into a text."""

from itertools import groupby

from pathmlm.decoding.methods.parallel import Outcome
from pathmlm.model.batch import Ids
from pathmlm.model.layout import Layout


def masked_target(layout: Layout, pieces: list[str]) -> Ids:
    """From the text between the masks. A mask takes the space before it, since a word's token holds its own."""
    first = layout.targets([pieces[0]])[0][:-1] if pieces[0].strip() else ()
    rest = layout.encode([piece.rstrip(" ") for piece in pieces[1:]])
    return (*first, *(token for ids in rest for token in (layout.mask_id, *ids)), layout.sep_id)


def filled_text(layout: Layout, pieces: list[str], outcome: Outcome) -> str:
    """Put the new tokens between the user's own characters, which decoding would lower-case or re-space."""
    text, tokens = pieces[0], outcome.best.tokens
    # Adjacent masks are decoded together: one character may take several tokens.
    for _, group in groupby(enumerate(outcome.best.free.tolist()), key=lambda pair: pair[1] - pair[0]):
        numbers, positions = zip(*group, strict=True)
        before = layout.detokenize(tokens[: positions[0]])
        new = layout.detokenize(tokens[: positions[-1] + 1])[len(before) :]
        text = text.rstrip(" ") + new if text.strip() and not text.endswith("\n") else text + new.lstrip(" ")
        text += pieces[numbers[-1] + 1]
    return text
