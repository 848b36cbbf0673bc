"""A user's multiple-choice or short-answer file as a task of the harness."""

from collections.abc import Sequence
from typing import Any

import regex
from lm_eval.api.samplers import ContextSampler
from torchmetrics.functional.text import squad

from pathmlm.text.languages import is_mostly_latin, spaced

ANSWER_TOKENS = 16


class OtherQuestions(ContextSampler):
    """Draws few-shot examples, none of which is the question that is being asked."""

    def sample(self, n: int, eval_doc: Any = None, df: Any = None, **_: object) -> Sequence[dict[str, Any]]:
        drawn, asked = super().sample(n), eval_doc and identity(eval_doc)
        if asked in map(identity, drawn):
            return self.rnd.sample([one for one in self.df if identity(one) != asked], n)
        return drawn


def identity(question: dict[str, Any]) -> tuple[str, ...]:
    """What two copies of a question share, whatever the order of their options."""
    return question["prompt"], *sorted(question.get("choices", ()))


def task_definition(questions: list[dict[str, Any]]) -> dict[str, Any]:
    """All of the harness's definition but the name and the data."""
    own: dict[str, object]
    if "choices" in questions[0]:
        metrics = "acc", "acc_norm"
        own = {"output_type": "multiple_choice", "doc_to_choice": "choices", "doc_to_target": "gold"}
    else:
        metrics = "exact_match", "f1"
        own = {
            "output_type": "generate_until",
            "doc_to_target": _first_answer,
            "process_results": _short_answer_metrics,
        }
        own["generation_kwargs"] = {"until": ["\n"], "do_sample": False, "max_gen_toks": ANSWER_TOKENS}
    listed = [{"metric": metric, "aggregation": "mean", "higher_is_better": True} for metric in metrics]
    return {"doc_to_text": "prompt", "metric_list": listed, **own}


def _first_answer(question: dict[str, Any]) -> str:
    return question["answers"][0]


def _short_answer_metrics(question: dict[str, Any], texts: list[str]) -> dict[str, float]:
    """SQuAD's, against the closest accepted answer."""
    text, answers = texts[0], question["answers"]
    if not all(is_mostly_latin([answer]) for answer in answers):
        # SQuAD knows only ASCII's punctuation, and words only by their spaces.
        text, *answers = (spaced(regex.sub(r"\p{P}", "", one)) for one in (text, *answers))
    target: Any = {"id": "", "answers": {"text": answers, "answer_start": [0] * len(answers)}}
    return {name: float(value) / 100 for name, value in squad({"id": "", "prediction_text": text}, target).items()}
