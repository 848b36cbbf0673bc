"""Texts with a fixed start or end, with phrases that they must hold, and without words that they must not."""

from collections.abc import Sequence
from functools import cached_property, partial
from itertools import chain, islice

import numpy as np
import regex
import torch
from torch import Tensor

from pathmlm.decoding.config import Decoding
from pathmlm.decoding.search.state import Start
from pathmlm.decoding.search.trace import DecodingPath
from pathmlm.errors import InputError
from pathmlm.model.network import Network
from pathmlm.model.packed.packing import Sources, first, lengths_of, pad
from pathmlm.model.projection import Prediction
from pathmlm.model.runtime.transfer import download, to_device, upload
from pathmlm.text.languages import UNSPACED
from pathmlm.text.layout import Layout
from pathmlm.text.tokenizer import Ids

JOINS_ON = regex.compile(
    r"[.,;:!?%\p{Pe}\p{Pf}\u2026](?![\p{L}\p{N}])|['\u2019](s|t|d|m|ll|re|ve)\b|[\u3000-\u303f\uff00-\uff65]"
)
"""The start of a phrase that follows a word with no space: closing punctuation, or an ending such as 's."""


NOT_OFFERED = -30.0
"""The log-probability of a span that is not among a position's best."""


class GivenTokens:
    """The start, the end and the phrases. They stand in the target from the first step, and are never masked."""

    def __init__(self, layout: Layout, settings: Decoding, source: Ids = ()) -> None:
        """What stands in the `source` may be copied from it."""
        self.layout, self.source = layout, source
        self.start, self.end = self._tokens(settings.starts_with, first=True), self._tokens(settings.ends_with)
        fixed = f"{settings.starts_with}\n{settings.ends_with}"
        missing = [one for one in dict.fromkeys(settings.include) if not whole_words([one], 0).search(fixed)]
        self.phrases = [self._tokens(phrase) for phrase in missing]
        self.count = len(self.start) + len(self.end) + sum(map(len, self.phrases))

    def framed(self, blank: Ids) -> Ids:
        """Put the start and the end into a blank, whose last token is the closing one or a mask for it."""
        if not self.count:
            return blank
        closing = self.layout.sep_id if self.end else blank[-1]
        return (*self.start, *blank[len(self.start) : -1 - len(self.end)], *self.end, closing)

    def placed(self, target: Ids, logp: np.ndarray) -> Ids:
        """The target with the phrases, given their slots' log-probabilities [positions, slots]."""
        stop, offsets = len(target) - 1 - len(self.end), np.cumsum([0, *map(len, self.phrases)])
        # For each position, from the last one back, and each set of phrases: the best way to place them from there on.
        best: dict[int, dict[frozenset[int], tuple[float, Ids]]] = {stop: {frozenset(): (0.0, ())}}
        for at in range(stop - 1, len(self.start) - 1, -1):
            best[at] = {placed: (total, (target[at], *rest)) for placed, (total, rest) in best[at + 1].items()}
            for index, phrase in enumerate(self.phrases):
                for placed, (total, rest) in best.get(at + len(phrase), {}).items():
                    total += sum(logp[at + i, offsets[index] + i] for i in range(len(phrase)))
                    if index not in placed and total > best[at].get(placed | {index}, (-np.inf,))[0]:
                        best[at][placed | {index}] = total, phrase + rest
        return self.start + best[len(self.start)][frozenset(range(len(self.phrases)))][1] + target[stop:]

    def _tokens(self, text: str, first: bool = False) -> Ids:
        if not text.strip():
            return ()
        if first:
            tokens = self.layout.codec.fragment(" " * (not self.layout.chat_template) + text.strip(), self.source, True)
        else:
            joins = text[0].isspace() or JOINS_ON.match(text) or UNSPACED.match(text)
            tokens = self.layout.codec.fragment(" " * (not joins) + text.rstrip(), self.source)
        if self.layout.tokenizer.unk_token_id in tokens:
            raise InputError(f"the model's tokenizer cannot write {text.strip()!r}. Change it.")
        return tokens


@torch.no_grad()
def with_phrases(
    network: Network, sources: Sources, given: Sequence[GivenTokens], starts: Sequence[Start]
) -> list[Start]:
    """Place each source's `given` phrases where their slots' log-probabilities, from one pass, add up to most."""
    if not any(one.phrases for one in given):
        return list(starts)
    targets, device = [target for start in starts for target in (start.target, *start.rivals)], network.device
    source_index = np.array([start.source for start in starts]).repeat([1 + len(start.rivals) for start in starts])
    wanted = upload(pad([list(chain.from_iterable(given[source].phrases)) for source in source_index]), device)
    tokens = torch.from_numpy(pad(targets))

    def reader(prediction: Prediction, cells: Tensor) -> dict[str, Tensor]:
        columns = prediction.columns_of(wanted[cells // tokens.shape[1]])
        return {"logp": prediction.logp.gather(1, columns.clamp(min=0)).masked_fill(columns < 0, NOT_OFFERED)}

    masked = (tokens == network.layout.mask_id) & torch.from_numpy(first(lengths_of(targets), tokens.shape[1]))
    batch = sources.pack(source_index, lengths_of(targets), tokens.shape[1])
    output = network(
        to_device(batch.with_targets(tokens).reading(masked, int(masked.sum())), device), reader, sources.cache
    )
    found = zip(source_index, targets, download(output.values["logp"])[0], strict=True)
    placed = (given[source].placed(target, logp) for source, target, logp in found)
    return [start._replace(target=next(placed), rivals=tuple(islice(placed, len(start.rivals)))) for start in starts]


class ExcludedWords:
    """A word that is one token is never written. One of several can only be found in the finished text."""

    def __init__(self, layout: Layout, settings: Decoding) -> None:
        self.layout, self.words = layout, settings.exclude
        self.pattern = whole_words(settings.exclude, regex.IGNORECASE)
        for given in (settings.starts_with, settings.ends_with, *settings.include) if self.words else ():
            if found := self.pattern.search(given):
                raise InputError(f"{found[0]!r} is excluded, but {given!r} must be in the text. Drop one of them.")

    @cached_property
    def tokens(self) -> list[int]:
        forms = [f" {form(word.strip())}" for word in self.words for form in (str, str.lower, str.upper, str.title)]
        return sorted({ids[0] for ids in self.layout.encode(forms) if len(ids) == 1})

    def culprit(self, candidate: DecodingPath) -> int | None:
        """The longest generated token in an excluded word, if the text has one."""
        tokens, text_of = candidate.tokens, partial(self.layout.codec.added, (), source=candidate.source)
        spans = [found.span() for found in self.pattern.finditer(text_of(tokens))] if self.words else []
        if not spans:
            return None
        ends = [len(text_of(tokens[:count])) for count in range(len(tokens) + 1)]
        inside = [at for at in candidate.free if any(ends[at] < stop and start < ends[at + 1] for start, stop in spans)]
        return tokens[max(inside, key=lambda at: ends[at + 1] - ends[at])] if inside else None


def whole_words(words: Sequence[str], flags: int) -> regex.Pattern:
    """A pattern for any of the words, standing whole. In a script without spaces, any occurrence counts."""
    stripped = [word.strip() for word in words]
    edges = [("", "") if UNSPACED.search(word) else (r"(?<!\w)", r"(?!\w)") for word in stripped]
    return regex.compile(
        "|".join(f"{a}{regex.escape(word)}{b}" for word, (a, b) in zip(stripped, edges, strict=True)), flags
    )
