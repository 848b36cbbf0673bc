"""How varied and how fluent a set of samples is, as Wang and Cho (2019) measure it. Texts are split at spaces."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import torch

Words = Sequence[str]


def ngrams(words: Words, n: int) -> list[tuple[str, ...]]:
    return [tuple(words[start : start + n]) for start in range(len(words) - n + 1)]


def self_bleu(samples: Sequence[Words]) -> float:
    """Corpus BLEU of each sample against all the others, from 0 to 100. Lower is more varied."""
    return _bleu(samples, (_Pool([*samples[:i], *samples[i + 1 :]], sample) for i, sample in enumerate(samples)))


def reference_bleu(samples: Sequence[Words], references: Sequence[Words]) -> float:
    """Corpus BLEU with all the references for every sample."""
    return _bleu(samples, [_Pool(references)] * len(samples))


def unique_ngrams(samples: Sequence[Words], references: Sequence[Words], n: int) -> float:
    """The per cent of the samples' n-grams that no reference holds."""
    known = {ngram for reference in references for ngram in ngrams(reference, n)}
    own = [ngram for sample in samples for ngram in ngrams(sample, n)]
    return 100 * sum(ngram not in known for ngram in own) / max(1, len(own))


@torch.no_grad()
def perplexity(texts: Sequence[str], model: Any, tokenizer: Any) -> float:
    """Per token under a causal model, each text after the start token."""
    rows = [torch.tensor([[tokenizer.bos_token_id, *ids]]) for ids in tokenizer(list(texts))["input_ids"] if ids]
    losses = [float(model(row.to(model.device), labels=row.to(model.device)).loss) * (row.numel() - 1) for row in rows]
    return math.exp(sum(losses) / sum(row.numel() - 1 for row in rows))


class _Pool:
    """The most that any reference has of each n-gram (of `sample`, if given), and the references' lengths."""

    def __init__(self, references: Sequence[Words], sample: Words | None = None) -> None:
        self.lengths, self.most = {len(reference) for reference in references}, Counter[tuple[str, ...]]()
        words = None if sample is None else set(sample)
        for reference in references:
            found = (g for n in range(1, 5) for g in ngrams(reference, n) if words is None or g[0] in words)
            for ngram, count in Counter(found).items():
                self.most[ngram] = max(self.most[ngram], count)


def _bleu(samples: Sequence[Words], pools: Iterable[_Pool]) -> float:
    """Unsmoothed. The libraries would count a pool of thousands of references again for every sample."""
    matched, total, closest = [0] * 4, [0] * 4, 0
    for sample, pool in zip(samples, pools, strict=True):
        closest += min(pool.lengths, key=lambda length: (abs(length - len(sample)), length))
        for n in range(4):
            own = Counter(ngrams(sample, n + 1))
            matched[n] += sum(min(count, pool.most[ngram]) for ngram, count in own.items())
            total[n] += max(1, own.total())
    if not all(matched):
        return 0.0
    brevity = min(0.0, 1 - closest / sum(map(len, samples)))
    return 100 * math.exp(brevity + sum(math.log(m / t) for m, t in zip(matched, total, strict=True)) / 4)
