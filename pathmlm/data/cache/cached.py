"""Training data that is tokenised once, for all ranks and runs."""

import json
import sqlite3
from collections.abc import Iterator, Sequence
from dataclasses import astuple
from pathlib import Path

from filelock import FileLock
from tqdm import tqdm

from pathmlm.data.cache.store import Store
from pathmlm.data.cache.tokenizing import Tokenizing
from pathmlm.data.schema.conversations import Message
from pathmlm.data.schema.roles import Row
from pathmlm.data.schema.rows import Corpus, held_out_keys, without_empty
from pathmlm.errors import InputError, RowCount
from pathmlm.files import atomic, writing
from pathmlm.randomness import seed_at

FORMAT_VERSION = 4


def cached(
    corpora: Sequence[Corpus], content: str, how: Tokenizing, holdout: int, folder: Path
) -> tuple[Store, list[Row]]:
    """The examples of corpora whose fingerprint, with their columns', is `content`, and the rows that are held out."""
    settings = [[corpus.name for corpus in corpora], content, holdout, how.max_length, how.truncate, how.pack]
    path = folder / f"v{FORMAT_VERSION}-{seed_at(json.dumps(settings), how.layout.fingerprint()):016x}.sqlite"
    try:
        if not path.exists():
            with writing(path):
                folder.mkdir(parents=True, exist_ok=True)
                lock = FileLock(path.with_suffix(".lock")).acquire()  # the other ranks wait here
            with lock:
                if not path.exists():
                    _write(corpora, how, holdout, path)
        store = Store.open(path)
    except sqlite3.Error as error:
        raise InputError(f"cannot use the cache {path}: {error}. Delete it, or set data.cache_dir.") from error
    return store, [
        Row(number, source, tuple(targets), tuple(references), tuple(Message(*one) for one in messages), is_question)
        for number, source, targets, references, messages, is_question in store.facts["held_out"]
    ]


def _write(corpora: Sequence[Corpus], how: Tokenizing, holdout: int, path: Path) -> None:
    every = (row for corpus in corpora for row in without_empty(corpus.rows(), RowCount()))
    keys = held_out_keys(every, holdout) if holdout else set()
    held: list[Row] = []

    def training_rows(corpus: Corpus) -> Iterator[Row]:
        for row in tqdm(corpus.rows(), "Tokenising", unit="row", disable=None, delay=2):
            if keys and row.targets and row.key in keys:
                held.append(row)
            else:
                yield row

    with atomic(path) as scratch, writing(path, sqlite3.OperationalError):
        store = how.store({corpus.name: training_rows(corpus) for corpus in corpora}, scratch)
        store.facts["held_out"] = [astuple(row) for row in held]
        store.finish().connection.close()
