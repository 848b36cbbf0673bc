"""A file or hub set as a stream of numbered records."""

import csv
import gzip
import json
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any

from pathmlm.errors import InputError, first_line

Records = Iterator[tuple[int, dict[str, Any]]]
"""Each record with its row number, counted from 1: the line it stands on, in a text file."""


def read_records(name: str, split: str = "train") -> Records:
    """Read a file, by its ending, or a hub set named `owner/set[:configuration][@split]`."""
    path = Path(name)
    zipped = path.suffix.lower() == ".gz"
    suffix = (path.with_suffix("") if zipped else path).suffix.lower()
    if not path.exists():
        if suffix in READERS or not re.fullmatch(r"\w[\w.-]*/[\w.-]+(:[\w.-]+)?(@\S+)?", name):
            raise InputError(f"no such file: {name}. Check the path, or give a hub set as owner/name.")
        yield from _hub(name, split)
        return
    if path.is_dir() or suffix not in READERS:
        raise InputError(f"cannot read {name}: give a file that ends in {', '.join(READERS)}, or in these plus .gz.")
    try:
        with (gzip.open if zipped else open)(path, "rt", encoding="utf-8-sig", newline="") as file:
            yield from READERS[suffix](file, name)
    except UnicodeDecodeError as error:
        raise InputError(f"{name} is not UTF-8 text. Save it as UTF-8.") from error
    except (OSError, EOFError) as error:
        raise InputError(f"{name} cannot be read: {first_line(error)}") from error


def _json_lines(file: IO[str], name: str) -> Records:
    for number, line in enumerate(file, 1):
        if line.strip():
            try:
                record = json.loads(line)
            except json.JSONDecodeError as error:
                raise InputError(f"{name}, row {number}: not JSON ({error.msg}). Write one object a line.") from error
            if not isinstance(record, dict):
                raise InputError(f'{name}, row {number}: expected an object such as {{"source": "..."}}.')
            yield number, record


def _table(delimiter: str) -> Callable[[IO[str], str], Records]:
    def read(file: IO[str], name: str) -> Records:
        reader = csv.DictReader(file, delimiter=delimiter, strict=True)
        try:
            for record in reader:
                if None in record:
                    raise csv.Error("more cells than the header has")
                yield reader.line_num, record
        except csv.Error as error:
            raise InputError(f"{name}, row {reader.reader.line_num}: {error}. Check its quoting.") from error

    return read


def _lines(file: IO[str], name: str) -> Records:
    return ((number, {"text": line.rstrip("\r\n")}) for number, line in enumerate(file, 1) if line.strip())


def _hub(name: str, default_split: str) -> Records:
    import datasets

    location, _, split = name.partition("@")
    path, _, configuration = location.partition(":")
    try:
        dataset = datasets.load_dataset(path, configuration or None, split=split or default_split)
    except Exception as error:  # the hub client's errors have no common base
        raise InputError(
            f"'{name}' is not a file, and could not be loaded as a hub set: {first_line(error)}\n"
            "Name a set as owner/name[:configuration][@split]."
        ) from error
    return enumerate(dataset, 1)


READERS: dict[str, Callable[[IO[str], str], Records]] = {
    ".jsonl": _json_lines,
    ".csv": _table(","),
    ".tsv": _table("\t"),
    ".txt": _lines,
}
