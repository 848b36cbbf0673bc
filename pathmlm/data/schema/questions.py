"""Multiple-choice and short-answer questions in a user's file."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from string import ascii_uppercase
from typing import Any

from pathmlm.data.readers.shards import Record, Shard, read_records
from pathmlm.data.schema.columns import Cells, Columns, QuestionColumns, known_names
from pathmlm.data.schema.roles import Row
from pathmlm.data.schema.rows import Corpus
from pathmlm.errors import InputError
from pathmlm.text.tokenizer import Kind

DECIDING_ROWS = 1000
"""How many rows of a training set tell in which way its answers are written."""

READINGS: dict[str, Callable[[str, list[str]], int]] = {
    "the choice's text": lambda answer, choices: choices.index(answer),
    "a letter": lambda answer, choices: list(ascii_uppercase[: len(choices)]).index(answer.upper()),
    "a number from 0": lambda answer, choices: list(map(str, range(len(choices)))).index(answer),
}


class QuestionCorpus(Corpus):
    """Multiple-choice questions to train on. Each row's source is the prompt that `eval` would give it."""

    def __init__(self, name: str, columns: QuestionColumns, shards: Sequence[Shard]) -> None:
        self.question_columns = columns
        super().__init__(name, Columns(), "data.questions", shards, known_names(columns))
        first = [Cells(record, columns, self.setting) for record in islice(self.records(), DECIDING_ROWS)]
        self.reading = _reading(first)

    def _kind(self, first: Record) -> tuple[Kind, bool]:
        return "text", False

    def rows(self, records: Iterable[Record] | None = None) -> Iterator[Row]:
        for record in self.records() if records is None else records:
            cells = Cells(record, self.question_columns, self.setting)
            options = _choices(cells)
            right = options.pop(_golds(cells, [self.reading])[self.reading])
            wrong = (option for option in options if option != right)  # no model can tell a copy from the answer
            yield Row(self.number_of(record), _prompt(cells), (right, *wrong), is_question=True)


def holds_choices(first: Record, columns: QuestionColumns, pairs: Columns) -> bool:
    """Whether a training set's first record is a multiple-choice question, and not a pair with such columns."""
    if columns != QuestionColumns():
        return True
    cells, other = Cells(first, columns, "data.questions"), Cells(first, pairs, "data.columns")
    is_other = pairs != Columns() or any(map(other.has, ("target", "references", "messages", "text")))
    return not is_other and cells.has("choices") and (cells.has("question") or cells.has("story"))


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
    reading = _reading(rows)
    return [{"prompt": _prompt(c), "choices": _choices(c), "gold": _golds(c, [reading])[reading]} for c in rows]


def question_prompt(question: str, context: str = "") -> str:
    """As most of the harness's tasks ask."""
    return f"{context.strip()}\nQuestion: {question.strip()}\nAnswer:".lstrip()


def _prompt(cells: Cells) -> str:
    context = cells.text("context").strip() if cells.has("context") else ""
    role = "story" if cells.has("story") and not cells.has("question") else "question"
    if not (text := cells.text(role).strip()):
        raise InputError(f"{cells.place} has an empty {role}. Fill it in, or remove the row.")
    if role == "story":
        return f"{context} {text}".strip()
    context = context or (cells.text("story").strip() if cells.has("story") else "")
    return question_prompt(text, context)


def _filled(cells: Cells, role: str) -> list[str]:
    value = cells.value(role)
    listed = value.get("text") if isinstance(value, dict) else None  # as in SQuAD and ARC
    texts = [cells.checked(text, role) for text in listed] if isinstance(listed, list) else cells.texts(role)
    if not texts or not all(text.strip() for text in texts):
        raise InputError(f"{cells.place}: '{role}' has an empty text. Fill it in, or remove the row.")
    return [text.strip() for text in texts]


def _choices(cells: Cells) -> list[str]:
    if len(choices := _filled(cells, "choices")) < 2:
        raise InputError(f'{cells.place} has fewer than two choices. Give a list such as ["yes", "no"].')
    return choices


def _golds(cells: Cells, readings: list[str]) -> dict[str, int]:
    """The right choice's index under each of these ways of reading the answer that fits."""
    choices, answer, found = _choices(cells), cells.text("answer").strip(), {}
    for name in readings:
        with suppress(ValueError):
            found[name] = READINGS[name](answer, choices)
    if not found:
        raise InputError(f"{cells.place}: the answer '{answer}' is not {' or '.join(readings)}. Write all alike.")
    return found


def _reading(rows: list[Cells]) -> str:
    """The one way of reading the answers that fits every row."""
    fitting, seen = list(READINGS), []
    for cells in rows:
        seen.append(_golds(cells, fitting))
        fitting = list(seen[-1])
    if any(golds[name] != golds[fitting[0]] for golds in seen for name in fitting):
        raise InputError(
            f"{rows[0].record.shard}: the answers could be {' or '.join(fitting)}. Write them another way."
        )
    return fitting[0]
