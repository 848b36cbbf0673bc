"""Conversations: the forms that are read, the format that a model keeps, and what gives way when they are too long."""

import csv
import json

import pyarrow
import pytest
from pyarrow import parquet

from pathmlm import InputError
from pathmlm.data.cache.cached import cached
from pathmlm.data.cache.tokenizing import Tokenizing
from pathmlm.data.schema.columns import Columns
from pathmlm.data.schema.prompts import prompt_for, source_from, text_of
from pathmlm.data.schema.rows import Corpus, Holdout, as_json_lines
from tests.families import layout_of
from tests.tiny import text_in, write_rows


def chat(*texts, system=None):
    turns = [{"role": ("user", "assistant")[i % 2], "content": text} for i, text in enumerate(texts)]
    return [{"role": "system", "content": system}, *turns] if system else turns


def parts(text):
    return [{"type": "text", "text": text}]


def corpus_of(tmp_path, *rows):
    return Corpus(write_rows(tmp_path / "a.jsonl", rows), Columns(), "data.columns", "train")


def pairs(corpus):
    return [(row.source, *row.targets) for row in corpus.rows()]


@pytest.mark.parametrize(
    "row",
    [
        {"messages": chat("a", "b", system="s")},
        {"messages": chat("a", "b", system="s"), "prompt": "a", "response": "b"},
        {"messages": chat(parts("a"), parts("b"), system=parts("s"))},
        {"messages": chat("a", system="s"), "target": "b"},
        {"prompt": chat("a", system="s"), "completion": [{"role": "assistant", "content": "b"}]},
        {"prompt": chat("a", system="s"), "completion": "b"},
        {"system": "s", "conversations": [{"from": "human", "value": "a"}, {"from": "gpt", "value": "b"}]},
    ],
)
def test_the_forms_of_one_conversation_give_one_row(tmp_path, row):
    parquet.write_table(pyarrow.Table.from_pylist([row]), tmp_path / "a.parquet")
    for corpus in (corpus_of(tmp_path, row), Corpus(str(tmp_path / "a.parquet"), Columns(), "columns", "train")):
        assert pairs(corpus) == [("System: s\nUser: a", "b")]
        assert (corpus.conversational, [(row.number, text_of(row.source)) for row in corpus.inputs()]) == (
            True,
            [(1, "System: s\nUser: a")],
        )


def test_a_table_holds_messages_as_json_and_a_dialogue_as_text_is_not_messages(tmp_path):
    with (tmp_path / "a.csv").open("w", newline="") as file:
        csv.writer(file).writerows([["messages"], [json.dumps(chat("a", "b"))]])
    assert pairs(Corpus(str(tmp_path / "a.csv"), Columns(), "columns", "train")) == [("User: a", "b")]
    assert pairs(corpus_of(tmp_path, {"source": "a", "target": "b", "conversation": "Hi."})) == [("a", "b")]


def test_of_a_prompt_and_completion_only_the_completion_is_a_target(tmp_path):
    row = {"prompt": chat("a", "b", "c"), "completion": [{"role": "assistant", "content": "d"}]}
    assert pairs(corpus_of(tmp_path, row)) == [("User: a\nAssistant: b\nUser: c", "d")]


@pytest.mark.parametrize("arguments", [{"days": 2}, '{"days":2}'])
def test_a_tool_call_is_a_line_of_json(tmp_path, arguments):
    call = {"id": "x7", "type": "function", "function": {"name": "rain", "arguments": arguments}}
    turns = [{"role": "assistant", "content": None, "tool_calls": [call]}, {"role": "tool", "content": "yes"}]
    line = '{"name": "rain", "arguments": {"days": 2}}'
    corpus = corpus_of(tmp_path, {"messages": [*chat("a"), *turns, {"role": "assistant", "content": "b"}]})
    assert pairs(corpus) == [("User: a", line), (f"User: a\nAssistant: {line}\nTool: yes", "b")]


