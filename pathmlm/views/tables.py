"""A table of strings in the forms that a paper needs. Its first row is the header, and its first column holds names."""

import re
from collections.abc import Callable, Sequence
from html import escape

from rich.cells import cell_len

Table = Sequence[Sequence[str]]

LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "]": "{]}"}
LATEX |= {character: f"\\{character}" for character in "&%$#_{}"}


def as_text(cells: Table) -> str:
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    gaps = [[" " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True)] for row in cells]
    lines = (
        "  ".join([row[0] + own[0], *map(str.__add__, own[1:], row[1:])]) for row, own in zip(cells, gaps, strict=True)
    )
    return "\n".join(map(str.rstrip, lines))


def as_markdown(cells: Table) -> str:
    header, *rows = ([re.sub(r"[\\|*_`<>&$~]|\](?=[(\[])", r"\\\g<0>", cell) for cell in row] for row in cells)
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---", *["---:"] * len(header[1:])], *rows))


def as_latex(cells: Table) -> str:
    """It needs the package booktabs."""
    header, *rows = (" & ".join(cell.translate(str.maketrans(LATEX)) for cell in row) + r" \\" for row in cells)
    begin = rf"\begin{{tabular}}{{l{'r' * len(cells[0][1:])}}}"
    return "\n".join([begin, r"\toprule", header, r"\midrule", *rows, r"\bottomrule", r"\end{tabular}"])


def as_html(cells: Table) -> str:
    tags = ["th", *["td"] * len(cells[1:])]
    rows = ("".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in row) for tag, row in zip(tags, cells, strict=True))
    return f'<div class="wide"><table class="results">{"".join(f"<tr>{row}</tr>" for row in rows)}</table></div>'


TABLES: dict[str, Callable[[Table], str]] = {"text": as_text, "markdown": as_markdown, "latex": as_latex}
