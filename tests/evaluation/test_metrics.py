import random
from itertools import zip_longest
from statistics import fmean, stdev

import pytest
import sacrebleu
from rouge_score.rouge_scorer import RougeScorer

from pathmlm.evaluation.metrics import ROUGES, generation_metrics
from tests.tiny import ROWS


def test_metrics_equal_their_reference_libraries_with_uneven_references():
    rng = random.Random(0)
    references = [rng.sample(row["references"], rng.randint(1, 4)) for row in ROWS[:40]]
    texts = [" ".join(w for w in rng.choice(row["references"]).split() if rng.random() < 0.8) for row in ROWS[:40]]
    texts = ["", *(text.lower() for text in texts[1:20]), *texts[20:]]
    ours, streams = generation_metrics(texts, references), list(zip_longest(*references))
    assert ours["bleu"] == pytest.approx(sacrebleu.corpus_bleu(texts, streams).score)
    assert ours["bleu_lowercase"] == pytest.approx(sacrebleu.corpus_bleu(texts, streams, lowercase=True).score)
    assert ours["bleu_lowercase"] > ours["bleu"]
    assert ours["chrf"] == pytest.approx(sacrebleu.corpus_chrf(texts, streams).score)
    scorer = RougeScorer(ROUGES, use_stemmer=True)
    for name in ROUGES:
        rows = [100 * scorer.score_multi(own, text)[name].fmeasure for text, own in zip(texts, references, strict=True)]
        assert ours[name] == pytest.approx(fmean(rows), abs=1e-4)
        assert ours[f"{name}_stderr"] == pytest.approx(stdev(rows) / 40**0.5, rel=0.1)
