"""Sources from standard input, as they arrive."""

import sys
from collections.abc import Iterator
from io import TextIOWrapper

from pathmlm.data.columns import Cells, Columns, known_names
from pathmlm.data.readers.formats import json_record
from pathmlm.data.readers.lines import Lines
from pathmlm.data.readers.shards import Record
from pathmlm.data.rows import kind_of, source_of

NAME = "standard input"


def piped_sources(columns: Columns) -> Iterator[tuple[int, str]]:
    """JSON Lines if the first line opens with a brace, and else one text a line. Blank lines are no rows."""
    lines = Lines(TextIOWrapper(sys.stdin.buffer, "utf-8-sig", errors="surrogateescape", newline=""), NAME)
    is_json = None
    for line in filter(str.strip, lines):
        if is_json := line.lstrip().startswith("{") if is_json is None else is_json:
            cells = Cells(
                Record(NAME, lines.number, json_record(line, lines, known_names(columns))), columns, "columns"
            )
            yield lines.number, source_of(cells, kind_of(cells))
        else:
            yield lines.number, line.rstrip("\r\n")
