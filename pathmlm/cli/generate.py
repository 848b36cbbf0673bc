"""pathmlm generate"""

import sys

from pathmlm.cli.flags import inference_parser, output_paths, placement_of, settings_of
from pathmlm.data.schema.columns import Columns, ConstraintColumns
from pathmlm.decoding.config import Decoding
from pathmlm.errors import InputError

EXAMPLE = 'pathmlm generate runs/mine --prompt "Oslo, Monday, rain, 12" --steps 4'
USUAL = """prompt input output overwrite columns.source steps paths lengths n_best temperature include exclude length
    max_tokens truncate batch_size device devices precision show report"""


def main(arguments: list[str]) -> None:
    parser = inference_parser("generate", "Generate one JSON line per input, to --output or standard output.")
    parser.add_argument("--prompt", help="One source text. With neither this nor --input, lines of standard input.")
    parser.add_argument("--show", action="store_true", help="Draw on standard error how each text filled in.")
    parser.add_argument("--report", help="Write an HTML page with the paths of the first 200 inputs.")
    parser.add_class_arguments(ConstraintColumns, "constraints")
    parser.offer_help(arguments, EXAMPLE, USUAL)
    parsed = parser.parse(arguments)
    piped = parsed.input == "-" or (parsed.prompt is None and parsed.input is None and not sys.stdin.isatty())
    if (parsed.prompt is not None) + (piped or parsed.input is not None) != 1:
        raise InputError("give either --prompt TEXT or --input FILE, or pipe lines in.")
    if piped:  # each line is answered before the next is awaited, unless a batch size is given
        parsed.batch_size = parsed.batch_size or 1
    settings, columns = settings_of(Decoding, parsed), settings_of(Columns, parsed.columns)
    if (constraints := settings_of(ConstraintColumns, parsed.constraints)) != ConstraintColumns() and (
        piped or not parsed.input
    ):
        raise InputError("--constraints.* name columns of an --input file. For one text, give --include and the like.")
    from pathmlm.inference.inputs import few_shot_examples, rows_to_answer
    from pathmlm.inference.writing import Writer

    examples = few_shot_examples(parsed.model, parsed.examples, parsed.shots, columns)
    rows, (output, report) = rows_to_answer(parsed.model, parsed.prompt, parsed.input, columns), output_paths(parsed)
    writer = Writer(parsed.model, placement_of(parsed), settings, output, parsed.overwrite, parsed.show, constraints)
    writer.generate(rows, examples, report)
