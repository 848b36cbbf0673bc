"""The texts that a model is given: each input, after any few-shot examples."""

import logging
from collections.abc import Iterable, Iterator

from pathmlm.data.columns import Columns
from pathmlm.data.rows import read_references
from pathmlm.errors import InputError, RowCount
from pathmlm.inference.generator import Generator

log = logging.getLogger(__name__)


def few_shot_prefix(examples: str | None, shots: int | None, columns: Columns) -> str:
    """The first rows of `examples`, each as its source and its target, to stand before every input."""
    if bool(shots) != bool(examples) or (shots or 0) < 0:
        raise InputError("few-shot prompts need both --examples FILE and --shots N, from 1 up.")
    rows = read_references(examples, columns)[:shots] if examples else []
    if len(rows) < (shots or 0):
        raise InputError(f"{examples} has only {len(rows)} examples. Lower --shots.")
    return "".join(f"{row.source} {row.targets[0]}\n\n" for row in rows)


def check_all(numbered: Iterable[tuple[int, str]], generator: Generator, prefix: str) -> int:
    """Go through all inputs before any is decoded, and count them."""
    empty = RowCount()

    def seen() -> Iterator[tuple[int, str]]:
        for number, text in numbered:
            empty.see(number, not text.strip())
            yield number, prefix + text

    generator.check(seen())
    if empty and empty.total > 1:
        log.warning("%s have an empty source. Each still gets its line.", empty)
    return empty.total


def check_each(numbered: Iterable[tuple[int, str]], generator: Generator, prefix: str) -> Iterator[str]:
    """The same for inputs that can be read only once: each is checked as it arrives."""
    for number, text in numbered:
        generator.check([(number, prefix + text)])
        yield text
