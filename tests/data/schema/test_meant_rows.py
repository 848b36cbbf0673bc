"""The row that is read is the row that the user meant, or the reading stops and says why."""

import datetime
import io
import json
import re
import shlex
from pathlib import Path

import datasets
import pyarrow
import pytest
from pyarrow import parquet

from pathmlm import InputError
from pathmlm.data.cache.cached import cached
from pathmlm.data.cache.tokenizing import Tokenizing
from pathmlm.data.readers.shards import reads, refuse_as_output
from pathmlm.data.schema.columns import Columns
from pathmlm.data.schema.prompts import text_of
from pathmlm.data.schema.rows import Corpus, Holdout, as_json_lines, read_examples, read_references
from pathmlm.data.schema.stdin import piped_inputs
from tests.families import layout_of
from tests.tiny import text_in, write_rows

CHAT = [{"role": "user", "content": "a"}, {"role": "assistant", "content": "b"}]


def corpus_of(path, split="train", **columns):
    return Corpus(str(path), Columns(**columns), "columns", split)


def read(path, split="train", **columns):
    return [(row.source, *row.targets) for row in corpus_of(path, split, **columns).rows()]


@pytest.fixture
def piped(monkeypatch):
    def pipe(text):
        monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(text.encode())))
        return list(piped_inputs(Columns(), {}))

    return pipe


def test_the_target_is_trained_on_and_the_references_judge(tmp_path):
    rows = [{"source": source, "target": "taught", "references": ["gold", "silver"]} for source in "ab"]
    file, layout = write_rows(tmp_path / "a.jsonl", rows), layout_of("byte-level")
    store, held = cached([corpus_of(file)], "", Tokenizing(layout, 64, False, True), Holdout(1), tmp_path / "cache")
    ((source, target),) = store.examples()
    assert (text_in(layout, target), store.references(source)) == ("taught", ["gold", "silver"])
    (tmp_path / "held.jsonl").write_text(as_json_lines(held))
    for name in (file, str(tmp_path / "held.jsonl")):
        assert read_references(name, Columns())[0].targets == ("gold", "silver")
        assert read_examples(name, Columns())[0][1] == "taught"
    assert read(file, target="")[0] == ("a", "gold", "silver")


@pytest.mark.parametrize(
    ("row", "readings"),
    [
        ({"instruction": "a", "output": "b", "source": "wiki"}, {"a", "wiki"}),
        ({"Prompt": "a", "target": "b", "Source": "wiki"}, {"a", "wiki"}),
        ({"messages": CHAT, "source": "wiki"}, {"User: a", "wiki"}),
        ({"text": "a", "source": "wiki"}, {"a", "wiki"}),
    ],
)
def test_two_readings_stop_with_a_flag_for_each(tmp_path, row, readings):
    file = write_rows(tmp_path / "a.jsonl", [row])
    with pytest.raises(InputError, match=r"a\.jsonl, row 1") as error:
        corpus_of(file)
    names = [shlex.split(value)[0] for value in re.findall(r"--columns.source ('.*?'|\w+)", str(error.value))]
    assert {text_of(next(corpus_of(file, source=name).inputs()).source) for name in names} == readings


def test_the_flags_get_training_past_two_readings(tmp_path):
    file = write_rows(tmp_path / "a.jsonl", [{"messages": CHAT, "source": "wiki"}])
    assert read(file, source="messages") == read(file, source="") == [("User: a", "b")]
    write_rows(tmp_path / "a.jsonl", [{"source": "a", "target": "de", "output": "b"}])
    with pytest.raises(InputError, match=r"--columns.target '{target}' or --columns.target output"):
        read(file)
    assert (read(file, target="output"), read(file, target="{target}")) == ([("a", "b")], [("a", "de")])


@pytest.mark.parametrize("name", ["a.tsv", "a.txt"])
@pytest.mark.parametrize(
    ("targets", "warns"),
    [
        (["x", '"Open', "y", "z", 'closed"', "w"], True),
        (['"Stop," he said.', '"Go, now"', 'a 5" nail'], False),
        (['"Never closed', "x"], False),
        (['"Hello"', "x"], True),
        (['a "b" c', "x"], False),
    ],
)
def test_tab_separated_cells_without_quoting_are_read_as_written(tmp_path, caplog, name, targets, warns):
    rows = [(f"s{number}", target) for number, target in enumerate(targets)]
    (tmp_path / name).write_text("".join("\t".join(row) + "\n" for row in [("source", "target"), *rows]))
    assert read(tmp_path / name) == rows
    assert ("Reading them as text" in caplog.text) == warns


