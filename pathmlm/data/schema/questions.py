"""Multiple-choice and short-answer questions in a user's file."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Any

from pathmlm.data.readers.shards import Record, Shard, read_records
from pathmlm.data.schema.columns import Cells, Columns, QuestionColumns, known_names
from pathmlm.data.schema.options import (
    golds,
    has_options,
    is_true_or_false,
    options_of,
    reading_of,
    refuse_unread_options,
)
from pathmlm.data.schema.roles import Row
from pathmlm.data.schema.rows import Corpus
from pathmlm.errors import InputError
from pathmlm.text.tokenizer import Kind

DECIDING_ROWS = 1000
"""How many rows of a training set tell in which way its answers are written."""


class QuestionCorpus(Corpus):
    """Multiple-choice questions to train on. Each row's source is the prompt that `eval` would give it."""

    def __init__(self, name: str, columns: QuestionColumns, shards: Sequence[Shard]) -> None:
        self.question_columns = columns
        super().__init__(name, Columns(), "data.questions", shards, known_names(columns))
        first = [Cells(record, columns, self.setting) for record in islice(self.records(), DECIDING_ROWS)]
        self.reading = reading_of(first)

    def _kind(self, first: Record) -> tuple[Kind, bool]:
        return "text", False

    def rows(self, records: Iterable[Record] | None = None) -> Iterator[Row]:
        for record in self.records() if records is None else records:
            cells = Cells(record, self.question_columns, self.setting)
            options = options_of(cells).texts
            right = options.pop(golds(cells, [self.reading])[self.reading])
            wrong = (option for option in options if option != right)  # no model can tell a copy from the answer
            yield Row(self.number_of(record), _prompt(cells), (right, *wrong), is_question=True)


def holds_choices(first: Record, columns: QuestionColumns, pairs: Columns) -> bool:
    """Whether a training set's first record is a multiple-choice question, and not a pair with such columns."""
    if columns != QuestionColumns():
        return True
    cells, other = Cells(first, columns, "data.questions"), Cells(first, pairs, "data.columns")
    is_other = pairs != Columns() or any(map(other.has, ("target", "references", "messages", "text")))
    return not is_other and _asks(cells) and (has_options(cells) or is_true_or_false(cells))


def holds_questions(name: str, columns: QuestionColumns) -> bool:
    first = next(read_records(name, "test", known_names(columns)), None)
    cells = Cells(first, columns, "questions") if first else None
    asks = cells is not None and (
        cells.has("choices") or (_asks(cells) and has_options(cells)) or (cells.has("question") and cells.has("answer"))
    )
    return asks or columns != QuestionColumns()


def read_questions(name: str, columns: QuestionColumns, split: str = "test") -> list[dict[str, Any]]:
    """Each with its `prompt`, and with `choices` and `gold`, or with `answers`."""
    rows = [Cells(record, columns, "questions") for record in read_records(name, split, known_names(columns))]
    if not rows:
        raise InputError(f"{name} has no rows.")
    if not has_options(rows[0]) and not all(map(is_true_or_false, rows)):
        refuse_unread_options(rows)
        return [{"prompt": _prompt(cells), "answers": _short_answers(cells)} for cells in rows]
    reading = reading_of(rows)
    return [
        {"prompt": _prompt(cells), "choices": options_of(cells).texts, "gold": golds(cells, [reading])[reading]}
        for cells in rows
    ]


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


def _asks(cells: Cells) -> bool:
    return cells.has("question") or cells.has("story")


def _short_answers(cells: Cells) -> list[str]:
    value = cells.value("answer")
    listed = [str(value)] if isinstance(value, bool) else value.get("text") if isinstance(value, dict) else None
    texts = [cells.checked(text, "answer") for text in listed] if isinstance(listed, list) else cells.texts("answer")
    if not texts or not all(text.strip() for text in texts):
        raise InputError(f"{cells.place}: 'answer' has an empty text. Fill it in, or remove the row.")
    return [text.strip() for text in texts]
