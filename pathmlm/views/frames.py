"""The record of how a text came about, and what the pictures read from it."""

from collections.abc import Sequence
from itertools import zip_longest
from typing import NamedTuple


class Frame(NamedTuple):
    """A path just after one step. Each has one entry per position."""

    tokens: tuple[str, ...]
    confidence: tuple[float, ...]
    """The probability that each token had when it was last predicted."""
    predicted: tuple[bool, ...]
    """Whether this step filled it."""
    origins: tuple[str, ...] = ()
    """For a copied span, its surroundings in the source."""


class PathFrames(NamedTuple):
    """One path, as far as it got."""

    frames: tuple[Frame, ...]
    score: float
    finished: bool = True
    values: tuple[float, ...] = ()
    """After each step, in a search by value."""


class Drawing(NamedTuple):
    """One result: its own path first, then those that lost."""

    paths: tuple[PathFrames, ...]
    score: float
    passes: int


class Cell(NamedTuple):
    """One position after one step."""

    token: str
    confidence: float
    step: int
    """The step that predicted it, from 1; 0 where it was given."""
    remasked: bool
    """Whether the next step predicts it again."""
    origin: str = ""


def cells_by_step(path: PathFrames) -> list[list[Cell]]:
    rows: list[list[Cell]] = []
    for step, frame in enumerate(path.frames, 1):
        before = [cell.step for cell in rows[-1]] if rows else []
        again = path.frames[step].predicted if step < len(path.frames) else (False,) * len(frame.predicted)
        rows.append(
            [
                Cell(
                    token,
                    confidence,
                    step if predicted else before[i] if before else 0,
                    again[i],
                    *frame.origins[i : i + 1],
                )
                for i, (token, confidence, predicted) in enumerate(zip(*frame[:3], strict=True))
            ]
        )
    return rows


def lead(winner: PathFrames, rivals: Sequence[PathFrames]) -> str:
    """In words, where the winner of a search by value pulled ahead. Empty for another search."""
    if not winner.values or not rivals:
        return ""
    at_steps = [(step, value) for path in rivals for step, value in enumerate(path.values, 1)]
    behind = [step for step, value in at_steps if step < len(winner.values) and value > winner.values[step - 1]]
    second = max(rivals, key=lambda path: path.score)
    slots = zip_longest(winner.frames[-1].tokens, second.frames[-1].tokens, fillvalue="")
    parted = next((f", and has “{a.strip()}” where that has “{b.strip()}”" for a, b in slots if a != b), "")
    step, margin = max(behind, default=0) + 1, winner.score - second.score
    return f"The winner led from step {step} on. It ends {margin:.2f} ahead of the next path{parted}."


def hue(step: int, steps: int) -> int:
    """In degrees: from blue for the first step to orange for the last."""
    return round(225 - 200 * (step - 1) / max(1, steps - 1))
