"""A path in the terminal."""

from colorsys import hls_to_rgb

from rich.cells import cell_len
from rich.console import Group
from rich.table import Table
from rich.text import Text

from pathmlm.views.frames import Drawing, cells_by_step, hue


def steps_view(source: str, result: Drawing) -> Group:
    """One line for each step: what it keeps, coloured by the step that predicted it, and dots for what it re-masks.

    Spans that are copied from the source are underlined.
    """
    rows, table = cells_by_step(result.paths[0]), Table.grid(padding=(0, 2))
    widths = [
        max(cell_len(_visible(row[i].token)) for row in rows if i < len(row) and not row[i].remasked)
        for i in range(len(rows[-1]))
    ]
    for step, row in enumerate(rows, 1):
        line = Text()
        for cell, width in zip(row, widths, strict=False):
            token = _visible(cell.token)
            if cell.remasked:
                line.append(" " * (width > 1) + "·" * max(1, width - 1), "dim")
            else:
                red, green, blue = (round(255 * part) for part in hls_to_rgb(hue(cell.step, len(rows)) / 360, 0.5, 0.7))
                style = f"rgb({red},{green},{blue}){' bold' * (cell.step == step)}" if cell.step else ""
                line.append(token, f"{style} underline" if cell.origin else style).append(
                    " " * (width - cell_len(token))
                )
        table.add_row(Text(f"step {step}", "dim"), line)
    return Group(
        Text(_visible(source), "bold"), table, Text(f"score {result.score:.2f}, {result.passes} passes\n", "dim")
    )


def _visible(text: str) -> str:
    """Control characters must not reach the terminal."""
    return "".join(char if char.isprintable() else "↵" if char == "\n" else "\ufffd" for char in text)
