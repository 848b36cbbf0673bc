"""Which of a record's columns hold what, and checked access to them."""

import json
import logging
import re
import shlex
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import astuple, dataclass, replace
from functools import lru_cache
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from pathmlm.data.readers.shards import Record
from pathmlm.data.readers.tables import plain
from pathmlm.errors import InputError

if TYPE_CHECKING:
    from _typeshed import DataclassInstance

log = logging.getLogger(__name__)

Roles = TypeVar("Roles", bound="DataclassInstance")
"""A dataclass whose fields are roles, and whose values name the columns that play them."""

USUAL = {
    "source": ("prompt", "input", "instruction"),
    "target": ("completion", "output", "response"),
    "messages": ("conversations", "conversation"),
    "choices": ("options", "endings"),
    "answer": ("answers", "label", "answerkey"),
    "context": ("passage",),
}
"""Other names that are taken for a column, where just one of them is there."""
OFTEN_METADATA = ("source", "target")
"""Names that also say where a row came from, or whom it is for. Beside one of their usual names, they do not win."""

FIELD = re.compile(r"\{([^{}]+)\}")
JSON_TEXTS = re.compile(r"""\s*\[\s*(["'].*["']\s*)?\]\s*$""", re.DOTALL)


@dataclass(frozen=True)
class Columns:
    """The names of the columns in your data. A text may also be a template such as "{instruction} {input}"."""

    source: str = "source"
    """The column with the input text. Empty: read plain text, even if a column has that name."""
    target: str = "target"
    """The column with the output text."""
    references: str = "references"
    """The column with a list of output texts to judge against. Where there is no target, they are trained on."""
    text: str = "text"
    """The column with plain text, in data that has no source column."""
    messages: str = "messages"
    """The column with a conversation: a list of objects with `role` and `content`."""


@dataclass(frozen=True)
class QuestionColumns:
    """The names of the columns in a file of questions."""

    question: str = "question"
    """The column with the question."""
    story: str = "story"
    """In place of a question, the column with a text that each choice continues."""
    context: str = "context"
    """The column with a passage to put before the question, if there is one."""
    choices: str | list[str] = "choices"
    """The column with the list of options, or their columns, as in A,B,C. Empty: the answer is generated."""
    answer: str = "answer"
    """The column with the right choice, or with the accepted short answers."""

    def __post_init__(self) -> None:
        if isinstance(self.choices, list):
            object.__setattr__(self, "choices", json.dumps(self.choices, ensure_ascii=False))


@dataclass(frozen=True)
class ConstraintColumns:
    """For constraints that differ by row: each a column of the input, or a template such as "{name}"."""

    starts_with: str = ""
    """What each row's text must begin with."""
    ends_with: str = ""
    """What it must end with."""
    include: str = ""
    """The phrase, or the list of phrases, that it must hold."""
    exclude: str = ""
    """The word, or the list of words, that it must not hold."""


def with_stored(columns: Columns, stored: Mapping[str, str], header: Iterable[str]) -> Columns:
    """With a model's `stored` columns and templates, where none were given and the header has all that they name."""
    present = set(map(plain, header))
    own = {
        role: name
        for role, name in stored.items()
        if getattr(columns, role) == role and present.issuperset(map(plain, FIELD.findall(name) or [name]))
    }
    return replace(columns, **own)


def known_names(columns: "DataclassInstance") -> set[str]:
    """Every name that a dataclass of columns may look for."""
    named = [name for value in astuple(columns) for name in FIELD.findall(value) or [value] if name]
    return {plain(name) for given in named for name in (given, *USUAL.get(given, ()))}


