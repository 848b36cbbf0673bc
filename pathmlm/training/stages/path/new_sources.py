"""More sources for a teacher, made from the training rows by swapping the names and values that their targets copy."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import replace
from functools import cache, partial

import regex

from pathmlm.data.cache.store import Example, Store
from pathmlm.decoding.constraints import whole_words
from pathmlm.randomness import rng_at
from pathmlm.text.layout import Layout
from pathmlm.text.spans import FIRST_SPAN, SpanCodec

MOST_ROWS = 50_000
"""How many of the training sources they are made from."""
ATTEMPTS = 5
"""For each new source. One that exists already is made again."""
BEFORE_FIELD, AFTER_FIELD = regex.compile(r"(?r)(^|\w+\s*[^\w\s]+)\s*"), regex.compile(r"\s*($|[^\w\s])")


def with_new_sources(data: Store, layout: Layout, count: int, limit: int | None, held_out: Collection[str]) -> Store:
    """A store of `limit` of the data's sources and up to `count` new ones, which are the same in every run.

    A copied span is swapped, wherever the source and its reference have it, for one that stands after the same word
    and punctuation in another source. So a name takes the place of a name. No `held_out` source is made.
    """
    store = Store.create()
    rows: list[tuple[str, str, dict[str, str]]] = []
    fillers: dict[str, list[str]] = defaultdict(list)
    codec = SpanCodec(replace(layout, codec_name="spans"))
    for source in data.sources(limit):
        prompt, references = data.prompt(source), data.references(source)
        store.add(Example(source, data.target(source)), prompt, references)
        if isinstance(prompt, str) and len(rows) < MOST_ROWS:
            slots = codec.encode(references[:1], [source])[0]
            spans = dict.fromkeys(codec.decode([slot], source) for slot in slots if slot >= FIRST_SPAN)
            values = {span: context for span in spans if (context := _context(prompt, span)) is not None}
            rows += [(prompt, references[0], values)] * bool(values)
            for span, context in values.items():
                fillers[context].append(span)
    seen, wanted = {prompt for prompt, _, _ in rows}.union(held_out), len(store) + count
    pattern_of = cache(whole_words)
    for attempt in range(ATTEMPTS * count * bool(rows)):
        (prompt, reference, values), rng = rows[attempt % len(rows)], rng_at("new source", attempt)
        swaps = {span: fillers[context][rng.integers(len(fillers[context]))] for span, context in values.items()}
        pattern = pattern_of(tuple(sorted(swaps, key=len, reverse=True)), 0)
        prompt, reference = (pattern.sub(partial(_swapped, swaps), text) for text in (prompt, reference))
        (source,) = layout.sources([prompt])
        (target,) = layout.codec.encode([reference], [source])
        if prompt not in seen and len(source) + len(target) <= layout.max_length:
            seen.add(prompt)
            store.add(Example(source, target), prompt, [reference])
        if len(store) == wanted:
            break
    store.facts = data.facts
    return store.finish()


def _context(source: str, span: str) -> str | None:
    """The word and punctuation before a span that is a whole field of the source, as in `name[` or `country |`."""
    at = -1
    while (at := source.find(span, at + 1)) >= 0:
        if AFTER_FIELD.match(source, at + len(span)) and (found := BEFORE_FIELD.match(source, 0, at)):
            return found[1]
    return None


def _swapped(swaps: dict[str, str], found: regex.Match) -> str:
    return swaps[found[0]]
