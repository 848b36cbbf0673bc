"""A system's texts: decoded from a model, or read from a file."""

import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from pathlib import Path
from statistics import fmean

import torch

from pathmlm.data.readers.formats import is_json_row, json_lines
from pathmlm.data.readers.lines import open_lines
from pathmlm.data.readers.shards import read_records
from pathmlm.data.readers.tables import is_header
from pathmlm.data.schema.columns import Columns
from pathmlm.data.schema.prompts import text_of
from pathmlm.data.schema.roles import Row
from pathmlm.data.schema.rows import Corpus
from pathmlm.decoding.config import DEFAULT_STEPS, USED_BY, Decoding
from pathmlm.errors import InputError, RowCount
from pathmlm.inference.devices import Executor
from pathmlm.inference.generator import Generator
from pathmlm.inference.journal import Journal
from pathmlm.inference.loading import Placement, open_network

TABLES = (".jsonl", ".ndjson", ".json", ".csv", ".tsv", ".parquet")


@dataclass(frozen=True)
class Outputs:
    """What is not known, as of a file's texts, is None."""

    name: str
    texts: Sequence[str]
    steps: int | None = None
    passes: float | None = None
    """The mean for a row."""
    seconds: float | None = None
    """For all rows."""
    settings: Mapping[str, object] = field(default_factory=dict)


def is_file_of_texts(name: str) -> bool:
    return Path(name).is_file() and Path(name).suffix != ".ckpt"


def read_outputs(name: str, path: Path, rows: Sequence[Row], data: str, columns: Columns) -> Outputs:
    """The file has a text for each of the records of `data`, as `generate` writes it, or for each of its sources."""
    sources = [text_of(one.source) for one in Corpus(data, columns, "columns", "test").inputs()]
    distinct, records = list(dict.fromkeys(sources)), _records(path)
    orders: list[Sequence[str | None]] = [sources, distinct, [row.source for row in rows]]
    # Blank lines at the end may be empty texts, or just blank lines.
    written = max((number for number, one in enumerate(records, 1) if one["text"]), default=0)
    fitting = {len(order): order for order in orders[::-1] if written <= len(order) <= len(records)}
    if records and "source" in records[0]:
        fitting = {count: order for count, order in fitting.items() if count == len(records)}
    if len(fitting) > 1:
        raise InputError(
            f"{path} ends in blank lines, and could hold {' or '.join(map(str, fitting))} texts. Remove them."
        )
    if not fitting:
        raise InputError(f"{path} has {len(records)} texts, and {data} has {len(sources)} rows. Give one for each.")
    (order,) = fitting.values()
    records = records[: len(order)]
    if moved := RowCount(one.get("source", source) != source for one, source in zip(records, order, strict=True)):
        raise InputError(f"{path}: {moved} have another source than that row of {data}. Keep the input's order.")
    by_source = dict(zip(order[::-1], records[::-1], strict=True))
    if missing := RowCount(row.source not in by_source for row in rows):
        raise InputError(f"{path} has no text for {missing} of the replies in {data}. Give one reply a row.")
    own = [by_source[row.source] for row in rows]
    passes = [count for one in own if str(count := one.get("passes")).isdecimal()]
    mean = fmean(int(str(count)) for count in passes) if len(passes) == len(own) else None
    return Outputs(name, [str(one["text"]) for one in own], passes=mean, settings={"file": str(path)})


def _records(path: Path) -> list[Mapping[str, object]]:
    names = {"text", "source", "passes"}
    if set(TABLES) & {suffix.lower() for suffix in path.suffixes[-2:]}:
        records = [record.cells for record in read_records(str(path), "test", names)]
    else:
        with open_lines(path) as lines:
            first = next(filter(str.strip, lines), "")
            lines.seek([0, 0])
            if is_json_row(first, {"source", "passes"}) and is_json_row(first, {"text"}):  # whatever its name says
                records = [record for _, record in json_lines(lines, names)]
            elif is_json_row(first, {"text"}) or is_header(first, names):
                raise InputError(f"{path} could hold rows, and not one text a line. Name it .jsonl, .csv or .tsv.")
            else:
                return [{"text": line.strip()} for line in lines]
    if lacking := RowCount(not isinstance(record.get("text"), str) for record in records):
        raise InputError(f"{path}: {lacking} have no `text`. Give that column, or a .txt file with one text a line.")
    return records


class ModelSystem:
    """Making one checks the model, the settings and the rows. The model is opened again to decode."""

    def __init__(
        self, name: str, model: str, placement: Placement, settings: Decoding, steps: Sequence[int], rows: Sequence[Row]
    ) -> None:
        self.name, self.model, self.placement, self.rows = name, model, placement, rows
        sweeps = steps and settings.shapes_remasking and not settings.steps
        checked = replace(settings, steps=max(steps)) if sweeps else settings
        generator = Generator(Executor(open_network(model, placement)), checked)
        generator.check((row.number, row.asked) for row in rows)
        takes_steps = "steps" in USED_BY[str(generator.settings.method)] and settings.steps is None
        steps = steps or [generator.settings.steps or DEFAULT_STEPS]
        self.settings = [replace(settings, steps=count) for count in steps if takes_steps] or [settings]

    def outputs(self, journal: Path | None) -> Iterator[Outputs]:
        """One for each number of steps. A `journal` keeps each row's text and time."""
        executor = Executor(open_network(self.model, self.placement, identified=bool(journal)))
        for settings in self.settings:
            generator = Generator(executor, settings)
            identity = f"{generator.fingerprint} {self.placement} {torch.get_num_threads()} {settings}"
            label = self.name + (f", {settings.steps} steps" if settings.steps else "")
            found = Journal(journal, identity).answers(
                label, [row.asked for row in self.rows], partial(self._timed, generator)
            )
            texts, passes, seconds = zip(*found, strict=True)
            used = {"model": self.model, "device": str(self.placement.device), "precision": self.placement.precision}
            yield Outputs(
                self.name, texts, settings.steps, fmean(passes), sum(seconds), used | asdict(generator.settings)
            )

    def _timed(self, generator: Generator, indices: list[int]) -> Iterator[tuple[str, int, float]]:
        sources = [self.rows[index].asked for index in indices]
        list(generator.run(generator.encode(sources[:1])))  # the first pass of a process is slow
        clock = time.perf_counter()
        for result in generator.run(generator.encode(sources)):
            yield result.text, result.passes, time.perf_counter() - clock
            clock = time.perf_counter()
