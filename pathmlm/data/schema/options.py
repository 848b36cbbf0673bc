"""A multiple-choice question's options, in the forms that files hold them, and which of them is the answer."""

import json
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import lru_cache
from string import ascii_lowercase
from typing import NamedTuple

from pathmlm.data.readers.tables import plain
from pathmlm.data.schema.columns import FIELD, Cells
from pathmlm.errors import InputError
from pathmlm.text.questions import MAX_OPTIONS

STEMS = ("", "choice", "option", "opt", "op", "answer", "ans", "ending", "sol", "solution", "alternative", "candidate")
"""The usual names of option columns, before their letter or number."""
TRUTH = {"true": ("true", "yes"), "false": ("false", "no")}


class Options(NamedTuple):
    texts: list[str]
    labels: Sequence[str] = ()
    """The row's own, in lower case."""
    in_columns: bool = False


def _by_truth(answer: str, options: Options) -> int:
    return [text.lower() in TRUTH.get(answer.lower(), ()) for text in options.texts].index(True)


def _numbers(first: int, count: int) -> list[str]:
    return list(map(str, range(first, first + count)))


OWN_LABEL = "one of the row's labels"
READINGS: dict[str, Callable[[str, Options], int]] = {
    OWN_LABEL: lambda answer, options: options.labels.index(answer.lower()),
    "the choice's text": lambda answer, options: options.texts.index(answer),
    "a letter": lambda answer, options: list(ascii_lowercase[: len(options.texts)]).index(answer.lower()),
    "a number from 0": lambda answer, options: _numbers(0, len(options.texts)).index(answer),
    "a column's number from 1": lambda answer, own: _numbers(1, len(own.texts) * own.in_columns).index(answer),
    "true or false": _by_truth,
}
"""Ways to read an answer as an option's index. Each raises ValueError where it does not fit."""


def has_options(cells: Cells) -> bool:
    """Whether the row has options, or is meant to."""
    name = cells.columns.choices
    return bool(name) and (name != "choices" or cells.has("choices") or bool(_usual_columns(cells)))


def is_true_or_false(cells: Cells) -> bool:
    return cells.has("answer") and str(cells.value("answer")).strip().lower() in TRUTH


def options_of(cells: Cells) -> Options:
    """A row that has none asks for no or yes."""
    if not has_options(cells):
        return Options(["no", "yes"])
    if templates := _named_columns(cells) or (not cells.has("choices") and _usual_columns(cells)):
        texts = [cells.filled(template, "choices") for template in templates]
        while texts and not texts[-1].strip():  # a question with fewer options than the table has columns
            texts.pop()
        options = Options(texts, in_columns=True)
    else:
        options = _in_one_cell(cells)
    if not all(text.strip() for text in options.texts):
        raise InputError(f"{cells.place}: 'choices' has an empty text. Fill it in, or remove the row.")
    if len(options.texts) < 2:
        raise InputError(f'{cells.place} has fewer than two choices. Give a list such as ["yes", "no"].')
    if len(options.texts) > MAX_OPTIONS:
        raise InputError(f"{cells.place} has {len(options.texts)} choices, and may have at most {MAX_OPTIONS}.")
    return options._replace(texts=[text.strip() for text in options.texts])


def refuse_unread_options(rows: Sequence[Cells]) -> None:
    """Stop where short answers look like the labels of options that were not found."""
    first = rows[0]
    answers = {str(cells.value("answer")).strip() for cells in rows}
    if answers == {"-1"}:
        raise InputError(f"{first.record.shard} has no usable labels: every answer is -1. Give rows with answers.")
    series = list(_series(tuple(first.record.cells)).values())
    if first.columns.choices and (series or (len(rows) > 1 and answers <= set("ABCDE"))):
        found = f"the columns {', '.join(series[0])}" if series else "letters for answers"
        raise InputError(
            f"{first.record.shard} has {found}, as if it held options. Name their columns with "
            f"--{first.setting}.choices A,B,C, or ask for short answers with --{first.setting}.choices ''."
        )


