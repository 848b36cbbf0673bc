"""pathmlm fill"""

from pathmlm.cli.flags import inference_parser, output_paths, placement_of, settings_of
from pathmlm.data.schema.columns import Columns
from pathmlm.decoding.config import Decoding
from pathmlm.errors import InputError

EXAMPLE = 'pathmlm fill distilbert/distilroberta-base --prompt "The <mask>{1,3} sat down." --n_best 3'
USUAL = "prompt source input output overwrite steps paths n_best temperature exclude device precision show"


def main(arguments: list[str]) -> None:
    parser = inference_parser(
        "fill", "Fill each mask token with one token, and a gap such as <mask>{1,5} with as many as suit it best."
    )
    parser.add_argument("--prompt", help="One text with masks. An --input has them in its column `text`.")
    parser.add_argument("--source", help="What the texts follow, for a model of pairs. Default: the column `source`.")
    parser.add_argument("--show", action="store_true", help="Draw on standard error how each text filled in.")
    parser.offer_help(arguments, EXAMPLE, USUAL)
    parsed = parser.parse(arguments)
    if (parsed.prompt is None) == (parsed.input is None):
        raise InputError("give either --prompt TEXT or --input FILE.")
    if parsed.examples or parsed.shots:
        raise InputError("--examples and --shots do not apply to infilling. Write the examples into the text.")
    settings, columns = settings_of(Decoding, parsed), settings_of(Columns, parsed.columns)
    from pathmlm.data.schema.roles import Input
    from pathmlm.inference.inputs import texts_to_fill
    from pathmlm.inference.writing import Writer

    writer = Writer(
        parsed.model, placement_of(parsed), settings, output_paths(parsed)[0], parsed.overwrite, parsed.show
    )
    if parsed.input is None:
        writer.fill([(parsed.prompt, Input(1, parsed.source or "", {}))])
    else:
        writer.fill(texts_to_fill(parsed.input, columns, parsed.source))
