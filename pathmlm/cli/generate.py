"""pathmlm generate"""

import sys
from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import replace
from itertools import islice, tee

from rich.console import Console
from tqdm import tqdm

from pathmlm.cli.flags import inference_parser, output_path, placed, settings_of
from pathmlm.data.readers.shards import fingerprint_of
from pathmlm.data.schema.columns import Columns
from pathmlm.data.schema.prompts import text_of
from pathmlm.data.schema.roles import Input
from pathmlm.data.schema.rows import Corpus
from pathmlm.data.schema.stdin import piped_inputs
from pathmlm.decoding.config import Decoding
from pathmlm.errors import InputError
from pathmlm.files import write_text
from pathmlm.inference.generator import Generator
from pathmlm.inference.inputs import check_all, check_each, few_shot_examples
from pathmlm.inference.loading import open_executor
from pathmlm.inference.output import Output
from pathmlm.inference.report import sections
from pathmlm.inference.resuming import identity
from pathmlm.views.page import page
from pathmlm.views.terminal import steps_view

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
    settings, columns = settings_of(Decoding, parsed), settings_of(Columns, parsed.columns)
    examples = few_shot_examples(parsed.examples, parsed.shots, columns)
    if piped:  # each line is answered before the next is awaited, unless a batch size is given
        settings = replace(settings, batch_size=settings.batch_size or 1)
    corpus = Corpus(parsed.input, columns, "columns", "test") if parsed.input and not piped else None
    path, report = output_path(parsed.output, parsed), output_path(parsed.report, parsed)
    if path and report and path.resolve() == report.resolve():
        raise InputError("--output and --report name the same file. Change one.")

    def inputs() -> Iterable[Input]:
        return corpus.inputs() if corpus else [Input(1, parsed.prompt, {})]

    with ExitStack() as stack:
        placement = stack.enter_context(placed(parsed, path))
        executor = stack.enter_context(open_executor(parsed.model, placement, identified=bool(path)))
        generator = Generator(executor, settings, examples)
        if (method := generator.settings.method) in ("gibbs", "autoregressive") and (parsed.show or parsed.report):
            raise InputError(f"method `{method}` follows no path to draw. Leave out --show and --report.")
        total = None if piped else check_all(inputs(), generator)
        asked, echoed = tee(check_each(piped_inputs(columns), generator)) if piped else (inputs(), inputs())
        content = corpus and path and f"{generator.fingerprint} {fingerprint_of(corpus.shards)}"
        resumable = identity(content, *parser.flags_and_defaults(parsed)) if content else None
        output = stack.enter_context(Output(path, resumable, parsed.overwrite))
        first = [row.source for row in islice(inputs(), min(output.done, REPORT_ROWS))]
        results = generator.run(generator.encode(row.source for row in asked), output.done, parsed.show)
        shown = tqdm(
            results, "Generating", total, initial=output.done, disable=None if path and not parsed.show else True
        )
        for result, row in zip(shown, islice(echoed, output.done, None), strict=False):
            if parsed.show:
                Console(stderr=True).print(steps_view(text_of(row.source), result._drawing))
            output.write(row.line(result._as_json(settings.n_best > 1)))
            first += [row.source] * (len(first) < REPORT_ROWS)
        if report:
            write_text(report, page(parsed.model, sections(generator, first)))
