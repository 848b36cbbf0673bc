"""The sections of `generate --report`: each input's paths, beside Mask-Predict's."""

from itertools import repeat

from pathmlm.data.schema.prompts import Source, text_of
from pathmlm.decoding.config import Decoding
from pathmlm.inference.generator import Generator
from pathmlm.views.frames import Drawing
from pathmlm.views.page import Section


def sections(generator: Generator, sources: list[Source]) -> list[Section]:
    """Decodes again, since a continued run no longer has the first rows' paths."""

    def drawings(decoder: Generator) -> list[Drawing]:
        return [result._drawing for result in decoder.run(decoder.encode(sources), traced=True)]

    settings, texts = generator.settings, map(text_of, sources)
    if settings.method not in ("parallel", "blocks"):
        return list(map(Section, texts, drawings(generator), repeat(None)))
    kept = {name: getattr(settings, name) for name in ("method", "steps", "length", "block", "max_tokens", "stop")}
    plain = Generator(generator.executor, Decoding(**kept, order="confidence", truncate=True), generator.examples)
    return list(map(Section, texts, drawings(generator), drawings(plain)))
