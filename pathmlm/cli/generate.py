"""pathmlm generate"""

import json
from dataclasses import asdict

from tqdm import tqdm

from pathmlm.api import open_network
from pathmlm.cli.inference import inference_parser, output_file, settings_of
from pathmlm.data.rows import Columns, read_sources
from pathmlm.decoding.generation import generate
from pathmlm.decoding.settings import Decoding
from pathmlm.errors import InputError


def main(arguments: list[str]) -> None:
    parser = inference_parser("generate", "Generate one JSON line per input, to --output or standard output.")
    parser.add_argument("--prompt", help="One source text.")
    parsed = parser.parse(arguments)
    if (parsed.prompt is None) == (parsed.input is None):
        raise InputError("give either --prompt TEXT or --input FILE.")
    settings = settings_of(Decoding, parsed)
    sources = [parsed.prompt]
    if parsed.input is not None:
        sources = read_sources(parsed.input, settings_of(Columns, parsed.columns), "columns", "test")
    with output_file(parsed) as file:
        results = generate(open_network(parsed.model, parsed.device, parsed.precision), sources, settings)
        shown = tqdm(results, "Generating", len(sources), disable=None if file else True)
        for source, result in zip(sources, shown, strict=True):
            print(json.dumps({"source": source, **asdict(result)}, ensure_ascii=False), file=file, flush=True)
