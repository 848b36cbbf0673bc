"""pathmlm fill"""

from contextlib import ExitStack

from rich.console import Console
from tqdm import tqdm

from pathmlm.cli.flags import inference_parser, output_path, placed, settings_of
from pathmlm.data.schema.columns import Columns
from pathmlm.data.schema.prompts import text_of
from pathmlm.data.schema.roles import Input
from pathmlm.decoding.config import Decoding
from pathmlm.errors import InputError
from pathmlm.inference.generator import fingerprint_with
from pathmlm.inference.infilling import fill
from pathmlm.inference.inputs import texts_to_fill
from pathmlm.inference.loading import open_executor
from pathmlm.inference.output import Output
from pathmlm.inference.resuming import identity
from pathmlm.randomness import seed_at
from pathmlm.views.terminal import steps_view


def main(arguments: list[str]) -> None:
    parser = inference_parser(
        "fill", "Fill each mask token with one token, and a gap such as <mask>{1,5} with as many as suit it best."
    )
    parser.add_argument("--prompt", help="One text with masks. An --input has them in its column `text`.")
    parser.add_argument("--source", help="What the texts follow, for a model of pairs. Default: the column `source`.")
    parser.add_argument("--show", action="store_true", help="Draw on standard error how each text filled in.")
    parsed = parser.parse(arguments)
    if (parsed.prompt is None) == (parsed.input is None):
        raise InputError("give either --prompt TEXT or --input FILE.")
    if parsed.examples or parsed.shots:
        raise InputError("--examples and --shots do not apply to infilling. Write the examples into the text.")
    settings, path = settings_of(Decoding, parsed), output_path(parsed.output, parsed)
    if parsed.input is None:
        rows = [(parsed.prompt, Input(1, parsed.source or "", {}))]
    else:
        rows = texts_to_fill(parsed.input, settings_of(Columns, parsed.columns), parsed.source)
    with ExitStack() as stack:
        placement = stack.enter_context(placed(parsed, path))
        executor = stack.enter_context(open_executor(parsed.model, placement, identified=bool(path)))
        content = f"{fingerprint_with(executor.network, settings)} {seed_at(repr(rows))}"
        resumable = identity(content, *parser.flags_and_defaults(parsed)) if path else None
        output = stack.enter_context(Output(path, resumable, parsed.overwrite))
        results = fill(executor, [text for text, _ in rows], [row.source for _, row in rows], settings, output.done)
        shown = tqdm(results, "Filling", len(rows), initial=output.done, disable=None if path else True)
        for result, (text, row) in zip(shown, rows[output.done :], strict=True):
            if parsed.show:
                Console(stderr=True).print(steps_view(text_of(row.source) or text, result._drawing))
            output.write(row.line({"masked": text} | result._as_json(settings.n_best > 1)))
