"""CSV and its kin: finding the header and the delimiter, and telling whether a tab-separated file quotes its cells."""

import csv
import logging
import re
from collections.abc import Collection, Iterator
from functools import cache
from itertools import chain, islice

from pathmlm.data.readers.lines import MAX_ROW, Lines
from pathmlm.errors import InputError

log = logging.getLogger(__name__)

Names = Collection[str] | None
"""The column names that the caller knows, as `plain` spells them. With them, JSON numbers stay text."""

HEADER_WITHIN = 20
DELIMITERS = (",", ";", "\t", "|")
OPENS_QUOTE = re.compile(r'(^|\t) *"')


def plain(name: str) -> str:
    """A column's name without its case and spacing."""
    return re.sub(r"[\s_-]+", "_", name.strip().lower())


def is_header(line: str, names: Names) -> bool:
    """Whether a line of what might be plain text is a table's header instead."""
    for delimiter in DELIMITERS:
        cells = line.split(delimiter)
        known = sum(plain(cell).strip('"') in (names or ()) for cell in cells)
        # Prose has commas too, but with a space after them.
        if len(cells) > 1 and (known > 1 or (known and (delimiter == "\t" or " " not in line))):
            return True
    return False


def table(usual: str, lines: Lines, names: Names) -> Iterator[tuple[int, dict[str, str]]]:
    """The header is the row with the most known names, which also tells the delimiter."""
    csv.field_size_limit(MAX_ROW)
    head = list(islice(lines, HEADER_WITHIN))
    found = [
        ((sum(plain(cell) in (names or ()) for cell in cells), -above, len(cells)), above, delimiter)
        for above, line in enumerate(head)
        for delimiter in (usual, *DELIMITERS)
        if "".join(cells := next(csv.reader([line], delimiter=delimiter), [])).strip()
    ]
    if not found:
        head, found = [], [((0, 0, 0), 0, usual)]
    _, above, delimiter = max(found, key=lambda option: option[0])
    lines.seek([0, 0])
    if any(line.strip(f" \r\n{delimiter}") for line in list(islice(lines, above))):
        _note_title(lines.name, above)
    spaced = bool(head) and f"{delimiter} " in head[above]  # as in "source, target"
    reader: Iterator[list[str]] = csv.reader(lines, delimiter=delimiter, strict=True, skipinitialspace=spaced)
    if delimiter == "\t" and head and not spaced and not OPENS_QUOTE.search(head[above]):
        reader = _tab_separated(lines)
    number = above + 1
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


def _tab_separated(lines: Lines) -> Iterator[list[str]]:
    """The rows from the header on. Spreadsheets quote cells as in CSV; most programs only join them with tabs."""
    header, quotes = lines.position(), None
    for line in lines:
        if not OPENS_QUOTE.search(line):
            yield _split(line)
            continue
        if quotes is None:  # decided for the whole file, and only once it matters
            here = lines.position()
            lines.seek(header)
            quotes = _quotes_cells(lines)
            lines.seek(here)
        yield _unquoted(line, lines)[0] if quotes else _split(line)


def _quotes_cells(lines: Lines) -> bool:
    """Whether the quotation marks around cells are CSV's quoting, and not text. Warns where both readings fit."""
    width = len(_split(next(iter(lines))))
    signs: dict[str, int] = {}  # the first line with each sign of one reading or the other
    for line in filter(str.strip, lines):
        number, written = lines.number, _split(line)
        if not OPENS_QUOTE.search(line):
            signs.setdefault("bare mark" if '"' in line else "no mark", number)
            continue
        try:
            cells, spanned = _unquoted(line, lines)
        except csv.Error:
            return False
        rows = [_split(one) for one in spanned if one.strip()]
        if len(spanned) > 1 and width > 1 and all(len(row) == width and row[0].strip() for row in rows):
            signs.setdefault("whole rows in a cell", number)
        elif len(spanned) > 1 or len(written) > len(cells):
            if width == 1 or (len(spanned) > 1 and any(len(row) == width and row[0].strip() for row in rows[1:])):
                _note_quotes(lines.name, number, True)
            return True
        else:
            quoted = [cell for cell, own in zip(cells, written, strict=True) if cell != own]
            if any('"' in cell for cell in quoted):
                return True  # they were doubled
            signs.setdefault("needless" if quoted and not re.search("[,;]", "".join(quoted)) else "enclosed", number)
    # A program that quotes does so for any cell with a mark in it, and for plain cells either always or never.
    as_text = "whole rows in a cell" in signs or "bare mark" in signs or {"needless", "no mark"} <= signs.keys()
    if doubtful := [signs[sign] for sign in ("whole rows in a cell", "needless", "enclosed") if sign in signs]:
        _note_quotes(lines.name, doubtful[0], not as_text)
    return not as_text


def _split(line: str) -> list[str]:
    return line.rstrip("\r\n").split("\t")


def _unquoted(line: str, lines: Lines) -> tuple[list[str], list[str]]:
    """The cells of the quoted row that begins with `line`, and the lines that it spans."""
    spanned: list[str] = []

    def remembered() -> Iterator[str]:
        for one in chain([line], lines):
            spanned.append(one)
            yield one

    return next(csv.reader(remembered(), delimiter="\t", strict=True)), spanned


@cache
def _note_quotes(name: str, number: int, quoting: bool) -> None:
    log.warning(
        "%s, row %d: quotation marks could be CSV's quoting or part of the text. Reading them as %s, in the whole "
        "file. If that is wrong, save it as CSV or JSON Lines.",
        name,
        number,
        "quoting" if quoting else "text",
    )


@cache
def _note_title(name: str, count: int) -> None:
    log.info("%s: the header is on line %d; what stands above it is not read.", name, count + 1)
