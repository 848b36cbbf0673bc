"""Rows that a caller holds in Python, as a file. A run's config can then name them, and the run can resume."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from os import PathLike, fspath
from pathlib import Path
from uuid import uuid4

from pathmlm.data.readers.formats import as_json
from pathmlm.errors import InputError
from pathmlm.files import atomic

Rows = str | PathLike[str] | Iterable[Mapping[str, object]]
"""A `datasets.Dataset`, a list of dicts, or a data set's name."""


def as_data_set(rows: Rows, setting: str, folder: Path) -> str:
    """The name of a file in `folder`, which is the same for the same rows."""
    if isinstance(rows, str | PathLike):
        return fspath(rows)
    digest, unnamed = hashlib.sha256(), folder / f"rows-{uuid4().hex}"
    with atomic(unnamed) as scratch, scratch.open("wb") as file:
        for number, row in enumerate(rows, 1):
            if not isinstance(row, Mapping):
                raise InputError(
                    f"row {number} for {setting} is a {type(row).__name__}. Give a list of dicts, or one split of a "
                    "datasets.Dataset."
                )
            cells = {name: value.tolist() if hasattr(value, "tolist") else value for name, value in row.items()}
            file.write(line := json.dumps(as_json(cells)).encode() + b"\n")
            digest.update(line)
    return str(unnamed.replace(folder / f"rows-{digest.hexdigest()[:16]}.jsonl"))
