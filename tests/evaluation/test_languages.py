"""Metrics and rewards outside English."""

import pytest
import sacrebleu
from rouge_score.rouge_scorer import RougeScorer

from pathmlm import InputError
from pathmlm.evaluation.harness.questions import task_definition
from pathmlm.evaluation.metrics import GENERATION_METRICS, OVERLAP_METRICS, generation_metrics, rouge_scores, signatures
from pathmlm.evaluation.report import signature_lines
from pathmlm.training.stages.rewards import REWARDS

# A text, a near miss, and BLEU's tokeniser.
TEXTS = [
    ("图书馆周一闭馆。", "图书馆周二闭馆。", "zh"),
    ("としょかんは月曜日に休みです。", "としょかんは火曜日に休みです。", "char"),
    ("ห้องสมุดปิดวันจันทร์", "ห้องสมุดปิดวันศุกร์", "char"),
    ("도서관은 월요일에 문을 닫습니다.", "도서관은 화요일에 문을 닫습니다.", "13a"),
    ("Библиотека закрыта по вторникам.", "Библиотека закрыта по пятницам.", "13a"),
    ("पुस्तकालय सोमवार को बंद है", "पुस्तकालय सोमवार की बंद है", "13a"),
    ("المكتبة مغلقة يوم الاثنين", "المكتبة مغلقة يوم الخميس", "13a"),
    ("Tôi yêu má của tôi.", "Tôi yêu mà của tôi.", "13a"),
    ("Добрый день", "Добрый вечер", "13a"),
]


def short_answer(text, answer):
    question = {"answers": [answer]}
    return task_definition([question])["process_results"](question, [text])


@pytest.mark.parametrize(("text", "near", "tokenizer"), TEXTS)
def test_the_reference_scores_100_and_a_near_miss_less(text, near, tokenizer, caplog):
    assert generation_metrics([text], [[text]], errors=False) == pytest.approx(
        dict.fromkeys(GENERATION_METRICS, 100) | {"repeating": 0}
    )
    missed = generation_metrics([near], [[text]], errors=False, sources=[text])
    assert (
        max(missed[name] for name in OVERLAP_METRICS) < 100
        and min(missed[name] for name in ("bleu", "chrf", "rouge1", "rougeL")) > 0
    )
    assert f"|tok:{tokenizer}|" in signatures([[text]])["bleu"]
    for reward in REWARDS.values():
        assert 0 < reward(near, [text]) < reward(text, [text]) == pytest.approx(1)
    assert short_answer(text, text) == {"exact_match": 1, "f1": 1}
    assert 0 < short_answer(near, text)["f1"] < 1
    assert not caplog.records


@pytest.mark.parametrize("tokenizer", [None, "char", "intl"])
def test_bleu_and_its_signature_are_sacrebleus(tokenizer):
    texts, references = ["图书馆周二闭馆。", "今天有 12 度"], ["图书馆周一闭馆。", "今天有 12 度的风"]
    rows, metric = [[reference] for reference in references], sacrebleu.BLEU(tokenize=tokenizer or "zh")
    expected = metric.corpus_score(texts, [references]).score
    assert generation_metrics(texts, rows, False, tokenizer)["bleu"] == pytest.approx(expected)
    assert f"bleu: {metric.get_signature()}\n" in signature_lines(signatures(rows, tokenizer))


def test_chinese_is_scored_by_its_characters():
    assert rouge_scores(["图书馆周二闭馆。"], [["图书馆周一闭馆。"]], "rouge1") == pytest.approx([600 / 7])
    assert REWARDS["exact_match"]("图书馆周二闭馆。", ["图书馆周一闭馆。"]) == 7 / 8
    assert short_answer("北京。", "北京") == {"exact_match": 1, "f1": 1}
    assert short_answer("北京", "北京大学")["f1"] == pytest.approx(2 / 3)


def test_english_with_foreign_names_keeps_the_usual_rules_beside_other_rows(caplog):
    reference = "The runways of Adolfo Suárez airport are in Madrid, and it is not to be confused with the one at 北京."
    text, chinese = "The runway of Adolfo Suárez airport is in Madrid.", "闭馆"
    expected = RougeScorer(["rouge2"], use_stemmer=True).score(reference, text)["rouge2"].fmeasure
    assert rouge_scores([text, chinese], [[reference], [chinese]], "rouge2") == pytest.approx([100 * expected, 100])
    assert "|eff:no|tok:13a|" in signatures([[reference]])["bleu"]
    generation_metrics([text, text, chinese], [[reference], [reference], [chinese]], errors=False)
    assert "1 of 3 rows (row 3) are in a script with no spaces" in caplog.text


def test_an_unknown_tokeniser_is_refused():
    with pytest.raises(InputError, match=r"unknown BLEU tokeniser 'zhh'\. Did you mean 'zh'"):
        generation_metrics(["a"], [["a"]], tokenizer="zhh")
