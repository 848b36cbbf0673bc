"""Generating and infilling into an output, which the same call continues after an interruption."""

from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from itertools import islice, repeat, tee
from pathlib import Path
from typing import cast

from rich.console import Console
from tqdm import tqdm

from pathmlm.data.readers.shards import fingerprint_of
from pathmlm.data.schema.columns import ConstraintColumns
from pathmlm.data.schema.prompts import Source, text_of
from pathmlm.data.schema.roles import Input
from pathmlm.data.schema.rows import Corpus
from pathmlm.decoding.config import Decoding, RowConstraints
from pathmlm.decoding.results import Generation
from pathmlm.errors import InputError
from pathmlm.files import write_text
from pathmlm.inference.generator import NO_EXAMPLES, Examples, Generator, fingerprint_with
from pathmlm.inference.infilling import fill
from pathmlm.inference.inputs import check_all, check_each, constraints_in
from pathmlm.inference.loading import Placement, open_executor
from pathmlm.inference.output import OutputFile, open_output
from pathmlm.views.frames import Drawing
from pathmlm.views.page import Section, page
from pathmlm.views.terminal import steps_view

REPORT_ROWS = 200
NO_CONSTRAINTS = ConstraintColumns()


@dataclass(frozen=True)
class Writer:
    """Writes one line for each input, to the file `path` or else to standard output."""

    model: str
    placement: Placement
    settings: Decoding
    path: Path | None = None
    overwrite: bool = False
    show: bool = False
    """Whether to draw on standard error how each text filled in."""
    constraints: ConstraintColumns = NO_CONSTRAINTS

    def generate(
        self, rows: Corpus | Iterable[Input], examples: Examples = NO_EXAMPLES, report: Path | None = None
    ) -> None:
        """A corpus is checked whole before anything is decoded. Other rows are checked and answered as they come."""

        def own() -> Iterable[RowConstraints]:
            is_constrained = isinstance(rows, Corpus) and self.constraints != NO_CONSTRAINTS
            return constraints_in(cast(Corpus, rows), self.constraints) if is_constrained else ()

        with open_executor(self.model, self.placement, identified=bool(self.path)) as executor:
            generator, total, content = Generator(executor, self.settings, examples), None, None
            if (method := generator.settings.method) in ("gibbs", "autoregressive") and (self.show or report):
                raise InputError(f"method `{method}` follows no path to draw. Leave out --show and --report.")
            if isinstance(rows, Corpus):
                total, asked, echoed = check_all(rows.inputs(), generator, own()), rows.inputs(), rows.inputs()
                read_by = rows.columns, self.constraints
                content = self.path and (generator.fingerprint, fingerprint_of(rows.shards), read_by, examples)
            else:
                asked, echoed = tee(check_each(rows, generator))
            with self._output(content) as output:
                first = [row.source for at, row in enumerate(islice(echoed, output.done)) if at < REPORT_ROWS]
                results = generator.run(generator.encode((row.source for row in asked), own()), output.done, self.show)
                for result, row in zip(self._progress(results, "Generating", total, output), echoed, strict=False):
                    self._write(output, row, result, text_of(row.source))
                    first += [row.source] * (len(first) < REPORT_ROWS)
                if report:
                    write_text(report, page(self.model, _sections(generator, first, own())))

    def fill(self, rows: Sequence[tuple[str, Input]]) -> None:
        """Each row is a text with masks, and what it follows."""
        texts, sources = [text for text, _ in rows], [row.source for _, row in rows]
        with (
            open_executor(self.model, self.placement, identified=bool(self.path)) as executor,
            self._output((fingerprint_with(executor.network, self.settings), rows)) as output,
        ):
            results = self._progress(
                fill(executor, texts, sources, self.settings, output.done), "Filling", len(rows), output
            )
            for result, (text, row) in zip(results, rows[output.done :], strict=True):
                self._write(output, row, result, text_of(row.source) or text, masked=text)

    def _output(self, content: object) -> AbstractContextManager[OutputFile]:
        """It can be continued if `content` tells its model and its rows."""
        return open_output(
            self.path, self.placement.identity(self.settings, content) if content else None, self.overwrite
        )

    def _progress(
        self, results: Iterable[Generation], label: str, total: int | None, output: OutputFile
    ) -> Iterable[Generation]:
        return tqdm(results, label, total, initial=output.done, disable=None if self.path and not self.show else True)

    def _write(self, output: OutputFile, row: Input, result: Generation, title: str, **fields: object) -> None:
        if self.show:
            Console(stderr=True).print(steps_view(title, result._drawing))
        output.write(row.line(fields | result._as_json(self.settings.n_best > 1)))


def _sections(generator: Generator, sources: list[Source], constraints: Iterable[RowConstraints]) -> list[Section]:
    """Each source's paths beside Mask-Predict's. It decodes again, since a continued run no longer has them."""

    def drawings(decoder: Generator, own: Iterable[RowConstraints] = ()) -> list[Drawing]:
        return [result._drawing for result in decoder.run(decoder.encode(sources, own), traced=True)]

    settings, texts = generator.settings, map(text_of, sources)
    if settings.method not in ("parallel", "blocks"):
        return list(map(Section, texts, drawings(generator, constraints), repeat(None)))
    kept = {name: getattr(settings, name) for name in ("method", "steps", "length", "block", "max_tokens", "stop")}
    plain = Generator(
        generator.executor, Decoding(**kept, paths=1, order="confidence", truncate=True), generator.examples
    )
    return list(map(Section, texts, drawings(generator, constraints), drawings(plain)))
