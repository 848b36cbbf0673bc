import gzip

import datasets
import pytest

from pathmlm import InputError
from pathmlm.data.cache.tokenizing import Tokenizing
from pathmlm.data.schema.columns import Columns
from pathmlm.data.schema.roles import Row
from pathmlm.data.schema.rows import Corpus, held_out_keys, read_references, without_empty
from pathmlm.errors import RowCount
from tests.tiny import write_rows


def read(path, **columns):
    return [(row.source, row.targets) for row in Corpus(str(path), Columns(**columns), "data.columns", "train").rows()]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.jsonl", b'{"source": "007", "target": "a, b"}\n\n'),
        ("a.jsonl", b'\xef\xbb\xbf{"source": "007", "references": ["a, b"]}\r\n'),
        ("a.jsonl.gz", gzip.compress(b'{"source": "007", "target": "a, b"}', mtime=0)),
        ("a.csv", b'source,target\r\n007,"a, b"\r\n'),
        ("a.csv", b'source, target\n007, "a, b"\n'),
        ("a.tsv", b"source\ttarget\n007\ta, b\n"),
    ],
)
def test_formats_give_the_same_rows(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    assert read(tmp_path / name) == [("007", ("a, b",))]


def test_mapped_columns_and_plain_text(tmp_path):
    assert read(write_rows(tmp_path / "a.jsonl", [{"q": "x", "a": "y"}]), source="q", target="a") == [("x", ("y",))]
    (tmp_path / "a.txt").write_text("one\n\ntwo\n")
    assert read(tmp_path / "a.txt") == [(None, ("one",)), (None, ("two",))]


def test_a_mapped_source_that_is_missing_does_not_turn_pairs_into_plain_text(tmp_path):
    with pytest.raises(InputError, match="no column 'promt'"):
        read(write_rows(tmp_path / "a.jsonl", [{"prompt": "x", "text": "y"}]), source="promt", target="text")


def test_a_hub_set_is_named_with_configuration_and_split(monkeypatch):
    def load_dataset(path, name, split, streaming):
        return datasets.Dataset.from_list([{"source": f"{path} {name}", "target": split}])

    monkeypatch.setattr(datasets, "load_dataset", load_dataset)
    assert read("owner/set:small@dev") == [("owner/set small", ("dev",))]
    assert read("owner/set") == [("owner/set None", ("train",))]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.jsonl", b'{"source": "x", "target": "y"}\n{"source": ', "row 2: not JSON"),
        ("a.jsonl", b'{"source": "x", "target": "y"}\n{"text": "z"}', "row 2 has no column 'source'"),
        ("a.jsonl", b'{"source": "x", "answer": "y"}', "no column 'target'; it has: source, answer.*columns.target"),
        ("a.jsonl", b'{"source": "x", "target": true}', "row 1: 'target' holds true"),
        ("a.jsonl", b'{"source": "x", "target": "\\ud800"}', "row 1 has half of a surrogate"),
        ("a.jsonl", b'{"instruction": "x", "input": "y", "output": "z"}', "several columns.*instruction, input"),
        ("a.json", b'[{"source": "x",\n"target": }]', "line 2: not JSON"),
        ("a.csv", b'source,target\nx,y\n"open,z\nmore,w\n', "row 3: unexpected end"),
        ("a.csv", b"source,target,source\nx,y,z\n", "two columns are named 'source'"),
        ("a.csv", b"source,target\nx,y\nsource,target\n", "row 3 repeats the header"),
        ("a.csv", b"source,references\nx,\"['a', 'b']\"\n", "row 2: write the list .* as JSON"),
        ("a.txt", "one".encode("utf-16-le"), "row 1 has a zero byte"),
        ("a.parquet", b"PAR1", "cannot be read"),
        ("a.jsonl", b"[1]", "row 1: expected an object"),
        ("a.jsonl", b"", "no rows"),
        ("a.jsonl", b'{"text": "\xc3\xa9"}\n{"text": "\xe9"}', "row 2 is not UTF-8"),
        ("a.jsonl.gz", b"plain", "cannot be read"),
        ("a.csv", b"source,target\nx,y,z\n", "row 2: more cells"),
        ("a.xlsx", b"", "ends in .jsonl"),
    ],
)
def test_bad_files_are_named_with_their_row(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=f"{name}.*{message}"):
        read(tmp_path / name)