def test_left_out_conversations_are_counted_as_rows_of_the_file(tmp_path):
    rows = [{"messages": chat(*texts)} for texts in ("abcdef", ["a", "", "c", "d"], "a")]
    store = Tokenizing(layout_of("byte-level"), 99, False, True).store({"f": corpus_of(tmp_path, *rows).rows()})
    assert (len(store), store.facts["notes"]) == (4, ["f: leaving out empty texts in 2 of 3 rows (row 2, 3)."])
    assert text_in(layout_of("byte-level"), store[3][0].source) == "User: a\nUser: c"


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (
            {"messages": chat([{"type": "image_url", "image_url": "x"}], "b")},
            "message 1 has content of type 'image_url'",
        ),
        ({"messages": [{"role": "narrator", "content": "a"}]}, "message 1 has the role 'narrator'"),
        ({"messages": [{"role": "user", "body": "a"}]}, "message 1 has no `content`; it has: role, body"),
        ({"messages": "a"}, "must be a list of objects"),
        ({"messages": chat("a", "b"), "target": "c"}, "two targets.*--data.columns.target ''"),
    ],
)
def test_what_cannot_be_read_is_named(tmp_path, row, message):
    with pytest.raises(InputError, match=f"a.jsonl, row 1.*{message}"):
        pairs(corpus_of(tmp_path, row))


def test_a_model_that_learnt_conversations_is_given_any_source_as_one():
    plain, chatty = layout_of("byte-level"), layout_of("byte-level", conversational=True)
    for given in ("hello", "User: hello", chat("hello"), chat("hello", "hi")):
        assert prompt_for(chatty, source_from(given, "source 1")).text == "User: hello"
    assert prompt_for(chatty, "c", [("a", "b")]).text == "User: a\nAssistant: b\nUser: c"
    assert prompt_for(plain, "c", [("a", "b")]).text == "a b\n\nc"
    with pytest.raises(InputError, match="source 1 is a int"):
        source_from(3, "source 1")


@pytest.mark.parametrize("family", ["wordpiece", "byte-level", "sentencepiece"])
def test_the_oldest_turns_give_way_first_and_the_newest_question_last(family):
    layout, tool = layout_of(family), [{"role": "tool", "content": text} for text in "xy"]
    prompt = prompt_for(layout, source_from([*chat(*"abcde", system="rain in Oslo"), *tool], ""))
    system, newest = "System: rain in Oslo\n", "User: e\nTool: y"
    for text in (
        f"{system}User: a\nAssistant: b\nUser: c\nAssistant: d\nUser: e\nTool: x\nTool: y",
        f"{system}User: c\nAssistant: d\nUser: e\nTool: x\nTool: y",
        f"{system}User: e\nTool: x\nTool: y",
        f"{system}{newest}",
        newest,
        "User: e",
    ):
        (expected,) = layout.sources([text])
        assert prompt.tokens(layout, len(expected)) == expected
    assert "rain" in text_in(layout, prompt.tokens(layout, len(layout.sources([system + newest])[0]) - 1))


@pytest.mark.parametrize("kind", ["pair", "text"])
def test_whole_examples_give_way_to_the_input(kind):
    layout = layout_of("byte-level", kind)
    (expected,) = layout.sources(["c d\n\nOslo"])
    assert prompt_for(layout, "Oslo", [("rain in a", "b"), ("c", "d")]).tokens(layout, len(expected) + 2) == expected


def test_training_cuts_a_conversation_as_generating_does_and_holds_it_out_as_one(tmp_path):
    layout = layout_of("byte-level", conversational=True)
    corpus = corpus_of(
        tmp_path, *({"messages": chat(question + " rain" * 40, "b", question, "d")} for question in "xyz")
    )
    store, held = cached([corpus], "", Tokenizing(layout, 30, truncate=True, pack=True), Holdout(2), tmp_path / "cache")
    assert "Dropping their oldest turns first" in store.facts["notes"][0]
    kept = [row for row in corpus.rows() if row not in held and row.targets == ("d",)]
    sources = [source for source, target in store.examples() if text_in(layout, target) == "d"]
    assert sources == layout.sources([row.source.splitlines()[-1] for row in kept]) != []
    assert sources == [prompt_for(layout, row.asked).tokens(layout, 27) for row in kept]
    (tmp_path / "held.jsonl").write_text(as_json_lines(held))
    again = Corpus(str(tmp_path / "held.jsonl"), Columns(), "columns", "test")
    assert {(row.conversation, row.targets[0]) for row in again.rows()} == {(r.conversation, *r.targets) for r in held}
