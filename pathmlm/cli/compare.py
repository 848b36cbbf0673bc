"""pathmlm compare"""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from jsonargparse import Namespace

from pathmlm.cli.flags import add_device_flags, add_settings_flags, output_paths, placement_of, settings_of
from pathmlm.data.schema.columns import Columns
from pathmlm.decoding.config import Decoding
from pathmlm.errors import InputError, at_least, refuse
from pathmlm.evaluation.report import versions
from pathmlm.files import write_text
from pathmlm.inference.journal import journal_of
from pathmlm.parser import Parser

if TYPE_CHECKING:
    from pathmlm.data.schema.roles import Row
    from pathmlm.evaluation.comparison.outputs import ModelSystem, Outputs

EXAMPLE = "pathmlm compare runs/teacher runs/student --input test.jsonl --steps 2,4 --report comparison.html"
USUAL = "input steps limit format output report overwrite metric lowercase batch_size device precision"
FORMATS = {".json": "json", ".md": "markdown", ".tex": "latex", ".txt": "text"}
"""The table's formats, by a file's ending."""


def main(arguments: list[str]) -> None:
    parser = Parser(prog="pathmlm compare", description="Quality, passes and seconds, beside the first system's.")
    parser.add_argument(
        "systems",
        nargs="+",
        help="Each a model, with any flags of `generate` as in MODEL,paths=3,name=ours; or a file of texts in the "
        "input's order: the output of `generate`, or one text a line.",
    )
    parser.add_argument("--input", required=True, help="Sources with their references, as for `eval`.")
    parser.add_argument("--steps", default="", help="Such as 1,2,4,8: a row for each, for every masked LM.")
    parser.add_argument("--limit", type=int, help="Use only the first rows.")
    parser.add_argument("--format", choices=list(FORMATS.values()), default="text", help="Of standard output.")
    parser.add_argument(
        "--output", help=f"Also write a file that ends in {', '.join(FORMATS)}. An interrupted command then continues."
    )
    parser.add_argument("--report", help="Write an HTML page: charts, and the rows where the systems differ most.")
    parser.add_argument("--overwrite", action="store_true", help="Replace those files if they exist.")
    parser.add_argument("--metric", action="append", default=[], help="Your own metric of the texts: module.function.")
    parser.add_argument("--bleu_tokenizer", help="One of sacreBLEU's, such as zh. Default: chosen from the references.")
    parser.add_argument("--lowercase", action="store_true", help="Let BLEU ignore case.")
    parser.add_argument("--batch_size", type=int, help="As for `generate`, for every model.")
    add_device_flags(parser)
    parser.add_class_arguments(Columns, "columns")
    parser.offer_help(arguments, EXAMPLE, USUAL)
    parsed = parser.parse(arguments)
    refuse(at_least(1, parsed, "limit", "batch_size", prefix="--"))
    if not re.fullmatch(r"[\d, ]*", parsed.steps.strip("[]")):
        raise InputError(f"--steps takes numbers such as 1,2,4,8, not '{parsed.steps}'.")
    if parsed.output and Path(parsed.output).suffix not in FORMATS:
        raise InputError(f"--output must end in {', '.join(FORMATS)}. A page is written by --report.")
    _run(parsed)


def _run(parsed: Namespace) -> None:
    from pathmlm.data.schema.rows import read_references
    from pathmlm.evaluation.comparison.outputs import Outputs, is_file_of_texts
    from pathmlm.evaluation.comparison.report import comparison_page, formatted
    from pathmlm.evaluation.comparison.scores import compare
    from pathmlm.evaluation.metrics import bleu_tokenizer, own_metrics

    names = [name for name, *_ in map(_split, parsed.systems)]
    path, page = output_paths(parsed, list(FORMATS), [name for name in names if is_file_of_texts(name)])
    columns = _columns([name for name in names if not is_file_of_texts(name)], parsed)
    rows = read_references(parsed.input, columns)[: parsed.limit]
    own = own_metrics(parsed.metric, "--metric")
    outputs: list[Outputs] = []
    bleu_tokenizer([row.targets for row in rows], parsed.bleu_tokenizer)
    systems = [_system(system, parsed, rows, columns) for system in parsed.systems]  # all are checked first
    for system in systems:
        outputs += [system] if isinstance(system, Outputs) else system.outputs(path and journal_of(path))
    comparison = compare(outputs, rows, parsed.bleu_tokenizer, parsed.lowercase, own)
    comparison |= {"input": parsed.input, "versions": versions()}
    print(formatted(comparison, parsed.format), end="")
    if page:
        write_text(page, comparison_page(comparison, parsed.input))
    if path:
        write_text(path, formatted(comparison, FORMATS[path.suffix]))
        journal_of(path).unlink(missing_ok=True)


def _columns(models: Sequence[str], parsed: Namespace) -> Columns:
    """How to read the input: as the flags say, and else as the models were trained."""
    from pathmlm.evaluation.comparison.outputs import TABLES
    from pathmlm.inference.inputs import columns_for

    refuse(f"no such file: {name}. Check the path." for name in models if Path(name).suffix in (".txt", *TABLES))
    given = settings_of(Columns, parsed.columns)
    stored = {own: model for model in models if (own := columns_for(model, parsed.input, given)) != given}
    if len(stored) > 1:
        raise InputError(
            f"{' and '.join(stored.values())} were trained on different columns. Give --columns.source and "
            "--columns.target for all, or compare the files that `generate` writes for each."
        )
    return next(iter(stored), given)


def _split(system: str) -> list[str]:
    """The model or file, then its `key=value` settings."""
    return [system] if Path(system).exists() else re.split(r",\s*(?=\w+=)", system)


def _system(system: str, parsed: Namespace, rows: Sequence["Row"], columns: Columns) -> "Outputs | ModelSystem":
    from pathmlm.evaluation.comparison.outputs import ModelSystem, is_file_of_texts, read_outputs

    (model, *settings), parser = _split(system), Parser(prog=system)
    parser.add_argument("--name", default=system)
    if is_file := is_file_of_texts(model):
        refuse(f"{model} holds texts, so `{one}` does not apply." for one in settings if not one.startswith("name="))
    add_device_flags(parser)
    add_settings_flags(parser, Decoding)
    parser.set_defaults({name: parsed[name] for name in ("device", "precision", "compile", "batch_size")})
    try:
        own = parser.parse([{"compile=true": "--compile"}.get(setting, f"--{setting}") for setting in settings])
        if is_file:
            return read_outputs(own.name, Path(model), rows, parsed.input, columns)
        placement, steps = placement_of(own, model), re.findall(r"\d+", parsed.steps)
        return ModelSystem(own.name, model, placement, settings_of(Decoding, own), list(map(int, steps)), rows)
    except InputError as error:
        raise InputError(str(error) if is_file else f"in {system}: {error}") from error
