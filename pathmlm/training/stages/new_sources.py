"""More sources, made from the training rows by swapping the names and values that their targets copy."""

import sqlite3
from collections import defaultdict
from dataclasses import replace
from functools import cache, partial

import regex

from pathmlm.data.cache.store import TEMPORARY, Example, Store
from pathmlm.data.schema.prompts import text_of
from pathmlm.decoding.constraints import whole_words
from pathmlm.files import writing
from pathmlm.randomness import rng_at
from pathmlm.text.layout import Layout
from pathmlm.text.spans import FIRST_SPAN, SpanCodec
from pathmlm.training.stages.splits import Splits

MOST_ROWS = 50_000
"""How many of the training sources they are made from."""
ATTEMPTS = 5
"""For each new source. One that exists already is made again."""
BEFORE_FIELD, AFTER_FIELD = regex.compile(r"(?r)(^|\w+\s*[^\w\s]+)\s*"), regex.compile(r"\s*($|[^\w\s])")


def with_new_sources(splits: Splits, layout: Layout, count: int, limit: int | None, purpose: str) -> Splits:
    """The splits with `limit` of their training sources and up to `count` new ones, which are the same in every run.

    A copied span is swapped, wherever the source and its references have it, for one that stands after the same word
    and punctuation in another source. So a name takes the place of a name. No held-out source is made.
    """
    data, validation, store = splits.train, splits.validation, Store.create()
    rows: list[tuple[str, list[str], dict[str, str]]] = []
    fillers: dict[str, list[str]] = defaultdict(list)
    codec, pattern_of = SpanCodec(replace(layout, codec_name="spans")), cache(whole_words)
    with writing(TEMPORARY, sqlite3.OperationalError):
        for source in data.sources(limit):
            prompt, references = data.prompt(source), data.references(source)
            store.add(Example(source, data.target(source)), prompt, references)
            if isinstance(prompt, str) and len(rows) < MOST_ROWS:
                slots = codec.encode(references[:1], [source])[0]
                spans = dict.fromkeys(codec.decode([slot], source) for slot in slots if slot >= FIRST_SPAN)
                values = {span: context for span in spans if (context := _context(prompt, span)) is not None}
                copying = [references[0], *(one for one in references[1:] if all(span in one for span in values))]
                rows += [(prompt, copying, values)] * bool(values)
                for span, context in values.items():
                    fillers[context].append(span)
        seen = {prompt for prompt, _, _ in rows} | {row.source or "" for row in splits.held_out}
        seen |= {text_of(validation.prompt(one)) for one in validation.sources(None)} if validation else set()
        wanted = len(store) + count
        for attempt in range(ATTEMPTS * count * bool(rows)):
            (prompt, references, values), rng = rows[attempt % len(rows)], rng_at(purpose, attempt)
            swaps = {span: fillers[context][rng.integers(len(fillers[context]))] for span, context in values.items()}
            pattern = pattern_of(tuple(sorted(swaps, key=len, reverse=True)), 0)
            prompt, *references = (pattern.sub(partial(_swapped, swaps), text) for text in (prompt, *references))
            (source,) = layout.sources([prompt])
            (target,) = layout.codec.encode(references[:1], [source])
            if prompt not in seen and len(source) + len(target) <= layout.max_length:
                seen.add(prompt)
                store.add(Example(source, target), prompt, references)
            if len(store) == wanted:
                break
    store.facts = data.facts
    longest = max(len(source) + len(target) for source, target in store.finish().examples())
    return replace(splits, train=store, longest=longest)


def _context(source: str, span: str) -> str | None:
    """The word and punctuation before a span that is a whole field of the source, as in `name[` or `country |`."""
    at = -1
    while (at := source.find(span, at + 1)) >= 0:
        if AFTER_FIELD.match(source, at + len(span)) and (found := BEFORE_FIELD.match(source, 0, at)):
            return found[1]
    return None


def _swapped(swaps: dict[str, str], found: regex.Match) -> str:
    return swaps[found[0]]
