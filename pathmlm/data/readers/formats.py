"""The text formats. Each turns lines into records, with the number of the line on which each begins."""

import csv
import json
import logging
import re
from collections.abc import Callable, Collection, Iterator
from functools import cache, partial
from itertools import islice
from typing import Any

from pathmlm.data.readers.lines import MAX_ROW, Lines
from pathmlm.errors import InputError

log = logging.getLogger(__name__)

Numbered = Iterator[tuple[int, dict[str, Any]]]
Names = Collection[str] | None
"""The column names that the caller knows, as `plain` spells them. With them, JSON numbers stay text."""

HEADER_WITHIN = 20
MAX_JSON = 2**30


def plain(name: str) -> str:
    """A column's name without its case and spacing."""
    return re.sub(r"[\s_-]+", "_", name.strip().lower())


def json_lines(lines: Lines, names: Names) -> Numbered:
    lines.resume()
    for line in lines:
        if line.strip():
            yield lines.number, json_record(line, lines, names)


def json_record(line: str, lines: Lines, names: Names) -> dict[str, Any]:
    place = f"{lines.name}, row {lines.number}"
    try:
        record = _decoder(names is not None).decode(line.lstrip("\ufeff"))  # joined files have byte-order marks inside
    except (ValueError, RecursionError) as error:
        raise _not_json(error, place, "Write one object a line.") from None
    return _object(record, place)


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
    try:
        whole = _decoder(names is not None).decode(lines.checked(text))
    except (ValueError, RecursionError) as error:
        raise _not_json(error, f"{lines.name}, line {getattr(error, 'lineno', 1)}", "Give a list of objects.") from None
    if isinstance(whole, dict):
        lists = [value for value in whole.values() if isinstance(value, list)]
        is_row = any(plain(key) in (names or ()) for key in whole)
        whole = lists[0] if len(lists) == 1 and not is_row else [whole]
    done = lines.start[1] if lines.start else 0
    for number, record in enumerate((whole if isinstance(whole, list) else [whole])[done:], done + 1):
        lines.number = number
        yield number, _object(record, f"{lines.name}, row {number}")


def table(usual: str, lines: Lines, names: Names) -> Numbered:
    """CSV and its kin. The header is the row with the most known names, which also tells the delimiter."""
    csv.field_size_limit(MAX_ROW)
    head = list(islice(lines, HEADER_WITHIN))
    found = [
        ((sum(plain(cell) in (names or ()) for cell in cells), -above, len(cells)), above, delimiter)
        for above, line in enumerate(head)
        for delimiter in (usual, ",", ";", "\t", "|")
        if "".join(cells := next(csv.reader([line], delimiter=delimiter), [])).strip()
    ]
    if not found:
        head, found = [], [((0, 0, 0), 0, usual)]
    _, above, delimiter = max(found, key=lambda option: option[0])
    lines.seek([0, 0])
    if any(line.strip(f" \r\n{delimiter}") for line in list(islice(lines, above))):
        _note_title(lines.name, above)
    spaced = bool(head) and f"{delimiter} " in head[above]  # as in "source, target"
    number, reader = above + 1, csv.reader(lines, delimiter=delimiter, strict=True, skipinitialspace=spaced)
    try:
        header = next((cells for cells in reader if any(cells)), [])
        if twice := [name for name in header if plain(name) in (names or ()) and header.count(name) > 1]:
            raise InputError(f"{lines.name}, row {number}: two columns are named '{twice[0]}'. Rename one.")
        lines.resume()
        number = lines.number + 1
        for cells in reader:
            if any(cell.strip() for cell in cells[len(header) :]):
                raise csv.Error("more cells than the header has")
            if cells == header and len(header) > 1:
                raise InputError(f"{lines.name}, row {number} repeats the header. Remove it.")
            if any(cell.strip() for cell in cells):
                cells += [""] * len(header)
                yield number, {name: re.sub("\r\n?", "\n", cell) for name, cell in zip(header, cells, strict=False)}
            number = lines.number + 1
    except csv.Error as error:
        raise InputError(f"{lines.name}, row {number}: {error}. Check its quoting.") from error


def text_lines(lines: Lines, names: Names) -> Numbered:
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


@cache
def _decoder(numbers_as_text: bool) -> json.JSONDecoder:
    return json.JSONDecoder(parse_int=str, parse_float=str) if numbers_as_text else json.JSONDecoder()


def _object(record: object, place: str) -> dict[str, Any]:
    if not isinstance(record, dict):
        raise InputError(f'{place}: expected an object such as {{"source": "..."}}.')
    return record


def _not_json(error: Exception, place: str, cure: str) -> InputError:
    if isinstance(error, InputError):
        return error
    return InputError(f"{place}: not JSON ({getattr(error, 'msg', error)}). {cure}")


@cache
def _note_title(name: str, count: int) -> None:
    log.info("%s: the header is on line %d; what stands above it is not read.", name, count + 1)
