"""CSV and its kin: finding the header and the delimiter, and telling whether a tab-separated file quotes its cells."""

import csv
import re
from collections.abc import Collection, Iterable, Iterator
from itertools import chain, islice

from pathmlm.data.readers.lines import MAX_ROW, Lines, info_once, warn_once
from pathmlm.errors import InputError

Names = Collection[str] | None
"""The column names that the caller knows, as `plain` spells them. With them, JSON numbers stay text."""

HEADER_WITHIN = 20
DELIMITERS = (",", ";", "\t", "|")
OPENS_QUOTE = re.compile(r'(^|\t) *"')


def plain(name: str) -> str:
    """A column's name without its case and spacing."""
    return re.sub(r"[\s_-]+", "_", name.strip().lower())


def count_known(cells: Iterable[str], names: Names) -> int:
    """How many of the cells are known column names, bare or in quotation marks."""
    return sum(plain(cell).strip('"') in (names or ()) for cell in cells)


def is_header(line: str, names: Names) -> bool:
    """Whether a line of what might be plain text is a table's header instead."""
    for delimiter in DELIMITERS:
        cells = line.split(delimiter)
        known = count_known(cells, names)
        # Prose has commas too, but with a space after them.
        if len(cells) > 1 and (known > 1 or (known and (delimiter == "\t" or " " not in line))):
            return True
    return False


def table(usual: str, lines: Lines, names: Names) -> Iterator[tuple[int, dict[str, str]]]:
    """The header is the row with the most known names, which also tells the delimiter."""
    csv.field_size_limit(MAX_ROW)
    head = list(islice(lines, HEADER_WITHIN))
    found = [
        ((count_known(cells, names), -above, len(cells)), above, line, delimiter)
        for above, line in enumerate(head)
        for delimiter in (usual, *DELIMITERS)
        if "".join(cells := next(csv.reader([line], delimiter=delimiter), [])).strip()
    ]
    _, above, line, delimiter = max(found, key=lambda option: option[0], default=(None, 0, "", usual))
    lines.seek([0, 0])
    if "".join(islice(lines, above)).strip(f" \r\n{delimiter}"):
        info_once("%s: the header is on line %d; what stands above it is not read.", lines.name, above + 1)
    spaced = f"{delimiter} " in line  # as in "source, target"
    reader: Iterator[list[str]] = csv.reader(lines, delimiter=delimiter, strict=True, skipinitialspace=spaced)
    if delimiter == "\t" and not spaced and not OPENS_QUOTE.search(line):
        reader = _tab_separated(lines)
    number = above + 1
    try:
        header = next((cells for cells in reader if any(cells)), [])
        if twice := [name for name in header if count_known([name], names) and header.count(name) > 1]:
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
    header, quoted = lines.position(), None
    for line in lines:
        if quoted is None and OPENS_QUOTE.search(line):  # decided for the whole file, and only once it matters
            here = lines.position()
            lines.seek(header)
            quoted = _is_quoted(lines)
            lines.seek(here)
        yield _quoted_row(line, lines) if quoted else line.rstrip("\r\n").split("\t")


def _is_quoted(lines: Lines) -> bool:
    """Whether the quotation marks around cells are CSV's quoting, and not text. Warns where both readings fit.

    csv.Sniffer takes `"Stop," he said.` for quoting, and CleverCSV takes a quoted line break for two rows.
    """
    tabs = next(iter(lines)).count("\t")
    doubtful, as_text, needless, unmarked = 0, False, False, False
    for line in filter(str.strip, lines):
        if not OPENS_QUOTE.search(line):
            as_text, unmarked = as_text or '"' in line, True  # a program that quotes leaves no mark bare
            continue
        number, written = lines.number, line.rstrip("\r\n").split("\t")
        try:
            cells = _quoted_row(line, lines)
        except csv.Error:
            return False
        enclosed = "".join(cell for cell, own in zip(cells, written, strict=False) if cell != own)
        whole = [row.count("\t") == tabs and row[0] != "\t" for row in re.findall("[^\r\n]+", "\t".join(cells))]
        if lines.number > number and tabs and all(whole):  # two stray marks, with whole rows between them
            as_text = True
        elif any(whole[1:]):  # a quoted line break, unless the rows between the marks only lack cells
            doubtful, as_text, needless = number, False, False
            break
        elif re.search('["\t\r\n]', enclosed):
            return True
        needless |= not re.search("[,;]", enclosed)
        doubtful = doubtful or number
    as_text |= needless and unmarked  # a program quotes plain cells either always or never
    warn_once(
        f"{lines.name}, row {doubtful}: quotation marks could be CSV's quoting or part of the text. Reading them as "
        f"{'text' if as_text else 'quoting'}, in the whole file. If that is wrong, save it as CSV or JSON Lines."
    )
    return not as_text


def _quoted_row(line: str, lines: Lines) -> list[str]:
    """The cells of the row that begins with `line`, and that may go on in `lines`."""
    return next(csv.reader(chain([line], lines), delimiter="\t", strict=True))
