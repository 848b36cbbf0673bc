"""Sources from standard input, as they arrive."""

import logging
import re
import sys
from collections.abc import Iterator, Mapping
from io import TextIOWrapper

from pathmlm.data.readers.formats import json_record
from pathmlm.data.readers.lines import Lines
from pathmlm.data.readers.shards import Record
from pathmlm.data.readers.tables import is_header, plain
from pathmlm.data.schema.columns import Cells, Columns, known_names, with_stored
from pathmlm.data.schema.roles import Input, input_of, kind_of
from pathmlm.errors import InputError

log = logging.getLogger(__name__)

NAME = "standard input"


def piped_inputs(columns: Columns, stored: Mapping[str, str]) -> Iterator[Input]:
    """JSON Lines if the first line opens with a brace, and else one text a line. Blank lines are no rows."""
    lines = Lines(TextIOWrapper(sys.stdin.buffer, "utf-8-sig", errors="surrogateescape", newline=""), NAME)
    names, is_json = known_names(columns) | known_names(Columns(**stored)), None
    for line in filter(str.strip, lines):
        if is_json is None and not (is_json := line.lstrip().startswith("{")):
            _check_first_text(line, names)
        if is_json:
            record = Record(NAME, lines.number, json_record(line, lines, names))
            cells = Cells(record, with_stored(columns, stored, record.cells), "columns")
            yield input_of(cells, kind_of(cells))
        else:
            yield Input(lines.number, line.rstrip("\r\n"), {})


def _check_first_text(line: str, names: set[str]) -> None:
    """Each line is answered before the next is read, but a table's quoting can only be told from all of it."""
    advice = "Save it as a file and give that as --input, or pipe JSON Lines."
    if is_header(line, names):
        raise InputError(f"{NAME} is a table, with the header {line.strip()!r}. {advice}")
    if line.strip() == "[" or re.match(r'\s*\[\s*\{\s*"', line):
        raise InputError(f"{NAME} is a JSON list. {advice}")
    if plain(line) in names:
        log.warning("Answering '%s' as a text. If it is a table's header: %s", line.strip(), advice)
