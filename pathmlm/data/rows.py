"""Records as rows of text: a source with its targets, or a plain text."""

import heapq
import json
import logging
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain

from pathmlm.data.columns import Cells, Columns, known_names
from pathmlm.data.readers.shards import Record, Shard, shards_of
from pathmlm.errors import InputError, RowCount
from pathmlm.model.layout import Kind
from pathmlm.randomness import seed_at

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Row:
    """A source with one or more targets. Plain text is a target whose source is None."""

    number: int | str
    """Where it stands, for messages."""
    source: str | None
    targets: tuple[str, ...]

    @property
    def key(self) -> str:
        return self.targets[0] if self.source is None else self.source


class Corpus:
    """A data set that can be read any number of times. Its first record tells whether it is pairs or plain text."""

    def __init__(self, name: str, columns: Columns, setting: str, split: str, streaming: bool = False) -> None:
        """`setting` is where the user maps columns, for messages."""
        self.name, self.columns, self.setting, self.names = name, columns, setting, known_names(columns)
        self.shards: Sequence[Shard] = shards_of(name, split, streaming)
        if (first := next(self.records(), None)) is None:
            raise InputError(f"{name} has no rows.")
        self.kind = kind_of(Cells(first, columns, setting))

    def records(self) -> Iterator[Record]:
        return chain.from_iterable(shard.read(self.names) for shard in self.shards)

    def rows(self, records: Iterable[Record] | None = None) -> Iterator[Row]:
        """Rows with targets, empty ones included."""
        for record in self.records() if records is None else records:
            cells = Cells(record, self.columns, self.setting)
            number = f"{record.number} of {record.shard}" if len(self.shards) > 1 else record.number
            if self.kind == "text":
                yield Row(number, None, (cells.text("text"),))
            elif _is_conversation(cells):
                yield from (Row(number, source, (reply,)) for source, reply in _turns(cells) if reply is not None)
            else:
                listed = cells.has("references") and (cells.value("references") or not cells.has("target"))
                source = cells.text("source")
                yield Row(number, source, cells.texts("references") if listed else (cells.text("target"),))

    def sources(self) -> Iterator[tuple[int, str]]:
        """What to generate from: each record's number, and its source or, without one, its plain text."""
        return ((r.number, source_of(Cells(r, self.columns, self.setting), self.kind)) for r in self.records())


def kind_of(cells: Cells) -> Kind:
    """Any sign of pairs rules plain text out, so that a misnamed source column is an error and not another task."""
    columns = cells.columns
    mapped = Columns(text=columns.text) != columns
    pairs = mapped or any(map(cells.has, ("source", "target", "references", "messages")))
    return "text" if not columns.source or (not pairs and (cells.has("text") or columns.text != "text")) else "pair"


def source_of(cells: Cells, kind: Kind) -> str:
    if kind == "pair" and _is_conversation(cells):
        return _turns(cells)[-1][0]
    return cells.text("text" if kind == "text" else "source")


def _is_conversation(cells: Cells) -> bool:
    return cells.has("messages") and cells.columns.source == "source" and "source" not in cells.record.cells


def _turns(cells: Cells) -> list[tuple[str, str | None]]:
    """For each reply, the conversation before it as `Role: content` lines. A reply that is still to come is None."""
    messages = cells.value("messages")
    lines: list[str] = []
    turns: list[tuple[str, str | None]] = []
    if not isinstance(messages, list) or not messages:
        raise InputError(f"{cells.place}: messages must be a list of objects with role and content.")
    for message in messages:
        if not isinstance(message, dict) or message.get("role") not in ("system", "user", "assistant", "tool"):
            raise InputError(f"{cells.place}: each message needs content and a role: system, user, assistant or tool.")
        content = cells.checked(message.get("content"), "messages")
        if message["role"] == "assistant":
            turns.append(("\n".join(lines), content))
        lines.append(f"{message['role'].capitalize()}: {content}")
    return turns if messages[-1]["role"] == "assistant" else [*turns, ("\n".join(lines), None)]


def without_empty(rows: Iterable[Row], empty: RowCount) -> Iterator[Row]:
    """Leave out empty sources and targets, and count the rows that had any."""
    for row in rows:
        targets = tuple(target for target in row.targets if target.strip())
        usable = targets and (row.source is None or row.source.strip())
        empty.see(row.number, not usable or targets != row.targets)
        if usable:
            yield replace(row, targets=targets)


def read_references(name: str, columns: Columns) -> list[Row]:
    """One row per source, with all its references."""
    corpus, empty = Corpus(name, columns, "columns", "test"), RowCount()
    if corpus.kind == "text":
        raise InputError(f"{name} has no column '{columns.source}'. Name the right one with --columns.source.")
    if not (grouped := by_source(without_empty(corpus.rows(), empty))):
        raise InputError(f"{name}: every row has an empty source or target.")
    if empty:
        log.warning("%s: leaving out empty texts in %s.", name, empty)
    if len(grouped) < empty.total - empty.count:
        log.info("%s: its rows share %d sources; each is scored once, on all its references.", name, len(grouped))
    return grouped


def by_source(rows: Iterable[Row]) -> list[Row]:
    """One row per source with all its targets, in order of first appearance."""
    groups: dict[str | None, list[Row]] = {}
    for row in rows:
        groups.setdefault(row.source, []).append(row)
    return [Row(g[0].number, source, tuple(t for row in g for t in row.targets)) for source, g in groups.items()]


def held_out_keys(rows: Iterable[Row], count: int) -> set[str]:
    """`count` sources (or plain texts), chosen by a hash, so that every seed, stage and file order gives the same."""
    heap: list[tuple[int, str]] = []
    held: set[str] = set()
    for row in rows:
        if row.key not in held:
            held.add(row.key)
            heapq.heappush(heap, (-seed_at("holdout", row.key), row.key))
            if len(heap) > count + 1:
                held.remove(heapq.heappop(heap)[1])
    if len(held) <= count:
        raise InputError(f"data.holdout is {count}, but the data has only {len(held)} different sources. Lower it.")
    return held - {heap[0][1]}


def as_json_lines(rows: Sequence[Row]) -> str:
    """Rows in a form that `Corpus` reads back, with each source's references together."""
    records: list[dict[str, object]]
    if rows[0].source is None:
        records = [{"text": row.targets[0]} for row in rows]
    else:
        records = [{"source": row.source, "references": row.targets} for row in by_source(rows)]
    return "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records)
