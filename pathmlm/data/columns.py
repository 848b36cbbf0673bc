"""Which of a record's columns hold what, and checked access to them."""

import json
import logging
import re
from dataclasses import astuple, dataclass
from functools import cache
from typing import Any

from pathmlm.data.readers.formats import plain
from pathmlm.data.readers.shards import Record
from pathmlm.errors import InputError

log = logging.getLogger(__name__)

USUAL = {
    "source": ("prompt", "input", "instruction"),
    "target": ("completion", "output", "response"),
    "choices": ("options", "endings"),
    "answer": ("answers", "label", "answerkey"),
    "context": ("passage",),
}
"""Other names that are taken for a column, where just one of them is there."""

FIELD = re.compile(r"\{([^{}]+)\}")


@dataclass(frozen=True)
class Columns:
    """The names of the columns in your data. A text may also be a template such as "{instruction} {input}"."""

    source: str = "source"
    """The column with the input text. Empty: read plain text, even if a column has that name."""
    target: str = "target"
    """The column with the output text."""
    references: str = "references"
    """The column with a list of output texts."""
    text: str = "text"
    """The column with plain text, in data that has no source column."""
    messages: str = "messages"
    """The column with a conversation: a list of objects with `role` and `content`."""


def known_names(columns: Any) -> set[str]:
    """Every name that a dataclass of columns may look for."""
    named = [name for value in astuple(columns) for name in FIELD.findall(value) or [value] if name]
    return {plain(name) for given in named for name in (given, *USUAL.get(given, ()))}


@dataclass
class Cells:
    """One record, read by role: the name of a field of `columns`. `setting` is where the user maps those."""

    record: Record
    columns: Any
    setting: str

    @property
    def place(self) -> str:
        return f"{self.record.shard}, row {self.record.number}"

    def has(self, role: str) -> bool:
        name = getattr(self.columns, role)
        return bool(name) and bool(FIELD.search(name) or self._matches(name, role))

    def value(self, role: str) -> Any:
        name = getattr(self.columns, role)
        if FIELD.search(name):
            return FIELD.sub(lambda field: self.checked(self._cell(field[1], role), role), name.replace("\\n", "\n"))
        return self._cell(name, role)

    def text(self, role: str) -> str:
        return self.checked(self.value(role), role)

    def texts(self, role: str) -> tuple[str, ...]:
        """A list. In a table, where a cell is text, it may be written as JSON."""
        value = self.value(role)
        if isinstance(value, str) and re.match(r"""\s*\[\s*["'].*["']\s*\]\s*$""", value, re.DOTALL):
            try:
                value = json.loads(value)
            except ValueError:
                raise InputError(f'{self.place}: write the list in \'{role}\' as JSON: ["a", "b"].') from None
        return tuple(self.checked(item, role) for item in (value if isinstance(value, list) else [value]))

    def checked(self, value: Any, role: str) -> str:
        """A null is an empty text."""
        if value is None or type(value) is int:
            return "" if value is None else str(value)
        if not isinstance(value, str):
            shown = json.dumps(value, default=str)[:40]
            raise InputError(f"{self.place}: '{getattr(self.columns, role)}' holds {shown}. Make it a string.")
        if not value.isascii() and re.search("[\ud800-\udfff]", value):
            raise InputError(f"{self.place} has half of a surrogate pair, which is no character. Remove it.")
        return value

    def _cell(self, name: str, role: str) -> Any:
        found = self._matches(name, role)
        if len(found) == 1:
            return self.record.cells[found[0]]
        problem = f"has no column '{name}'; it has: {', '.join(self.record.cells) or 'none'}."
        if found:
            problem = f"has several columns that could be the {role}: {', '.join(found)}."
        raise InputError(f"{self.place} {problem} Name the right one with --{self.setting}.{role}.")

    def _matches(self, name: str, role: str) -> list[str]:
        return [name] if name in self.record.cells else _search(tuple(self.record.cells), name, role)


@cache
def _search(header: tuple[str, ...], name: str, role: str) -> list[str]:
    if found := [column for column in header if plain(column) == plain(name)]:
        return found
    found = [column for column in header if name == role and plain(column) in USUAL.get(role, ())]
    if len(found) == 1:
        log.info("Reading the column '%s' as the %s.", found[0], role)
    return found
