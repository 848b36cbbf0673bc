"""Streams, interruptions, several devices and the pictures."""

import io
import json
import subprocess
import sys
from html.parser import HTMLParser

import pytest

import pathmlm
from pathmlm.cli import main
from pathmlm.inference import generator as generation
from tests.tiny import ROWS, SOURCES, write_rows

HOSTILE = '<script>alert("x")</script> [bold]&amp;\x1b[2J'


def test_each_piped_line_is_answered_before_the_next_is_read(pair_folder):
    script = f"import sys, pathmlm.cli; pathmlm.cli.main(['generate', {pair_folder!r}]);"
    script += "print({'lightning', 'lm_eval'} & set(sys.modules))"
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([sys.executable, "-c", script], text=True, **pipes) as process:
        for source in SOURCES[:2]:
            print(source, file=process.stdin, flush=True)
            assert json.loads(process.stdout.readline())["source"] == source
        assert process.communicate() == ("set()\n", "")  # no stray warnings, and neither library was imported


def test_piped_json_lines_give_what_the_file_gives(cli, pair_folder, tmp_path, monkeypatch):
    file = tmp_path / "in.jsonl"
    write_rows(file, [{"prompt": source} for source in SOURCES])
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(file.read_bytes())))
    assert cli("generate", pair_folder, "--input", "-", "--batch_size", 16) == cli(
        "generate", pair_folder, "--input", file
    )


def test_an_interrupted_file_continues_without_losing_or_doubling_a_row(
    cli, refused, pair_folder, tmp_path, monkeypatch
):
    file = write_rows(tmp_path / "in.jsonl", [{"source": source} for source in SOURCES * 3])
    command = "generate", pair_folder, "--input", file, "--batch_size", 2, "--top_k", 9
    whole, decode, batches = cli(*command), generation._decode, []

    def interrupted(*arguments):
        batches.append(1)
        if len(batches) == 4:
            raise KeyboardInterrupt
        return decode(*arguments)

    monkeypatch.setattr(generation, "_decode", interrupted)
    command += "--output", tmp_path / "out.jsonl"
    with pytest.raises(SystemExit):
        cli(*command)
    (partial,) = tmp_path.glob("out.jsonl*")
    partial.write_bytes(partial.read_bytes()[:-9])  # as a kill in the middle of a line leaves it
    assert "another model, input or settings" in refused(*command, "--seed", 1)
    cli(*command)
    assert (tmp_path / "out.jsonl").read_text() == whole and len(batches) == 4 + 4
    assert sorted(path.name for path in tmp_path.iterdir()) == ["in.jsonl", "out.jsonl"]


def test_two_devices_give_each_row_once_and_in_order(cli, pair_folder, tmp_path):
    file = write_rows(tmp_path / "in.jsonl", ROWS[:13])
    command = "generate", pair_folder, "--input", file, "--batch_size", 2, "--top_k", 9, "--device", "cpu"
    assert cli(*command, "--devices", 2) == cli(*command)


@pytest.mark.full
@pytest.mark.parametrize("kind", ["references", "choices"])
def test_two_devices_evaluate_as_one(cli, pair_folder, tmp_path, kind):
    questions = [{"question": row["source"], "choices": ["rain", "sun in Rome"], "answer": "A"} for row in ROWS[:13]]
    file = write_rows(tmp_path / "in.jsonl", ROWS[:13] if kind == "references" else questions)
    for devices in (1, 2):
        cli(
            "eval",
            pair_folder,
            "--input",
            file,
            "--batch_size",
            3,
            "--device",
            "cpu",
            "--devices",
            devices,
            "--output",
            devices,
        )
    one, two = (json.loads((tmp_path / name).read_text()) for name in "12")
    assert (two["results"], two["samples"]) == (one["results"], one["samples"])


def test_examples_stand_before_the_prompt(cli, tiny, tmp_path):
    examples = write_rows(tmp_path / "e.jsonl", [{"source": "Rome:", "target": "sun"}, {"source": "a", "target": "b"}])
    printed = cli(
        "generate", tiny("roberta"), "--prompt", "Oslo:", "--examples", examples, "--shots", 1, "--max_tokens", 4
    )
    expected = pathmlm.load(tiny("roberta")).generate("Rome: sun\n\nOslo:", max_tokens=4)[0]
    assert [json.loads(printed)[key] for key in ("source", "score")] == ["Oslo:", expected.score]


def test_show_draws_each_step_and_no_control_character(pair_folder, capsys):
    main(["generate", pair_folder, "--prompt", HOSTILE, "--steps", "3", "--length", "6", "--show"])
    out, err = capsys.readouterr()
    steps = [line for line in err.splitlines() if line.startswith("step")]
    assert [line.count(" ·") > 0 for line in steps] == [True, True, False]
    assert "".join(steps[-1].split()[2:]).removesuffix("[SEP]") == json.loads(out)["text"].replace(" ", "")
    assert "[bold]" in err and "\x1b" not in err


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data


def test_the_report_is_self_contained_escaped_and_shows_every_path(cli, pair_folder, tmp_path):
    cli("generate", pair_folder, "--prompt", HOSTILE, "--steps", 4, "--paths", 3, "--length", 8, "--report", "out.html")
    page = Page((tmp_path / "out.html").read_text())
    assert HOSTILE in page.text and "Mask-Predict" in page.text and "dropped after step" in page.text
    assert not [
        tag for tag, own in page.tags if tag == "script" or "src" in own or own.get("href", "data:,") != "data:,"
    ]
    (result,) = pathmlm.load(pair_folder).generate(HOSTILE, steps=4, paths=3, length=8)
    for shown in (page, Page(result._repr_html_())):
        tokens = [own for _, own in shown.tags if "title" in own][: 4 * 8]
        remasked = [tuple(i for i in range(8) if "remasked" in tokens[8 * t + i]["class"]) for t in range(4)]
        assert remasked == [*result.path, ()]
        assert [own["max"] for tag, own in shown.tags if tag == "input"] == ["4"]


@pytest.mark.parametrize("model", ["bert", "roberta"])
def test_literal_special_tokens_stay_text(tiny, model):
    layout = pathmlm.load(tiny(model))._network.layout
    (ids,) = layout.encode(["a [MASK] <mask> </s> [SEP]"])
    assert not {layout.mask_id, layout.sep_id} & set(ids)
