"""Questions in the forms that public sets have."""

import json

import pytest

from pathmlm.data.schema.columns import QuestionColumns
from pathmlm.data.schema.questions import read_questions
from pathmlm.data.schema.roles import Row
from pathmlm.data.schema.rows import as_json_lines
from pathmlm.errors import InputError
from tests.tiny import write_rows

TEXTS = ["a", "b", "c"]


def read(tmp_path, rows, **columns):
    file = tmp_path / ("q.csv" if isinstance(rows, str) else "q.jsonl")
    file.write_text(rows) if isinstance(rows, str) else write_rows(file, [{"question": "Q"} | row for row in rows])
    return read_questions(str(file), QuestionColumns(**columns))


def answers(*given, **columns):
    return [one["choices"][one["gold"]] for one in read(*given, **columns)]


def test_a_rows_own_labels_decide(tmp_path):
    rows = [
        {"choices": {"text": TEXTS, "label": ["1", "2", "3"]}, "answerKey": "2"},
        {"choices": {"text": TEXTS, "label": ["C", "B", "A"]}, "answerKey": "A"},
        {"choices": [{"label": "x", "text": "a"}, {"label": "y", "text": "b"}], "answerKey": "X"},
        {"choices": json.dumps({"1": "2", "2": "1"}), "answerKey": 1},
    ]
    assert answers(tmp_path, rows) == ["b", "c", "a", "2"]


@pytest.mark.parametrize(
    ("table", "columns"),
    [
        ("question,A,B,C,answer\nQ,x,y,z,B\nR,x,y,,A", {}),
        ("question,choice1,choice2,label\nQ,x,y,1\nR,x,y,0", {}),
        ("question,answerA,answerB,answerC,label\nQ,x,y,z,2\nR,y,z,x,3", {}),
        ("question,Option 1,Option 2,answer\nQ,x,y,2\nR,x,y,1", {}),
        ("question,left,right,answer\nQ,x,y,y\nR,x,y,x", {"choices": "left,right"}),
        ("question,left,right,answer\nQ,x,y,B\nR,x,y,A", {"choices": ["left", "right"]}),
        ("question,left,right,answer\nQ,x,y,B\nR,x,y,A", {"choices": '["{left}", "{right}"]'}),
    ],
)
def test_options_in_columns(tmp_path, table, columns):
    assert answers(tmp_path, table, **columns) == ["y", "x"]


def test_a_template_leaves_a_cell_as_it_is(tmp_path):
    rows = [{"a": r"\frac{1}{2}", "b": 'say "no"\\n', "answer": "A"}]
    assert read(tmp_path, rows, choices='["{a}", "{b}"]')[0]["choices"] == [rows[0]["a"], rows[0]["b"]]


def test_true_and_false_are_answers(tmp_path):
    assert answers(tmp_path, [{"answer": True}, {"answer": False}]) == ["yes", "no"]
    assert answers(tmp_path, "question,answer\nQ,FALSE\nR,true") == ["no", "yes"]
    assert answers(tmp_path, [{"choices": ["True", "False"], "answer": False}]) == ["False"]


@pytest.mark.parametrize(
    ("rows", "columns", "message"),
    [
        ([{"choices": TEXTS, "answer": "A"}], {"choices": "option"}, "no column 'option'"),
        ("question,pick1,pick2,answer\nQ,x,y,y", {}, "pick1, pick2, as if it held options"),
        ("question,x,z,answer\nQ,x,y,A\nR,x,y,B", {}, "letters for answers"),
        ("question,choice1,choice2,label\nQ,x,y,1", {}, "could be a number from 0 or"),
        ([{"choices": TEXTS, "label": -1}], {}, "no label has no accuracy"),
        ([{"label": -1}], {}, "no usable labels"),
        ([{"choices": r'["\frac", "b"]', "answer": "A"}], {}, "each backslash doubled"),
        ([{"choices": list(map(str, range(5000))), "answer": "A"}], {}, "at most 1024"),
    ],
)
def test_what_cannot_be_read_is_refused(tmp_path, rows, columns, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, rows, **columns)


def test_held_out_questions_are_read_back_whatever_their_options(tmp_path):
    rows = [Row(1, "Q", ("1", "0"), is_question=True), Row(2, "R", ("0", "1"), is_question=True)]
    assert answers(tmp_path, list(map(json.loads, as_json_lines(rows).splitlines())), question="none") == ["1", "0"]
