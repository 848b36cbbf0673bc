"""Rows as token ids that fit the model."""

import logging
from collections.abc import Sequence
from typing import NamedTuple

from pathmlm.data.rows import Row
from pathmlm.errors import InputError, some_rows
from pathmlm.model.batch import Ids
from pathmlm.model.layout import Layout

log = logging.getLogger(__name__)


class Example(NamedTuple):
    """One source with one target, special tokens included."""

    source: Ids
    target: Ids


def tokenise(rows: Sequence[Row], layout: Layout, name: str, max_length: int, truncate: bool) -> list[Example]:
    """One example per target. Rows over `max_length` are refused or, with `truncate`, cut and counted."""
    sources = layout.sources([row.source or "" for row in rows])
    encoded = layout.targets([target for row in rows for target in row.targets])
    targets, room = iter(encoded), sorted(map(len, encoded))[int(0.99 * len(encoded))] if rows else 0
    examples, too_long, longest = [], [], 0
    for row, source in zip(rows, sources, strict=True):
        own = [Example(source, next(targets)) for _ in row.targets]
        length = len(source) + max(len(example.target) for example in own)
        if length > max_length:
            too_long.append(row.number)
            longest = max(longest, length)
            own = [_cut(example, layout, max_length, room) for example in own]
        examples += own
    if too_long:
        found = f"{name}: {some_rows(too_long, len(rows))} are over {max_length} tokens; the longest has {longest}."
        if not truncate:
            raise InputError(f"{found} Set --data.truncate true to cut them.")
        log.warning("%s Cutting their ends.", found)
    return examples


def _cut(example: Example, layout: Layout, max_length: int, room: int) -> Example:
    """The source gives way first, down to half the length. A cut target has no closing token: it does not end there.

    Sources leave the same `room` for any usual target, as in decoding. Else their length would tell the target's.
    """
    source_length = max(max_length - max(room, len(example.target)), max_length // 2)
    source = layout.shorten(example.source, source_length, keep="start")
    return Example(source, example.target[: max_length - len(source)])
