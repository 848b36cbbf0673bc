"""The error raised for a user's mistake, and the wording that its messages share."""

import math
from collections.abc import Collection, Iterable, Iterator
from difflib import get_close_matches
from importlib import import_module
from types import ModuleType


class InputError(ValueError):
    """A file, model or setting cannot be used. The message names it and says what to do."""


class NotFinite(InputError):
    """The weights are broken. `step` is the first training step that is known to have made them so."""

    def __init__(self, finding: str, step: int | None = None) -> None:
        super().__init__(finding, step)
        self.finding, self.step = finding, step

    def __str__(self) -> str:
        return f"{self.finding} Use an earlier checkpoint, or train again with a lower optimizer.learning_rate."


def unknown(kind: str, name: str, known: Collection[str]) -> str:
    """The message for a name that is not among `known`, with the nearest one."""
    message = f"unknown {kind} '{name}'."
    if nearest := get_close_matches(name, known, n=1):
        message += f" Did you mean '{nearest[0]}'?"
    if 0 < len(known) <= 12:
        message += f" Choose from: {', '.join(known)}."
    return message


def at_least(minimum: float, settings: object, *names: str, prefix: str = "") -> Iterator[str]:
    """A message for each named setting that is set and lies below `minimum`."""
    for name in names:
        value = getattr(settings, name)
        if value is not None and not value >= minimum:
            yield f"{prefix}{name} must be at least {minimum}, not {value}."


def refuse(problems: Iterable[str]) -> None:
    """Raise all the problems as one error, if there are any."""
    found = list(problems)
    if len(found) == 1:
        raise InputError(found[0])
    if found:
        raise InputError(f"{len(found)} problems:" + "".join(f"\n  - {problem}" for problem in found))


class RowCount:
    """Counts the rows that have some fault. True if any has; as text, for example '2 of 90 rows (row 4, 17)'."""

    def __init__(self, faults: Iterable[bool] = ()) -> None:
        self.count = self.total = 0
        self.first: list[int | str] = []
        for number, faulty in enumerate(faults, 1):
            self.see(number, faulty)

    def see(self, number: int | str, faulty: bool) -> None:
        self.total += 1
        self.count += faulty
        if faulty and self.count <= 5:
            self.first.append(number)

    def __bool__(self) -> bool:
        return self.count > 0

    def __str__(self) -> str:
        shown = ", ".join(map(str, self.first)) + (", ..." if self.count > 5 else "")
        return f"{self.count} of {self.total} rows (row {shown})"


def first_line(error: BaseException) -> str:
    """The gist of a library's error, for quoting in ours."""
    return (str(error).strip().splitlines() or [type(error).__name__])[0]


def check_version(what: object, found: object, newest: int) -> None:
    """Refuse a stored format that this release does not know."""
    if not isinstance(found, int) or not 1 <= found <= newest:
        raise InputError(f"{what} has format version {found}; this pathmlm reads up to {newest}. Upgrade pathmlm.")


def check_number(score: float) -> float:
    """Refuse the score of a broken model."""
    if math.isnan(score):
        raise NotFinite("the model predicts NaN, so its weights are broken.")
    return score


def optional_import(module: str, extra: str) -> ModuleType:
    """Import a library that comes with one of pathmlm's extras."""
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        raise InputError(f"this needs {error.name}. Install it: pip install 'pathmlm[{extra}]'") from error
