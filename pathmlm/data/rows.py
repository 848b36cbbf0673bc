"""Records as rows of text: a source with its targets, or a plain text."""

import json
import logging
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from pathmlm.data.records import read_records
from pathmlm.errors import InputError, some_rows
from pathmlm.randomness import seed_at

log = logging.getLogger(__name__)


@dataclass
class Columns:
    """The names of the columns in your data."""

    source: str = "source"
    """The column with the input text."""
    target: str = "target"
    """The column with the output text."""
    references: str = "references"
    """The column with a list of output texts."""
    text: str = "text"
    """The column with plain text, in data that has no source column."""


@dataclass(frozen=True)
class Row:
    """A source with one or more targets. Plain text is a target whose source is None."""

    number: int
    source: str | None
    targets: tuple[str, ...]


def read_rows(name: str, columns: Columns, setting: str, split: str = "train") -> list[Row]:
    """Rows with targets, empty ones included. `setting` is where the user maps columns, for messages."""
    rows: list[Row] = []
    for number, record in read_records(name, split):
        cell = _Cells(record, f"{name}, row {number}", columns, setting)
        if rows[0].source is None if rows else _is_plain_text(record, columns):
            rows.append(Row(number, None, (cell.text("text"),)))
        elif record.get(columns.references) is not None:
            rows.append(Row(number, cell.text("source"), cell.texts("references")))
        else:
            rows.append(Row(number, cell.text("source"), cell.texts("target")))
    if not rows:
        raise InputError(f"{name} has no rows.")
    return rows


def read_sources(name: str, columns: Columns, setting: str, split: str) -> list[str]:
    """The source of every row or, where there is no such column, its plain text."""
    sources, role = [], ""
    for number, record in read_records(name, split):
        role = role or ("text" if _is_plain_text(record, columns) else "source")
        sources.append(_Cells(record, f"{name}, row {number}", columns, setting).text(role))
    if not sources:
        raise InputError(f"{name} has no rows.")
    return sources


def read_references(name: str, columns: Columns) -> list[Row]:
    """One row per source, with all its references."""
    rows = without_empty(read_rows(name, columns, "columns", "test"), name)
    if rows[0].source is None:
        raise InputError(f"{name} has no column '{columns.source}'. Name the right one with --columns.source.")
    grouped = by_source(rows)
    if len(grouped) < len(rows):
        log.info(
            "%s: %d rows share %d sources; each is scored once, on all its references.", name, len(rows), len(grouped)
        )
    return grouped


def without_empty(rows: Sequence[Row], name: str) -> list[Row]:
    """Leave out empty sources and targets, and say so."""
    kept, affected = [], []
    for row in rows:
        targets = tuple(target for target in row.targets if target.strip())
        usable = targets and (row.source is None or row.source.strip())
        if usable:
            kept.append(Row(row.number, row.source, targets))
        if not usable or targets != row.targets:
            affected.append(row.number)
    if not kept:
        raise InputError(f"{name}: every row has an empty source or target.")
    if affected:
        log.warning("%s: leaving out empty texts in %s.", name, some_rows(affected, len(rows)))
    return kept


def by_source(rows: Iterable[Row]) -> list[Row]:
    """One row per source with all its targets, in order of first appearance."""
    groups: dict[str | None, list[Row]] = {}
    for row in rows:
        groups.setdefault(row.source, []).append(row)
    return [Row(g[0].number, source, tuple(t for row in g for t in row.targets)) for source, g in groups.items()]


def hold_out(rows: Sequence[Row], count: int) -> tuple[list[Row], list[Row]]:
    """Split off `count` sources (or plain texts) with all their rows.

    They are chosen by a hash of their text, so every seed, stage and file order holds out the same ones.
    """
    keys = [row.targets[0] if row.source is None else row.source for row in rows]
    distinct = sorted(set(keys), key=lambda key: seed_at("holdout", key))
    if count >= len(distinct):
        raise InputError(f"data.holdout is {count}, but the data has only {len(distinct)} different sources. Lower it.")
    held = set(distinct[:count])
    pairs = list(zip(keys, rows, strict=True))
    return [row for key, row in pairs if key not in held], [row for key, row in pairs if key in held]


def as_json_lines(rows: Sequence[Row]) -> str:
    """Rows in a form that `read_rows` reads back, with each source's references together."""
    records: list[dict[str, Any]]
    if rows[0].source is None:
        records = [{"text": row.targets[0]} for row in rows]
    else:
        records = [{"source": row.source, "references": row.targets} for row in by_source(rows)]
    return "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records)


def _is_plain_text(record: dict[str, Any], columns: Columns) -> bool:
    """Any sign of pairs rules it out, so that a misnamed source column is an error and not another task."""
    mapped = Columns(text=columns.text) != columns
    return columns.text in record and not mapped and not record.keys() & {"source", "target", "references"}


@dataclass
class _Cells:
    """Checked access to one record."""

    record: dict[str, Any]
    place: str
    columns: Columns
    setting: str

    def text(self, role: str) -> str:
        return self._checked(self._cell(role), role)

    def texts(self, role: str) -> tuple[str, ...]:
        cell = self._cell(role)
        return tuple(self._checked(value, role) for value in (cell if isinstance(cell, list) else [cell]))

    def _cell(self, role: str) -> Any:
        column = getattr(self.columns, role)
        if column not in self.record:
            raise InputError(
                f"{self.place} has no column '{column}'; it has: {', '.join(self.record) or 'none'}. "
                f"Name the right one with --{self.setting}.{role}."
            )
        return self.record[column]

    def _checked(self, value: Any, role: str) -> str:
        if not isinstance(value, str):
            column = getattr(self.columns, role)
            raise InputError(f"{self.place}: '{column}' holds {json.dumps(value, default=str)[:40]}. Make it a string.")
        return value