@dataclass
class Cells(Generic[Roles]):
    """One record, read by role: the name of a field of `columns`. `setting` is where the user maps those."""

    record: Record
    columns: Roles
    setting: str

    @property
    def place(self) -> str:
        return f"{self.record.shard}, row {self.record.number}"

    def has(self, role: str) -> bool:
        name = getattr(self.columns, role)
        return bool(name) and bool(FIELD.search(name) or self._matches(name, role))

    def named(self, role: str) -> list[str]:
        """The columns that have the role's own name, and not just a usual one."""
        return [column for column in self.columns_of(role) if plain(column) == plain(getattr(self.columns, role))]

    def columns_of(self, role: str) -> list[str]:
        """The columns that the role is read from."""
        name = getattr(self.columns, role)
        fields = FIELD.findall(name)
        return [column for field in fields or [name] for column in self._matches(field, "" if fields else role)]

    def ambiguous(self, role: str, found: list[str]) -> InputError:
        """With the flag for each reading. In braces, a column's name is told from the setting's default."""
        flags = [f"--{self.setting}.{role} {shlex.quote(f'{{{name}}}' if name == role else name)}" for name in found]
        problem = f"{self.place} has several columns that could be the {role}: {', '.join(found)}."
        return InputError(f"{problem} Choose with {' or '.join(flags)}.")

    def value(self, role: str) -> object:
        name = getattr(self.columns, role)
        if only := FIELD.fullmatch(name):
            return self._cell(only[1], role, usual=False)
        return self.filled(name, role) if FIELD.search(name) else self._cell(name, role)

    def filled(self, template: str, role: str) -> str:
        """The template with the row's cells in place of its fields."""
        written = template.replace("\\n", "\n")
        return FIELD.sub(lambda field: self.checked(self._cell(field[1], role, usual=False), role), written)

    def from_json(self, cell: str, role: str) -> Any:
        """JSON in a table's cell. There, a bare `\\frac` or `\\beta` would lose its first letter to an escape."""
        with suppress(ValueError):
            if not re.search(r"\\[bf]", cell.replace("\\\\", "")):
                return json.loads(cell)
        raise InputError(
            f'{self.place}: write the list in \'{role}\' as JSON, with each backslash doubled: ["a", "b"].'
        )

    def text(self, role: str) -> str:
        return self.checked(self.value(role), role)

    def texts(self, role: str) -> tuple[str, ...]:
        """A list. In a table's cell, and as a list of templates, it is written as JSON."""
        if FIELD.search(name := getattr(self.columns, role)) and JSON_TEXTS.match(name):
            return tuple(self.filled(template, role) for template in self.from_json(name, role))
        if isinstance(value := self.value(role), str) and JSON_TEXTS.match(value):
            value = self.from_json(value, role)
        return tuple(self.checked(item, role) for item in (value if isinstance(value, list) else [value]))

    def checked(self, value: object, role: str) -> str:
        """A null is an empty text."""
        if value is None or type(value) is int:
            return "" if value is None else str(value)
        if not isinstance(value, str):
            shown = json.dumps(value, default=str)[:40]
            raise InputError(f"{self.place}: '{getattr(self.columns, role)}' holds {shown}. Make it a string.")
        if not value.isascii() and re.search("[\ud800-\udfff]", value):
            raise InputError(f"{self.place} has half of a surrogate pair, which is no character. Remove it.")
        return str(value)

    def _cell(self, name: str, role: str, usual: bool = True) -> object:
        found = self._matches(name, role if usual else "")
        if len(found) == 1:
            return self.record.cells[found[0]]
        if found:
            raise self.ambiguous(role, found)
        raise InputError(
            f"{self.place} has no column '{name}'; it has: {', '.join(self.record.cells) or 'none'}. "
            f"Name the right one with --{self.setting}.{role}."
        )

    def _matches(self, name: str, role: str) -> list[str]:
        return _search(tuple(self.record.cells), name, role)


@lru_cache(1024)
def _search(header: tuple[str, ...], name: str, role: str) -> list[str]:
    named = [name] if name in header else [column for column in header if plain(column) == plain(name)]
    usual = [column for column in header if name == role and plain(column) in USUAL.get(role, ())]
    if named:
        return named + usual if role in OFTEN_METADATA else named
    if len(usual) == 1 and role != "messages":
        log.info("Reading the column '%s' as the %s.", usual[0], role)
    return usual