def test_empty_texts_are_left_out_and_counted():
    rows, empty = [Row(1, "a", ("b",)), Row(2, " ", ("b",)), Row(3, "c", ("", "d"))], RowCount()
    assert list(without_empty(rows, empty)) == [rows[0], Row(3, "c", ("d",))]
    assert str(empty) == "2 of 3 rows (row 2, 3)"


def test_usual_names_templates_and_conversations(tmp_path):
    def one(row, **columns):
        return read(write_rows(tmp_path / "a.jsonl", [row]), **columns)

    for source, target in (("prompt", "completion"), ("Input", "OUTPUT"), (" instruction ", "Response")):
        assert one({source: "x", target: "y"}) == [("x", ("y",))]
    assert one({"instruction": "x", "input": "y", "output": "z"}, source="{instruction}: {input}") == [("x: y", ("z",))]
    assert one({"text": "x", "source": "web"}, source="") == [(None, ("x",))]
    turns = [{"role": role, "content": text} for role, text in zip(["user", "assistant"] * 2, "abcd", strict=True)]
    assert one({"messages": turns}) == [("User: a", ("b",)), ("User: a\nAssistant: b\nUser: c", ("d",))]


def test_a_folder_or_pattern_is_read_as_shards_but_never_mixes_splits(tmp_path):
    for name in "ba":
        write_rows(tmp_path / f"{name}.jsonl", [{"text": name}])
    assert read(tmp_path) == read(tmp_path / "*.jsonl") == [(None, ("a",)), (None, ("b",))]
    write_rows(tmp_path / "test.jsonl", [{"text": "c"}])
    with pytest.raises(InputError, match="several splits"):
        read(tmp_path)


def test_a_row_past_the_limit_is_refused(tmp_path):
    (tmp_path / "a.txt").write_text("short\n" + "a" * (2**24 + 1))
    with pytest.raises(InputError, match="row 2 is over 16777216 characters"):
        read(tmp_path / "a.txt")


def test_references_of_one_source_are_gathered(tmp_path):
    rows = [{"source": s, "target": t} for s, t in ("ax", "by", "az")]
    assert read_references(write_rows(tmp_path / "a.jsonl", rows), Columns()) == [
        Row(1, "a", ("x", "z")),
        Row(2, "b", ("y",)),
    ]


def test_held_out_sources_are_the_same_whatever_the_file_order():
    rows = [f"source {i % 20}" for i in range(60)]
    assert len(held_out_keys(rows, 5)) == 5
    assert held_out_keys(rows[::-1], 5) == held_out_keys(rows, 5) < held_out_keys(rows, 6)
    with pytest.raises(InputError, match="only 20 different"):
        held_out_keys(rows, 20)


def test_long_rows_are_refused_or_cut(network):
    layout = network.layout
    rows = [Row(1, "oslo", ("sun",)), Row(2, "rain " * 30, ("sun",)), Row(3, "oslo", ("sun " * 30,))]
    with pytest.raises(InputError, match=r"2 of 3 rows \(row 2, 3\) are over 16 tokens.*--data.truncate"):
        Tokenizing(layout, 16, truncate=False, pack=True).store({"f": rows})
    store = Tokenizing(layout, 16, truncate=True, pack=True).store({"f": rows})
    assert [(len(source), len(target)) for source, target in store.examples()] == [(3, 2), (8, 2), (3, 13)]
    assert [target[-1] == layout.sep_id for _, target in store.examples()] == [True, True, False]
    assert "2 of 3 rows" in store.facts["notes"][0]
