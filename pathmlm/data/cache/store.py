"""Tokenised examples in an SQLite file, so that any of them can be looked up and memory does not grow with them."""

import json
import sqlite3
from array import array
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

from pathmlm.data.schema.conversations import Message
from pathmlm.data.schema.prompts import Source
from pathmlm.files import writing
from pathmlm.randomness import seed_at
from pathmlm.text.tokenizer import Ids

SCHEMA = """
PRAGMA journal_mode = OFF;
PRAGMA synchronous = OFF;
CREATE TABLE examples (
    id INTEGER PRIMARY KEY, item INTEGER, key INTEGER, source BLOB, target BLOB, prompt, refs TEXT, flagged
);
CREATE TABLE facts (json TEXT);
"""
TEMPORARY = "the examples to a temporary file"
_AS_JSON = json.JSONEncoder(ensure_ascii=False).encode


class Example(NamedTuple):
    """One source with one target, special tokens included."""

    source: Ids
    target: Ids


class Store:
    """A sequence of items, which batches count. An item is one example, or several pieces of text packed together."""

    def __init__(self, connection: sqlite3.Connection, path: Path | None = None) -> None:
        self.connection, self.path, self.items = connection, path, 0
        self.facts: dict[str, Any] = {}
        """Whatever its maker wants kept with it."""

    @classmethod
    def create(cls, path: Path | None = None) -> Self:
        """Without a path, the file is temporary."""
        store = cls(sqlite3.connect(path or ""), path)
        store.connection.executescript(SCHEMA)
        return store

    @classmethod
    def open(cls, path: Path) -> Self:
        store = cls(sqlite3.connect(f"{path.resolve().as_uri()}?immutable=1", uri=True))  # no locks: NFS is fine
        store.items, store.facts = json.loads(store.connection.execute("SELECT json FROM facts").fetchone()[0])
        return store

    def add(
        self,
        example: Example,
        prompt: Source = "",
        references: Sequence[str] = (),
        *,
        joins: bool = False,
        flagged: bool = False,
    ) -> None:
        """Append an example as a new item or, if it `joins`, to the last one. `prompt` is its source as written."""
        self.items += not joins
        written = prompt if isinstance(prompt, str) else _AS_JSON(prompt).encode()
        values = self.items - 1, *_encoded(example), written, _AS_JSON(references), flagged
        self.connection.execute("INSERT INTO examples VALUES (NULL, ?, ?, ?, ?, ?, ?, ?)", values)

    def change_flagged(self, change: Callable[[Example, Source], Example]) -> None:
        query = "SELECT id, prompt, source, target FROM examples WHERE flagged"
        for number, prompt, *blobs in self.connection.execute(query):
            values = *_encoded(change(Example(*map(_ids, blobs)), _source(prompt))), number
            self.connection.execute(
                "UPDATE examples SET key = ?, source = ?, target = ?, flagged = 0 WHERE id = ?", values
            )

    def repeat(self, copies: int) -> None:
        """Follow all items with themselves, until there are `copies` of each."""
        columns = "NULL, item + ?, key, source, target, prompt, refs, 0"
        query = f"INSERT INTO examples SELECT {columns} FROM examples WHERE item < ?"
        for copy in range(1, copies):
            self.connection.execute(query, [copy * self.items, self.items])
        self.items *= copies

    def finish(self) -> Self:
        with writing(self.path or TEMPORARY, sqlite3.OperationalError):
            self.connection.execute("INSERT INTO facts VALUES (?)", [json.dumps([self.items, self.facts])])
            self.connection.executescript("CREATE INDEX items ON examples (item); CREATE INDEX keys ON examples (key);")
        return self

    def __len__(self) -> int:
        return self.items

    def __getitem__(self, item: int) -> list[Example]:
        return list(self._examples("WHERE item = ?", item))

    def examples(self) -> Iterator[Example]:
        return self._examples("")

    def keys(self, start: int, stop: int) -> dict[int, int]:
        """For these items, a number that is equal where their sources are."""
        return dict(
            self.connection.execute("SELECT item, key FROM examples WHERE item >= ? AND item < ?", (start, stop))
        )

    def lengths(self, part: str) -> dict[int, int]:
        """How many examples have a `source` or `target` of each length."""
        return dict(self.connection.execute(f"SELECT length({part}) / 4, count(*) FROM examples GROUP BY 1"))

    def some_lengths(self, count: int = 10_000) -> list[tuple[int, int]]:
        """The source's and the target's length, for examples that are spread as in `sources`."""
        query = "SELECT length(source) / 4, length(target) / 4 FROM examples ORDER BY key, id LIMIT ?"
        return self.connection.execute(query, [count]).fetchall()

    def source_count(self) -> int:
        return self.connection.execute("SELECT count(DISTINCT key) FROM examples").fetchone()[0]

    def sources(self, limit: int | None) -> Iterator[Ids]:
        """The different sources, in an order that is random but the same in every run."""
        query = "SELECT source FROM examples GROUP BY key ORDER BY key LIMIT ?"
        return (_ids(source) for (source,) in self.connection.execute(query, [-1 if limit is None else limit]))

    def prompt(self, source: Ids) -> Source:
        """What a source was first made from, for a model with another tokenizer."""
        query = "SELECT prompt FROM examples WHERE key = ? ORDER BY id"
        return _source(self.connection.execute(query, [_key(source)]).fetchone()[0])

    def target(self, source: Ids) -> Ids:
        """A source's first target."""
        return next(self._examples("WHERE key = ?", _key(source))).target

    def references(self, source: Ids) -> list[str]:
        """What outputs for a source are judged against."""
        query = "SELECT refs FROM examples WHERE key = ? ORDER BY id"
        return [text for (listed,) in self.connection.execute(query, [_key(source)]) for text in json.loads(listed)]

    def _examples(self, condition: str, *values: int) -> Iterator[Example]:
        found = self.connection.execute(f"SELECT source, target FROM examples {condition} ORDER BY id", values)
        return (Example(_ids(source), _ids(target)) for source, target in found)


def _key(source: Ids) -> int:
    return seed_at("teacher", source)


def _encoded(example: Example) -> tuple[int, bytes, bytes]:
    return _key(example.source), array("i", example.source).tobytes(), array("i", example.target).tobytes()


def _ids(blob: bytes) -> Ids:
    return tuple(array("i", blob))


def _source(prompt: str | bytes) -> Source:
    return prompt if isinstance(prompt, str) else tuple(Message(*message) for message in json.loads(prompt))
