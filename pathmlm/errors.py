"""The error raised for a user's mistake, and the wording that its messages share."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from difflib import get_close_matches


class InputError(ValueError):
    """A file, model or setting cannot be used. The message names it and says what to do."""


def unknown(kind: str, name: str, known: Collection[str]) -> str:
    """The message for a name that is not among `known`, with the nearest one."""
    message = f"unknown {kind} '{name}'."
    if nearest := get_close_matches(name, known, n=1):
        message += f" Did you mean '{nearest[0]}'?"
    if len(known) <= 12:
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


def some_rows(numbers: Sequence[int], total: int) -> str:
    """For example '2 of 90 rows (row 4, 17)'."""
    shown = ", ".join(map(str, numbers[:5])) + (", ..." if len(numbers) > 5 else "")
    return f"{len(numbers)} of {total} rows (row {shown})"


def first_line(error: BaseException) -> str:
    """The gist of a library's error, for quoting in ours."""
    return (str(error).strip().splitlines() or [type(error).__name__])[0]


def check_version(what: object, found: object, newest: int) -> None:
    """Refuse a stored format that this release does not know."""
    if not isinstance(found, int) or not 1 <= found <= newest:
        raise InputError(f"{what} has format version {found}; this pathmlm reads up to {newest}. Upgrade pathmlm.")
