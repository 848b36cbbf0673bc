"""A command's inputs: its few-shot examples, and the checks that come before decoding."""

import logging
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from pathmlm.data.readers.shards import read_records
from pathmlm.data.schema.columns import Cells, Columns, ConstraintColumns, known_names, with_stored
from pathmlm.data.schema.prompts import Source, text_of
from pathmlm.data.schema.roles import Input, input_of
from pathmlm.data.schema.rows import Corpus, read_examples
from pathmlm.data.schema.stdin import piped_inputs
from pathmlm.decoding.config import CONSTRAINTS, LISTS, RowConstraints
from pathmlm.errors import InputError, RowCount
from pathmlm.inference.generator import Examples, Generator
from pathmlm.model.io.checkpoint import stored_usage

log = logging.getLogger(__name__)


def few_shot_examples(model: str, name: str | None, shots: int | None, columns: Columns) -> Examples:
    """The first `shots` rows of a file, and some to take the place of an input's own."""
    if bool(shots) != bool(name) or (shots or 0) < 0:
        raise InputError("few-shot prompts need both --examples FILE and --shots N, from 1 up.")
    examples = read_examples(name, columns_for(model, name, columns))[: (shots or 0) + 100] if name else []
    if len(examples) < (shots or 0):
        raise InputError(f"{name} has only {len(examples)} examples. Lower --shots.")
    return Examples(examples, shots or 0)


def columns_for(model: str, name: str, columns: Columns) -> Columns:
    """How to read a data set for a model: as it was trained, unless `columns` say otherwise."""
    if not (stored := stored_usage(model).columns) or Path(name).name == "holdout.jsonl":  # whose templates are filled
        return columns
    names = known_names(columns) | known_names(Columns(**stored))
    found = with_stored(columns, stored, next((record.cells for record in read_records(name, "test", names)), ()))
    if found.source != columns.source:
        log.info("Reading each source of %s as %r, as the model was trained.", name, found.source)
    return found


def rows_to_answer(model: str, prompt: str | None, name: str | None, columns: Columns) -> Corpus | Iterable[Input]:
    """One prompt, or else a data set, or else standard input."""
    if prompt is not None:
        return [Input(1, prompt, {})]
    if name is None or name == "-":
        return piped_inputs(columns, stored_usage(model).columns)
    return Corpus(name, columns_for(model, name, columns), "columns", "test")


def constraints_in(corpus: Corpus, columns: ConstraintColumns) -> Iterator[RowConstraints]:
    """Each record's own constraints. An empty cell gives none."""
    for record in corpus.records():
        cells = Cells(record, columns, "constraints")
        yield {
            role: tuple(filter(str.strip, cells.texts(role))) if role in LISTS else cells.text(role)
            for role in CONSTRAINTS
            if getattr(columns, role)
        }


def texts_to_fill(name: str, columns: Columns, source: str | None) -> list[tuple[str, Input]]:
    """Each record's text, with what it follows: `source`, or else the record's own, if it has one."""
    rows = []
    for record in read_records(name, "test", known_names(columns)):
        cells = Cells(record, columns, "columns")
        has_source = source is None and (cells.has("source") or cells.has("messages"))
        if has_source:
            row = input_of(Cells(record, replace(columns, text=""), "columns"), "pair")
        else:
            row = input_of(cells, "text")._replace(source=source or "")
        others = {name: value for name, value in row.others.items() if name not in cells.columns_of("text")}
        rows.append((cells.text("text"), row._replace(others=others)))
    if not rows:
        raise InputError(f"{name} has no rows.")
    return rows


def check_all(inputs: Iterable[Input], generator: Generator, constraints: Iterable[RowConstraints]) -> int:
    """Go through all inputs before any is decoded, and count them."""
    empty = RowCount()

    def seen() -> Iterator[tuple[int, Source]]:
        for number, source, _ in inputs:
            empty.see(number, not text_of(source).strip())
            yield number, source

    generator.check(seen(), constraints)
    if empty and empty.total > 1:
        log.warning("%s have an empty source. Each still gets its line.", empty)
    return empty.total


def check_each(inputs: Iterable[Input], generator: Generator) -> Iterator[Input]:
    """Check each input as it arrives, for those that can be read only once."""
    for row in inputs:
        generator.check([(row.number, row.source)])
        yield row