@pytest.mark.parametrize(
    ("content", "target"),
    [
        ('source\ttarget\na\t"""Stop,"" he said."\n', '"Stop," he said.'),
        ('source\ttarget\na\t"def f():\n\treturn"\n', "def f():\n\treturn"),
        ('source\ttarget\na\t"b, c"\n', "b, c"),
        ('"source"\t"target"\n"a"\t"b"\n', "b"),
        ("Forecasts\n\nSource\tTarget\tid\r\na\tb\t1\r\n", "b"),
        ("source,target\na,b\n", "b"),
        ('{"source": "a", "target": "b"}\n', "b"),
    ],
)
def test_a_spreadsheets_txt_is_a_table(tmp_path, content, target):
    (tmp_path / "a.txt").write_text(content, encoding="utf-16", newline="")
    assert read(tmp_path / "a.txt") == [("a", target)]


def test_a_txt_that_may_be_a_table_says_so(tmp_path, caplog):
    file = tmp_path / "a.txt"
    file.write_text("Input, as they say, is text.\nmore\n")
    assert (len(read(file)), caplog.text) == (2, "")
    file.write_text("en\tde\nrain\tRegen\n")
    assert read(file)[0] == (None, "en\tde") and "no header" in caplog.text
    file.write_text("source\nrain\n")
    with pytest.raises(InputError, match="could be a table's header"):
        read(file)


@pytest.mark.parametrize("text", ["source,target\na,b\n", "id,prompt\n1,a\n", '"source"\t"x"\n', '[{"source": "a"}]'])
def test_a_table_on_standard_input_is_refused(piped, text):
    with pytest.raises(InputError, match=r"standard input is a (table|JSON list).*--input"):
        piped(text)


def test_other_columns_come_through_with_their_types(tmp_path, piped):
    others = {"id": 7, "zip": "007", "meta": {"weights": [1.5, None], "ok": True}}
    file = write_rows(tmp_path / "a.jsonl", [{"prompt": 12, "score": 3, **others}])
    for (one,) in (corpus_of(file).inputs(), piped(Path(file).read_text())):
        line = json.loads(one.line({"text": "b", "score": -0.5}))
        assert line == {"source": "12", "text": "b", "score": -0.5, "input_score": 3, **others}
    table = pyarrow.table({"source": ["a"], "day": [datetime.date(2020, 1, 2)], "x": [float("nan")]})
    parquet.write_table(table, tmp_path / "a.parquet")
    assert next(corpus_of(tmp_path / "a.parquet").inputs()).others == {"day": "2020-01-02", "x": None}


def test_a_folder_from_save_to_disk_is_read_from_any_row_on(tmp_path):
    splits = {
        name: datasets.Dataset.from_dict({"source": ["a", "b"], "target": [name] * 2}) for name in ("train", "dev")
    }
    datasets.DatasetDict(splits).save_to_disk(tmp_path)
    assert read(tmp_path) == [("a", "train"), ("b", "train")]
    assert read(tmp_path / "dev") == [("a", "dev"), ("b", "dev")]
    with pytest.raises(InputError, match=r"no split 'test'. Give one of: .*train, .*dev"):
        read(tmp_path, "test")
    (shard,) = corpus_of(tmp_path).shards
    records, positions = zip(*((record, shard.position()) for record in shard.read(None)), strict=True)
    assert [tuple(shard.read(None, position)) for position in positions] == [records[1:], ()]
    assert reads(str(tmp_path), tmp_path / "train/state.json") and not reads(str(tmp_path), tmp_path / "out.jsonl")


@pytest.mark.parametrize(
    ("name", "inside", "outside"),
    [
        ("shards/a.jsonl", ["shards/a.jsonl", "link/a.jsonl", "alias.jsonl"], ["shards/out.jsonl"]),
        ("shards", ["shards/a.jsonl", "link/out.json", "alias.jsonl"], ["shards/out.html", "shards/sub/out.jsonl"]),
        ("link/*.jsonl", ["shards/a.jsonl", "shards/out.jsonl"], ["shards/out.json", "shards/sub/out.jsonl"]),
        ("shards/**/*.jsonl", ["shards/out.jsonl", "shards/new/deep/out.jsonl"], ["out.jsonl"]),
        ("*/a*.jsonl", ["new/a2.jsonl", "shards/../shards/a.jsonl"], ["shards/out.jsonl"]),
        ("owner/set", [], ["out.jsonl"]),
    ],
)
def test_an_output_is_never_a_shard_of_the_input(tmp_path, monkeypatch, name, inside, outside):
    monkeypatch.chdir(tmp_path)
    Path("shards").mkdir()
    Path("link").symlink_to("shards")
    Path("alias.jsonl").symlink_to(write_rows(Path("shards/a.jsonl"), [{"text": "a"}]))
    assert [output for output in inside + outside if reads(name, Path(output))] == inside
    for output in inside:
        with pytest.raises(InputError, match="is an input file" if Path(output).exists() else "would become an input"):
            refuse_as_output(tmp_path / output, None, name)
