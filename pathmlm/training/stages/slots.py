"""What a new run's slots hold, as its data decides: spans of the source, and the tokens of a shortlist."""

from dataclasses import replace
from itertools import chain, islice

from pathmlm.data.cache.store import Store
from pathmlm.data.schema.prompts import prompt_for
from pathmlm.data.schema.rows import without_empty
from pathmlm.errors import InputError, RowCount
from pathmlm.model.network import Network
from pathmlm.text.codec import TokenCodec
from pathmlm.text.layout import Layout
from pathmlm.text.spans import FIRST_SPAN
from pathmlm.text.tokenizer import Ids
from pathmlm.training.stages.splits import Corpora

SAMPLE_ROWS = 1000
LEAST_SAVING = 0.1
"""Spans are used where they make the targets shorter by this share."""
MOST_UNSEEN, FEWEST_SOURCES = 0.2, 200
"""A shortlist is used where a new target is expected to hold at most so many tokens that it lacks, and so many
sources show that."""


def choose_codec(network: Network, corpora: Corpora, wanted: bool | None, is_settled: bool) -> list[str]:
    """Set the layout's codec, and return what to tell the user. A model whose codec `is_settled` keeps it."""
    layout = network.layout
    is_possible = layout.kind == "pair" and network.packed and layout.version > 1
    if wanted and not is_possible:
        raise InputError(
            "objective.spans needs rows with a source, and an architecture that takes prefix attention, in a model "
            "folder of version 2 or later. Leave it out."
        )
    if not is_possible:
        network.layout = replace(layout, codec_name="tokens") if layout.copies else layout
        return []
    if is_settled and wanted is None:
        return []
    tokens, slots = _mean_lengths(replace(layout, codec_name="spans"), corpora)
    copies = slots <= (1 - LEAST_SAVING) * tokens if wanted is None else wanted
    network.layout = replace(layout, codec_name="spans" if copies else "tokens")
    found = f"In the first rows, a target of {tokens:.1f} tokens takes {slots:.1f} slots on average by copying spans"
    return [f"{found}: {1 - slots / max(1, tokens):.0%} fewer. objective.spans is {'on' if copies else 'off'}."]


def shortlist_of(network: Network, targets: Store, wanted: bool | None) -> list[int]:
    """The tokens of the targets and of the network's earlier list, or none where decoding should have all.

    How many tokens a new target adds is estimated by those that only one source's targets hold (Good 1953).
    """
    layout, sources = network.layout, targets.source_count()
    if wanted is False or layout.kind != "pair" or not network.packed:
        return []
    first_source: dict[int, Ids | None] = {layout.sep_id: None}
    for source, target in targets.examples():
        for token in (slot for slot in target if slot < FIRST_SPAN):
            if first_source.setdefault(token, source) != source:
                first_source[token] = None
    unseen = sum(source is not None for source in first_source.values()) / sources
    pays = sources >= FEWEST_SOURCES and unseen <= MOST_UNSEEN and len(first_source) <= len(layout.ordinary_ids) // 4
    return sorted({*first_source, *layout.shortlist}) if wanted or pays else []


def _mean_lengths(layout: Layout, corpora: Corpora) -> tuple[float, float]:
    """The first rows' targets in tokens and in slots, without the closing one."""
    rows = (
        islice(without_empty(one.rows(), RowCount()), SAMPLE_ROWS // len(corpora.train) + 1) for one in corpora.train
    )
    pairs = [(prompt_for(layout, row.asked).text, row.targets[0]) for row in chain.from_iterable(rows)]
    sources, texts = layout.sources([prompt for prompt, _ in pairs]), [text for _, text in pairs]
    tokens, slots = (codec.encode(texts, sources) for codec in (TokenCodec(layout), layout.codec))
    return (sum(map(len, tokens)) / max(1, len(pairs)) - 1, sum(map(len, slots)) / max(1, len(pairs)) - 1)
