"""Small files as people save them, chosen where a detector of encodings or dialects goes wrong."""

import pytest

from pathmlm.data.readers.shards import read_records
from pathmlm.errors import InputError


def read(path, content):
    path.write_bytes(content)
    records = read_records(str(path), names={"source", "target"})
    return [(record.cells["source"], record.cells["target"]) for record in records]


@pytest.mark.parametrize("encoding", ["cp1252", "utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("text", ["é", "£5", "ÀÉÎÕÜ çãõ", "½ × ¾ ±§©®", "“Stop” 5 €"])
def test_short_files_keep_their_letters(tmp_path, caplog, text, encoding):
    assert read(tmp_path / "a.csv", f"source,target\n{text},b\n".encode(encoding)) == [(text, "b")]
    assert ("Windows-1252" in caplog.text) == (encoding == "cp1252")


def test_a_replacement_character_is_utf_8_like_any_other(tmp_path):
    assert read(tmp_path / "a.csv", "source,target\nit\ufffds,b\n".encode()) == [("it\ufffds", "b")]


def test_windows_1252_may_hold_bytes_that_are_also_utf_8(tmp_path):
    rows = [("„groß“", "schön"), *[("Köln", "Müller")] * 5]
    text = "".join(f"{source};{target}\n" for source, target in [("source", "target"), *rows])
    assert read(tmp_path / "a.csv", text.encode("cp1252")) == rows


@pytest.mark.parametrize("before", [0, 1, 200])
def test_a_damaged_byte_in_utf_8_is_named(tmp_path, before):
    row = "Café,Köln\n".encode()
    with pytest.raises(InputError, match=f"row {before + 2} is not UTF-8"):
        read(tmp_path / "a.csv", b"source,target\n" + row * before + b"caf\xc3,b\n" + row)


@pytest.mark.parametrize("sample", [100, 10_000])
@pytest.mark.parametrize("added", ["Café", "£5", "it\u2019s"])
def test_a_row_of_utf_8_added_to_windows_1252_is_named(tmp_path, monkeypatch, sample, added):
    monkeypatch.setattr("pathmlm.data.readers.lines.SAMPLE", sample)
    saved = ("source,target\nJOSÉ\u2019S,b\n" + "Köln,Müller\n" * 99).encode("cp1252")
    assert len(read(tmp_path / "a.csv", saved)) == 100
    with pytest.raises(InputError, match="is Windows-1252, but row 102 is UTF-8"):
        read(tmp_path / "a.csv", saved + f"{added},b\n".encode())


@pytest.mark.parametrize(
    ("content", "rows"),
    [
        ("source;target;Price, net\na;b;1,50\n", [("a", "b")]),
        ("Forecasts, 2024\nsource;target\na, b;c\n", [("a, b", "c")]),
        ("source|target\na, b|c; d\n", [("a, b", "c; d")]),
        ("source,target\n'a',b\n'c',d\n", [("'a'", "b"), ("'c'", "d")]),
        ('"source", "target"\n"a", "b, c"\n', [("a", "b, c")]),
        ('source\ttarget\n"Stop," he said.\tb\n', [('"Stop," he said.', "b")]),
        ('source\ttarget\n"a\nb"\tc\n', [("a\nb", "c")]),
        ('source\ttarget\n1\t"a"\n2\t"b"\n', [("1", "a"), ("2", "b")]),
        ('source\ttarget\n"Go, now"\tb\na 5" nail\tc\n', [('"Go, now"', "b"), ('a 5" nail', "c")]),
    ],
)
def test_dialects(tmp_path, content, rows):
    assert read(tmp_path / "a.csv", content.encode()) == rows


def test_a_quoted_table_that_is_cut_off_is_refused(tmp_path):
    with pytest.raises(InputError, match="row 3: unexpected end"):
        read(tmp_path / "a.tsv", b'source\ttarget\na\t"""b"""\nc\t"d')
