import gzip

import datasets
import pytest

from pathmlm import InputError
from pathmlm.data.examples import tokenise
from pathmlm.data.rows import Columns, Row, hold_out, read_references, read_rows, without_empty
from tests.tiny import write_rows


def read(path, **columns):
    return [(row.source, row.targets) for row in read_rows(str(path), Columns(**columns), "data.columns")]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.jsonl", b'{"source": "007", "target": "a, b"}\n\n'),
        ("a.jsonl", b'\xef\xbb\xbf{"source": "007", "references": ["a, b"]}\r\n'),
        ("a.jsonl.gz", gzip.compress(b'{"source": "007", "target": "a, b"}', mtime=0)),
        ("a.csv", b'source,target\r\n007,"a, b"\r\n'),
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
    def load_dataset(path, name, split):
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
        ("a.jsonl", b'{"source": "x", "target": null}', "row 1: 'target' holds null"),
        ("a.jsonl", b"[1]", "row 1: expected an object"),
        ("a.jsonl", b"", "no rows"),
        ("a.jsonl", b"\xff\xfe{", "UTF-8"),
        ("a.jsonl.gz", b"plain", "cannot be read"),
        ("a.csv", b"source,target\nx,y,z\n", "row 2: more cells"),
        ("a.xlsx", b"", "ends in .jsonl"),
    ],
)
def test_bad_files_are_named_with_their_row(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=f"{name}.*{message}"):
        read(tmp_path / name)


def test_empty_texts_are_left_out_and_counted(caplog):
    rows = [Row(1, "a", ("b",)), Row(2, " ", ("b",)), Row(3, "c", ("", "d"))]
    assert without_empty(rows, "f") == [rows[0], Row(3, "c", ("d",))]
    assert "2 of 3 rows (row 2, 3)" in caplog.text


def test_references_of_one_source_are_gathered(tmp_path):
    rows = [{"source": s, "target": t} for s, t in ("ax", "by", "az")]
    assert read_references(write_rows(tmp_path / "a.jsonl", rows), Columns()) == [
        Row(1, "a", ("x", "z")),
        Row(2, "b", ("y",)),
    ]


def test_held_out_sources_take_all_their_rows_whatever_the_file_order():
    rows = [Row(i, f"source {i % 20}", (str(i),)) for i in range(60)]
    train, held = hold_out(rows, 5)
    assert (len(train), len(held)) == (45, 15)
    assert not {row.source for row in train} & {row.source for row in held}
    assert hold_out(rows[::-1], 5)[1] == held[::-1]


def test_long_rows_are_refused_or_cut(network, caplog):
    layout = network.layout
    rows = [Row(1, "oslo", ("sun",)), Row(2, "rain " * 30, ("sun",)), Row(3, "oslo", ("sun " * 30,))]
    with pytest.raises(InputError, match=r"2 of 3 rows \(row 2, 3\) are over 16 tokens.*--data.truncate"):
        tokenise(rows, layout, "f", 16, truncate=False)
    examples = tokenise(rows, layout, "f", 16, truncate=True)
    assert [(len(source), len(target)) for source, target in examples] == [(3, 2), (8, 2), (3, 13)]
    assert [target[-1] == layout.sep_id for _, target in examples] == [True, True, False]
    assert "2 of 3 rows" in caplog.text
