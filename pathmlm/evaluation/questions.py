"""A user's multiple-choice or short-answer file as a task of the harness."""

from collections.abc import Callable
from dataclasses import dataclass
from string import ascii_uppercase
from typing import Any

import regex
from torchmetrics.functional.text import squad

from pathmlm.data.columns import Cells, known_names
from pathmlm.data.languages import is_mostly_latin, spaced
from pathmlm.data.readers.shards import read_records
from pathmlm.errors import InputError

ANSWER_TOKENS = 16

READINGS: dict[str, Callable[[str, list[str]], int]] = {
    "the choice's text": lambda answer, choices: choices.index(answer),
    "a letter": lambda answer, choices: list(ascii_uppercase[: len(choices)]).index(answer.upper()),
    "a number from 0": lambda answer, choices: list(map(str, range(len(choices)))).index(answer),
}


@dataclass(frozen=True)
class QuestionColumns:
    """The names of the columns in a file of questions."""

    question: str = "question"
    """The column with the question."""
    story: str = "story"
    """In place of a question, the column with a text that each choice continues."""
    context: str = "context"
    """The column with a passage to put before the question, if there is one."""
    choices: str = "choices"
    """The column with the list of options. Without it, the answer is generated."""
    answer: str = "answer"
    """The column with the right choice, or with the accepted short answers."""


def holds_questions(name: str, columns: QuestionColumns) -> bool:
    first = next(read_records(name, "test", known_names(columns)), None)
    cells = Cells(first, columns, "questions") if first else None
    asks = cells is not None and (cells.has("choices") or (cells.has("question") and cells.has("answer")))
    return asks or columns != QuestionColumns()


def read_questions(name: str, columns: QuestionColumns, split: str = "test") -> list[dict[str, Any]]:
    """Each with its `prompt`, and with `choices` and `gold`, or with `answers`."""
    rows = [Cells(record, columns, "questions") for record in read_records(name, split, known_names(columns))]
    if not rows:
        raise InputError(f"{name} has no rows.")
    if not rows[0].has("choices"):
        return [{"prompt": _prompt(cells), "answers": _filled(cells, "answer")} for cells in rows]
    choices = [_filled(cells, "choices") for cells in rows]
    if few := [cells.place for cells, own in zip(rows, choices, strict=True) if len(own) < 2]:
        raise InputError(f'{few[0]} has fewer than two choices. Give a list such as ["yes", "no"].')
    found = zip(rows, choices, _golds(rows, choices), strict=True)
    return [{"prompt": _prompt(cells), "choices": own, "gold": gold} for cells, own, gold in found]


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


def _prompt(cells: Cells) -> str:
    context = cells.text("context").strip() if cells.has("context") else ""
    role = "story" if cells.has("story") and not cells.has("question") else "question"
    if not (text := cells.text(role).strip()):
        raise InputError(f"{cells.place} has an empty {role}. Fill it in, or remove the row.")
    if role == "story":
        return f"{context} {text}".strip()
    context = context or (cells.text("story").strip() if cells.has("story") else "")
    return f"{context}\nQuestion: {text}\nAnswer:".lstrip()


def _filled(cells: Cells, role: str) -> list[str]:
    value = cells.value(role)
    listed = value.get("text") if isinstance(value, dict) else None  # as in SQuAD and ARC
    texts = [cells.checked(text, role) for text in listed] if isinstance(listed, list) else cells.texts(role)
    if not texts or not all(text.strip() for text in texts):
        raise InputError(f"{cells.place}: '{role}' has an empty text. Fill it in, or remove the row.")
    return [text.strip() for text in texts]


def _golds(rows: list[Cells], choices: list[list[str]]) -> list[int]:
    """The one way of reading the answers that fits every row."""
    readings: dict[str, list[int]] = {name: [] for name in READINGS}
    for cells, own in zip(rows, choices, strict=True):
        answer, fitting = cells.text("answer").strip(), list(readings)
        for name in fitting:
            try:
                readings[name].append(READINGS[name](answer, own))
            except ValueError:
                del readings[name]
        if not readings:
            raise InputError(f"{cells.place}: the answer '{answer}' is not {' or '.join(fitting)}. Write all alike.")
    first, *others = readings.values()
    if any(other != first for other in others):
        raise InputError(
            f"{rows[0].record.shard}: the answers could be {' or '.join(readings)}. Write them another way."
        )
    return first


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
