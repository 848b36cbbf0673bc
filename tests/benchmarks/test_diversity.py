import pytest
from nltk.translate.bleu_score import corpus_bleu

from benchmarks.common.diversity import reference_bleu, self_bleu, unique_ngrams
from tests.tiny import ROWS

TEXTS = [row["references"][i % 4].split()[: 3 + i % 9] for i, row in enumerate(ROWS[:60])]


def test_both_bleus_equal_nltks():
    samples, references = TEXTS[:25], TEXTS[25:]
    others = [samples[:i] + samples[i + 1 :] for i in range(25)]
    assert 5 < self_bleu(samples) == pytest.approx(100 * corpus_bleu(others, samples))
    assert reference_bleu(samples, references) == pytest.approx(100 * corpus_bleu([references] * 25, samples))


def test_unique_ngrams_are_those_that_no_reference_holds():
    assert unique_ngrams([list("abcab")], [list("xab"), list("c")], 2) == 50
