"""Whatever way a table is saved, it is read as the same texts, and from any row on."""

import csv
import gzip
import io
import json

import pyarrow
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pyarrow import parquet

from pathmlm.data.schema.columns import Columns
from pathmlm.data.schema.rows import Corpus

CELLS = st.one_of(
    st.sampled_from(
        ["007", "1.50", "NA", "null", "1e5", "TRUE", "<mask>", "“5 €”", '"quoted"', "two\nlines", "a;b,c\td"]
    ),
    st.text("abc é,;\t\n\"'\\{}[]", min_size=1).filter(str.strip),
)
TABLES = st.lists(st.tuples(CELLS, CELLS), min_size=1, max_size=6)
HEADERS = st.sampled_from([("source", "target"), ("Source", "TARGET "), ("prompt", "completion"), ("Input", "Output")])


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("formats")


def check(path, content, table, zipped):
    path = path.with_name(path.name + ".gz" * zipped)
    path.write_bytes(gzip.compress(content) if zipped else content)
    corpus = Corpus(str(path), Columns(), "columns", "train")
    assert [(row.source, *row.targets) for row in corpus.rows()] == table
    shard = corpus.shards[0]
    records, positions = zip(*((record, shard.position()) for record in shard.read(corpus.names)), strict=True)
    for done, position in enumerate(positions, 1):
        assert tuple(shard.read(corpus.names, json.loads(json.dumps(position)))) == records[done:]


@given(
    table=TABLES,
    header=HEADERS,
    kind=st.sampled_from([("csv", ","), ("csv", ";"), ("csv", "\t"), ("tsv", "\t")]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    newline=st.sampled_from(["\n", "\r\n", "\r"]),
    above=st.sampled_from([[], [["Forecasts, by source"], []], [[]]]),
    blank=st.sampled_from([[], [[]], [["", ""]]]),
    zipped=st.booleans(),
)
def test_tables(folder, table, header, kind, encoding, newline, above, blank, zipped):
    text = io.StringIO()
    csv.writer(text, delimiter=kind[1], lineterminator="\n").writerows([*above, header, *blank, *table, *blank])
    check(folder / f"a.{kind[0]}", text.getvalue().replace("\n", newline).encode(encoding), table, zipped)


@given(
    table=TABLES,
    header=HEADERS,
    kind=st.sampled_from(["lines.jsonl", "lines.json", "list.json", "indented.json", "wrapped.json"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    zipped=st.booleans(),
)
def test_json(folder, table, header, kind, encoding, zipped):
    records = [dict(zip(header, row, strict=True)) for row in table]
    whole = {"version": "1", "data": records} if kind == "wrapped.json" else records
    text = json.dumps(whole, ensure_ascii=False, indent=2 if kind == "indented.json" else None)
    if kind.startswith("lines"):
        text = "".join(json.dumps(record, ensure_ascii=False) + "\r\n\r\n" for record in records)
    check(folder / kind, text.encode(encoding), table, zipped)


@given(TABLES, HEADERS, st.booleans())
def test_parquet(folder, table, header, zipped):
    file = io.BytesIO()
    parquet.write_table(pyarrow.table(dict(zip(header, zip(*table, strict=True), strict=True))), file, row_group_size=2)
    check(folder / "a.parquet", file.getvalue(), table, zipped)


def test_json_numbers_stay_as_they_are_written(folder):
    check(folder / "a.jsonl", b'{"source": 1.50, "target": 1e5}', [("1.50", "1e5")], False)
