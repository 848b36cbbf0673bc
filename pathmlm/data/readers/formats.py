"""The text formats. Each turns lines into records, with the number of the line on which each begins."""

import json
import math
from collections.abc import Callable, Iterator, Mapping
from datetime import date, time
from functools import partial
from itertools import islice

from pathmlm.data.readers.lines import Lines, info_once, warn_once
from pathmlm.data.readers.tables import HEADER_WITHIN, Names, count_known, is_header, table
from pathmlm.errors import InputError

Numbered = Iterator[tuple[int, Mapping[str, object]]]

MAX_JSON = 2**30


class Number(str):
    """A JSON number as it is written. It serves as text, where `1.50` is not `1.5`, and `as_json` turns it back."""


NUMBERS_AS_TEXT = json.JSONDecoder(parse_int=Number, parse_float=Number)


def as_json(value: object) -> object:
    """A cell in JSON's own types. A date is ISO text, and a number that JSON lacks, such as NaN, is null."""
    if isinstance(value, Number):
        value = json.loads(value)
    if isinstance(value, dict):
        return {str(key): as_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [as_json(item) for item in value]
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if value is None or isinstance(value, str | int):
        return value
    return value.isoformat() if isinstance(value, date | time) else str(value)


def json_lines(lines: Lines, names: Names) -> Numbered:
    lines.resume()
    for line in lines:
        if line.strip():
            yield lines.number, json_record(line, lines, names)


def json_record(line: str, lines: Lines, names: Names) -> dict[str, object]:
    # Joined files have byte-order marks inside.
    return _object(_parse(line.lstrip("\ufeff").rstrip("\r\n"), lines, names, "row", "Write one object a line."), lines)


def json_list(lines: Lines, names: Names) -> Numbered:
    """A list of objects, alone or as an object's only list, is read whole. JSON Lines often have this ending too."""
    first = next((line.strip() for line in lines if line.strip()), "")
    more = any(line.strip() for line in lines)
    lines.seek([0, 0])
    if not first or (more and first.startswith("{") and first.endswith("}")):
        yield from json_lines(lines, names)
        return
    text, lines.number = lines.file.read(MAX_JSON + 1), 1
    if len(text) > MAX_JSON:
        raise InputError(f"{lines.name} is over {MAX_JSON} characters. Save it as JSON Lines.")
    whole = _parse(lines.checked(text), lines, names, "line", "Give a list of objects.")
    if isinstance(whole, dict):
        lists = [value for value in whole.values() if isinstance(value, list)]
        whole = lists[0] if len(lists) == 1 and not count_known(whole, names) else [whole]
    done = lines.start[1] if lines.start else 0
    for number, record in enumerate((whole if isinstance(whole, list) else [whole])[done:], done + 1):
        lines.number = number
        yield number, _object(record, lines)


def text_lines(lines: Lines, names: Names) -> Numbered:
    """One plain text a line, unless it is a table or JSON Lines: spreadsheets and editors save those as .txt too."""
    head = [line for line in islice(lines, HEADER_WITHIN) if line.strip()]
    lines.seek([0, 0])
    # Under a title, it takes two known names to tell a header from text.
    if head and (is_header(head[0], names) or any(count_known(line.split("\t"), names) > 1 for line in head)):
        info_once("%s has a header. Reading it as a table.", lines.name)
        return table("\t", lines, names)
    if head and is_json_row(head[0], names):
        return json_lines(lines, names)
    if len(head) > 1 and count_known(head[:1], names):
        raise InputError(
            f"{lines.name} begins with '{head[0].strip()}', which could be a table's header. If it is, rename the file "
            "to end in .tsv. If it is a text, move it to a later line."
        )
    if len(head) > 1 and all("\t" in line.strip() for line in head):
        warn_once(
            f"{lines.name} has tabs in its lines but no header that names a known column. Reading each line as one "
            "text. If it is a table, begin it with a line such as: source, a tab, target."
        )
    lines.resume()
    return ((lines.number, {"text": line.rstrip("\r\n")}) for line in lines if line.strip())


FORMATS: dict[str, Callable[[Lines, Names], Numbered]] = {
    ".jsonl": json_lines,
    ".ndjson": json_lines,
    ".json": json_list,
    ".csv": partial(table, ","),
    ".tsv": partial(table, "\t"),
    ".txt": text_lines,
}


def _parse(text: str, lines: Lines, names: Names, unit: str, advice: str) -> object:
    """Decode JSON that begins on the current line. An error counts in `unit`s, rows or lines."""
    try:
        return json.loads(text) if names is None else NUMBERS_AS_TEXT.decode(text)
    except (ValueError, RecursionError) as error:
        place = f"{lines.name}, {unit} {lines.number + getattr(error, 'lineno', 1) - 1}"
        raise InputError(f"{place}: not JSON ({getattr(error, 'msg', error)}). {advice}") from None


def _object(record: object, lines: Lines) -> dict[str, object]:
    if not isinstance(record, dict):
        raise InputError(f'{lines.name}, row {lines.number}: expected an object such as {{"source": "..."}}.')
    return record


def is_json_row(line: str, names: Names) -> bool:
    try:
        record = json.loads(line)
    except (ValueError, RecursionError):
        return False
    return isinstance(record, dict) and count_known(record, names) > 0
