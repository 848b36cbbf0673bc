"""Paths as one self-contained HTML page."""

from collections.abc import Sequence
from html import escape
from importlib.resources import files
from typing import NamedTuple

from pathmlm.views.frames import Cell, Drawing, PathFrames, cells_by_step, hue, lead

# Inline, since a notebook runs no script elements.
SLIDE = (
    "const s = this.closest('.pathmlm'); s.querySelector('output').value = this.value;"
    "s.querySelectorAll('[data-from]').forEach("
    "f => f.hidden = +this.value < f.dataset.from || +this.value > f.dataset.to)"
)
LEGEND = (
    "Colours give the step that predicted a token. Struck-out tokens are re-masked for the next step, and underlined "
    "ones replaced a token that had been kept. Boxed ones are copied from the source. Hover over a token for its "
    "probability and its origin."
)


class Section(NamedTuple):
    source: str | None
    result: Drawing
    baseline: Drawing | None
    """Mask-Predict's result for the same input."""


def page(model: str, sections: Sequence[Section]) -> str:
    return document(f"Paths of {model}", f"<p>{LEGEND}</p>\n{''.join(map(_section, sections))}")


def document(title: str, body: str) -> str:
    """`body` is HTML, and `title` is text."""
    return (
        '<!doctype html>\n<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">'
        f'<link rel="icon" href="data:,"><title>{escape(title)}</title>{_style()}<body class="pathmlm-page">'
        f"<h1>{escape(title)}</h1>{body}</body></html>\n"
    )


def notebook_view(result: Drawing) -> str:
    return _style() + _section(Section(None, result, None))


def _style() -> str:
    return f"<style>{(files(__package__) / 'page.css').read_text(encoding='utf-8')}</style>"


def _section(section: Section) -> str:
    source, result, baseline = section
    rivals = result.paths[1:]
    steps = max(len(path.frames) for path in (*result.paths, *(baseline.paths if baseline else ())))
    columns = _column("pathmlm", result, steps) + (_column("Mask-Predict", baseline, steps) if baseline else "")
    others = "".join(
        f"<tr><th>{'finished' if path.finished else f'dropped after step {len(path.frames)}'}</th>"
        f"<td class='score'>{_values(path)}</td><td>{_frames(path, steps)}</td></tr>"
        for path in sorted(rivals, key=lambda path: (0 if path.finished else 1 / len(path.frames), -path.score))
    )
    return (
        f'<section class="pathmlm">{"" if source is None else f"<h2>{escape(source)}</h2>"}'
        f'<label>Step <output>{steps}</output> of {steps} <input type="range" min="1" max="{steps}" value="{steps}" '
        f'autocomplete="off" oninput="{escape(SLIDE)}"></label>'
        f"{''.join(_chip(step, steps) for step in range(1, steps + 1) if steps <= 16)}"
        f'<div class="columns">{columns}</div>'
        + (f"<p>{escape(led)}</p>" if (led := lead(result.paths[0], rivals)) else "")
        + (
            f"<details open><summary>Competing paths: {len(rivals)}</summary><table>{others}</table></details>"
            if rivals
            else ""
        )
        + "</section>\n"
    )


def _values(path: PathFrames) -> str:
    """Its value after each step, or else its score."""
    return " → ".join(f"{value:.2f}" for value in path.values or [path.score])


def _chip(step: int, steps: int) -> str:
    return f'<span class="token chip" style="--hue:{hue(step, steps)}">{step}</span>'


def _column(name: str, result: Drawing, steps: int) -> str:
    score = f"value {_values(result.paths[0])}" if result.paths[0].values else f"score {result.score:.2f}"
    facts = f"{score}, {result.passes} passes"
    return f"<div><h3>{name} <small>{facts}</small></h3>{_frames(result.paths[0], steps)}</div>"


def _frames(path: PathFrames, steps: int) -> str:
    """One for each step. The last stays in view for all later steps."""
    rows, shown = cells_by_step(path), []
    kept: dict[int, list[str]] = {}  # for each position, the tokens that it had kept
    for step, row in enumerate(rows, 1):
        last = step == len(rows)
        for position, cell in enumerate(row):
            if not cell.remasked and cell.token not in kept.setdefault(position, []):
                kept[position].append(cell.token)
        tokens = "".join(_token(cell, steps, kept.get(position, [])) for position, cell in enumerate(row))
        shown.append(
            f'<p data-from="{step}" data-to="{steps if last else step}"{"" if last else " hidden"}>{tokens}</p>'
        )
    return "".join(shown)


def _token(cell: Cell, steps: int, kept: list[str]) -> str:
    if not cell.step:
        return escape(cell.token)
    replaced = [token.strip() for token in kept if token != cell.token]
    title = f"step {cell.step}, probability {cell.confidence:.2f}" + (
        f"; replaced {', '.join(replaced)}" if replaced else ""
    )
    title += f"; copied from {cell.origin}" if cell.origin else ""
    kinds = "token" + " copied" * bool(cell.origin) + " remasked" * cell.remasked + " revised" * bool(replaced)
    word = cell.token.lstrip(" ")
    return (
        f'{" " * (word != cell.token)}<span class="{kinds}" style="--hue:{hue(cell.step, steps)}" '
        f'title="{escape(title)}">{escape(word or " ")}</span>'
    )