def reading_of(rows: Sequence[Cells]) -> str:
    """The one way of reading the answers that fits every row. The rows' own labels go before all others."""
    fitting, seen = list(READINGS), []
    for cells in rows:
        seen.append(golds(cells, fitting))
        fitting = list(seen[-1])
    if OWN_LABEL not in fitting and any(own[name] != own[fitting[0]] for own in seen for name in fitting):
        shard = rows[0].record.shard
        raise InputError(f"{shard}: the answers could be {' or '.join(fitting)}. Write them another way.")
    return fitting[0]


def golds(cells: Cells, readings: Sequence[str]) -> dict[str, int]:
    """The right option's index under each of these readings that fits. Of equal options, it is the first."""
    options, value, found = options_of(cells), cells.value("answer"), {}
    answer = str(value) if isinstance(value, bool) else cells.text("answer").strip()
    for name in readings:
        with suppress(ValueError):
            found[name] = options.texts.index(options.texts[READINGS[name](answer, options)])
    if not found:
        advice = "A row with no label has no accuracy: remove it" if answer in ("", "-1") else "Write all alike"
        raise InputError(f"{cells.place}: the answer '{answer}' is not {' or '.join(readings)}. {advice}.")
    return found


def _named_columns(cells: Cells) -> list[str]:
    """A template for each option, where the setting lists columns or templates."""
    name = cells.columns.choices
    if cells.columns_of("choices") and not FIELD.search(name):
        return []
    if FIELD.search(name):
        with suppress(ValueError):
            return list(map(str, json.loads(name))) if name.lstrip().startswith("[") else []
        raise InputError(f'write {cells.setting}.choices as JSON: ["{{a}}", "{{b}}"].')
    names = [part.strip(" \"'") for part in name.strip("[]").split(",")]
    return [f"{{{one}}}" for one in names] if len(names) > 1 else []


def _usual_columns(cells: Cells) -> list[str]:
    usual = [names for stem, names in _series(tuple(cells.record.cells)).items() if stem in STEMS]
    return [f"{{{name}}}" for name in usual[0]] if len(usual) == 1 and cells.columns.choices == "choices" else []


@lru_cache(1024)
def _series(header: tuple[str, ...]) -> dict[str, list[str]]:
    """The columns whose names count on from a, 0 or 1, by what stands before that."""
    groups: dict[str, dict[str, str]] = {}
    for column in header:
        if found := re.fullmatch(r"(.*?)_?([a-z]|\d+)", plain(column)):
            groups.setdefault(found[1], {})[found[2]] = column
    return {
        stem: [own[label] for label in labels]
        for stem, own in groups.items()
        for labels in (list(ascii_lowercase[: len(own)]), _numbers(0, len(own)), _numbers(1, len(own)))
        if len(own) > 1 and own.keys() == set(labels)
    }


def _in_one_cell(cells: Cells) -> Options:
    """A list of texts or of objects with `text` and `label`; lists under those keys, as in ARC; or texts by label."""
    value = cells.value("choices")
    if isinstance(value, str) and re.match(r"\s*(\[\s*)?\{", value):
        value = cells.from_json(value, "choices")
    if isinstance(value, list) and value and all(isinstance(one, dict) for one in value):
        value = {key: [one.get(key) for one in value] for key in ("text", "label")}
    if not isinstance(value, dict):
        return Options(list(cells.texts("choices")))
    listed = isinstance(value.get("text"), list)
    texts, given = (value["text"], value.get("label") or []) if listed else (list(value.values()), list(value))
    labels = [cells.checked(label, "choices").strip().lower() for label in given]
    if any(labels) and len(set(labels)) != len(texts):
        raise InputError(f"{cells.place} has {len(texts)} choices, and the labels {labels}. Give each its own.")
    return Options([cells.checked(text, "choices") for text in texts], labels if any(labels) else ())
