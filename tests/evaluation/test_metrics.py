import random
from itertools import zip_longest
from statistics import fmean, stdev

import pytest
import sacrebleu
from torchmetrics.functional.text import rouge_score

from pathmlm.evaluation.metrics import generation_metrics, resamples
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
    drawn = [
        sacrebleu.corpus_chrf([texts[at] for at in rows], list(zip_longest(*(references[at] for at in rows)))).score
        for rows in resamples(40, 20)
    ]
    assert ours["chrf_stderr"] == pytest.approx(stdev(drawn), rel=0.35)
    for name in ("rouge1", "rouge2", "rougeL"):
        found = (rouge_score(*row, use_stemmer=True, rouge_keys=name) for row in zip(texts, references, strict=True))
        rows = [100 * float(one[f"{name}_fmeasure"]) for one in found]
        assert ours[name] == pytest.approx(fmean(rows), abs=1e-4)
        assert ours[f"{name}_stderr"] == pytest.approx(stdev(rows) / 40**0.5, rel=0.1)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("Mr. J. Berg won 1.5 games.", " Rain fell."),
        ('He said "go home!"', " Rain fell."),
        ("今天下雨。", "图书馆闭馆。"),
    ],
)
def test_rouge_lsum_does_not_mind_the_order_of_sentences(first, second):
    swapped = generation_metrics([f"{second} {first}"], [[first + second]], errors=False)
    assert swapped["rougeLsum"] == pytest.approx(100) and swapped["rougeL"] < 80


def test_rouge_lsum_minds_the_order_within_a_sentence():
    found = generation_metrics(["Berg won, said Mr."], [["Said Mr. Berg won"]], errors=False)
    assert found["rougeLsum"] == found["rougeL"] == pytest.approx(50)
