"""pathmlm generate"""

import json
import logging
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from dataclasses import replace
from itertools import islice, repeat, tee
from typing import Any

from rich.console import Console
from tqdm import tqdm

from pathmlm.cli.flags import few_shot_prefix, identity, inference_parser, opened, output_path, settings_of
from pathmlm.data.columns import Columns
from pathmlm.data.readers.shards import fingerprint_of
from pathmlm.data.rows import Corpus
from pathmlm.data.stdin import piped_sources
from pathmlm.decoding.results import Generation
from pathmlm.decoding.settings import Decoding
from pathmlm.errors import InputError, RowCount
from pathmlm.files import write_text
from pathmlm.inference.generator import Generator
from pathmlm.inference.output import Output
from pathmlm.model.network import Network
from pathmlm.views.page import Section, page
from pathmlm.views.terminal import steps_view

log = logging.getLogger(__name__)

REPORT_ROWS = 200


def main(arguments: list[str]) -> None:
    parser = inference_parser("generate", "Generate one JSON line per input, to --output or standard output.")
    parser.add_argument("--prompt", help="One source text. With neither this nor --input, lines of standard input.")
    parser.add_argument("--show", action="store_true", help="Draw on standard error how each text filled in.")
    parser.add_argument("--report", help=f"Write an HTML page with the paths of the first {REPORT_ROWS} inputs.")
    parsed = parser.parse(arguments)
    piped = parsed.input == "-" or (parsed.prompt is None and parsed.input is None and not sys.stdin.isatty())
    if (parsed.prompt is not None) + (piped or parsed.input is not None) != 1:
        raise InputError("give either --prompt TEXT or --input FILE, or pipe lines in.")
    settings, columns, prefix = (
        settings_of(Decoding, parsed),
        settings_of(Columns, parsed.columns),
        few_shot_prefix(parsed),
    )
    if settings.method == "gibbs" and (parsed.show or parsed.report):
        raise InputError("method `gibbs` follows no path to draw. Leave out --show and --report.")
    corpus = Corpus(parsed.input, columns, "columns", "test") if parsed.input and not piped else None
    path, report = output_path(parsed.output, parsed), output_path(parsed.report, parsed)
    if path and report and path.resolve() == report.resolve():
        raise InputError("--output and --report name the same file. Change one.")
    with opened(parsed) as (network, spread), ExitStack() as stack:
        if piped:  # each line is answered before the next is awaited, unless a batch size is given
            batches = any(word.startswith("--batch_size") for word in arguments)
            settings = settings if batches else replace(settings, batch_size=1)
        generator, total = Generator(network, settings, spread), None
        numbered: Callable[[], Iterable[tuple[int, str]]] = corpus.sources if corpus else lambda: [(1, parsed.prompt)]
        if piped:
            sources, echoed = tee(_checked(piped_sources(columns), generator, prefix))
        else:
            total = _check_all(numbered, generator, prefix)
            sources, echoed = (text for _, text in numbered()), (text for _, text in numbered())
        resumable = (
            identity(parsed, f"{network.fingerprint} {fingerprint_of(corpus.shards)}") if corpus and path else None
        )
        output = stack.enter_context(Output(path, resumable, parsed.overwrite, settings.batch_size))
        first = [text for _, text in islice(numbered(), min(output.done, REPORT_ROWS))]
        results = generator.run((prefix + source for source in sources), output.done, parsed.show)
        shown = tqdm(
            results, "Generating", total, initial=output.done, disable=None if path and not parsed.show else True
        )
        for result, source in zip(shown, islice(echoed, output.done, None), strict=False):
            if parsed.show:
                Console(stderr=True).print(steps_view(source, result._drawing))
            output.write(_line(source, result))
            first += [source] * (len(first) < REPORT_ROWS)
        if report:
            write_text(report, page(parsed.model, list(_sections(network, generator, first, prefix))))


def _line(source: str, result: Generation) -> str:
    fields: dict[str, Any] = {name: getattr(result, name) for name in ("text", "score", "passes", "path")}
    return json.dumps({"source": source, **fields}, ensure_ascii=False)


def _check_all(numbered: Callable[[], Iterable[tuple[int, str]]], generator: Generator, prefix: str) -> int:
    empty = RowCount()

    def seen() -> Iterator[tuple[int, str]]:
        for number, text in numbered():
            empty.see(number, not text.strip())
            yield number, prefix + text

    generator.check(seen())
    if empty and empty.total > 1:
        log.warning("%s have an empty source. Each still gets its line.", empty)
    return empty.total


def _checked(numbered: Iterable[tuple[int, str]], generator: Generator, prefix: str) -> Iterator[str]:
    for number, text in numbered:
        generator.check([(number, prefix + text)])
        yield text


def _sections(network: Network, generator: Generator, sources: list[str], prefix: str) -> Iterator[Section]:
    """Decodes again, since a continued run no longer has the first rows' paths."""
    prompts, settings = [prefix + source for source in sources], generator.settings
    ours = [result._drawing for result in generator.run(prompts, traced=True)]
    if settings.method not in ("parallel", "blocks"):
        return map(Section, sources, ours, repeat(None))
    kept = {name: getattr(settings, name) for name in ("method", "steps", "length", "block", "max_tokens", "stop")}
    plain = Generator(network, Decoding(**kept, order="confidence", truncate=True), generator.spread)
    return map(Section, sources, ours, (result._drawing for result in plain.run(prompts, traced=True)))
