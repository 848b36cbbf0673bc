"""Through the verbs: a text comes back as it was written, a row is the one that was meant, and nothing is destroyed."""

import json
import resource
import signal
from contextlib import contextmanager
from pathlib import Path

import pytest
import torch
from transformers import BertConfig, BertForMaskedLM

import pathmlm
from tests.families import tokenizer_of
from tests.tiny import SOURCES, write_rows

CAFE, CHINESE = "Mo's café opens at 9:30 (drive-in, $4.20).", "图书馆周一闭馆。"


def learnt_by_heart(cli, family, rows):
    tokenizer, shape = tokenizer_of(family), {"hidden_size": 48, "num_attention_heads": 2, "intermediate_size": 64}
    torch.manual_seed(0)
    config = BertConfig(vocab_size=len(tokenizer), num_hidden_layers=1, pad_token_id=tokenizer.pad_token_id, **shape)
    for part in (BertForMaskedLM(config), tokenizer):
        part.save_pretrained("start")
    flags = "--model.name start --model.dropout 0 --data.global_batch_size 4 --trainer.max_steps 100"
    flags += " --optimizer.learning_rate 0.01 --optimizer.head_learning_rate 0.03 --objective.length_smoothing 0"
    return cli("train", "--data.train", write_rows(Path("rows.jsonl"), rows), *flags.split()).strip()


@pytest.mark.oldest
@pytest.mark.parametrize(
    ("family", "target"),
    [
        ("wordpiece", CAFE),
        ("wordpiece", CHINESE),
        ("uncased", "rain at 9:30 (drive-in)."),
        ("byte-level", "  x = 1\n  y = 2 🙂"),
        ("sentencepiece", "was <s>12</s> now 9"),
    ],
)
def test_a_target_that_is_learnt_by_heart_is_written_exactly_and_scores_100(cli, family, target):
    model = learnt_by_heart(cli, family, [{"source": "rain", "target": target}])
    assert json.loads(cli("generate", model, "--prompt", "rain"))["text"] == target
    printed = cli("eval", model, "--input", "rows.jsonl", "--output", "out.json")
    report = json.loads(Path("out.json").read_text())
    assert [report["results"][name] for name in ("bleu", "chrf", "rougeL")] == pytest.approx([100] * 3)
    assert f"tok:{'zh' if target == CHINESE else '13a'}" in report["signatures"]["bleu"] in printed


def test_a_model_of_conversations_takes_a_plain_prompt_or_messages_as_it_learnt_them(cli):
    question = {"role": "user", "content": "rain"}
    model = learnt_by_heart(cli, "wordpiece", [{"messages": [question, {"role": "assistant", "content": "in Oslo"}]}])
    lm = pathmlm.load(model)
    assert lm.generate("rain") == lm.generate([question]) == lm.generate([[question]]) == lm.generate("User: rain")
    assert json.loads(cli("generate", model, "--prompt", "rain"))["score"] == lm.generate([question])[0].score
    assert lm.score("rain", "in Oslo") == lm.score([question], "in Oslo")


def test_a_prompt_that_is_too_long_loses_its_oldest_examples_and_keeps_the_input(cli, pair_folder, tmp_path):
    examples = [{"source": f"{source} " * 2, "target": "rain"} for source in SOURCES[::-1]]

    def score(prompt, rows, *flags):
        shots = "--examples", write_rows(tmp_path / "examples.jsonl", rows), "--shots", len(rows)
        return json.loads(cli("generate", pair_folder, "--prompt", prompt, "--length", 30, *shots, *flags))["score"]

    cut = "--truncate", "true"
    assert score("Cairo", examples, *cut) == score("Cairo", examples[2:]) != score("Rome", examples, *cut)


def test_each_text_to_fill_follows_its_own_source(network):
    lm, text = pathmlm.PathMLM(network), "[MASK] in [MASK]"
    alone = [lm.fill(text, source=source)[0].score for source in SOURCES[:2]]
    assert [r.score for r in lm.fill([text, text], source=SOURCES[:2])] == pytest.approx(alone, abs=1e-4)
    assert abs(alone[0] - alone[1]) > 0.01
    with pytest.raises(pathmlm.InputError, match="3 sources for 2 texts"):
        lm.fill([text, text], source=SOURCES[:3])


def test_generate_carries_the_other_columns_through(cli, pair_folder, tmp_path):
    file = write_rows(tmp_path / "in.jsonl", [{"id": 7, "source": "Oslo", "tags": ["a"], "score": 0.5}])
    row = json.loads(cli("generate", pair_folder, "--input", file))
    assert (row["id"], row["tags"], row["input_score"]) == (7, ["a"], 0.5) and row["score"] < 0


@pytest.mark.parametrize("verb", ["generate", "eval"])
@pytest.mark.parametrize("shards", ["shards", "shards/*.jsonl"])
@pytest.mark.parametrize("output", ["shards/a.jsonl", "shards/new.jsonl"])
def test_an_output_may_not_be_or_become_part_of_the_input(refused, pair_folder, tmp_path, verb, shards, output):
    (tmp_path / "shards").mkdir()
    content = Path(write_rows(tmp_path / "shards/a.jsonl", [{"source": "Oslo", "target": "rain"}])).read_text()
    assert "input file" in refused(verb, pair_folder, "--input", shards, "--output", output, "--overwrite")
    assert [(file.name, file.read_text()) for file in (tmp_path / "shards").iterdir()] == [("a.jsonl", content)]


@contextmanager
def files_of_at_most(size):
    limits, handler = resource.getrlimit(resource.RLIMIT_FSIZE), signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)


@pytest.mark.parametrize("verb", ["generate", "eval"])
def test_a_failed_write_names_its_file_and_the_same_command_continues(cli, refused, pair_folder, tmp_path, verb):
    file = write_rows(tmp_path / "in.jsonl", [{"source": f"Oslo {i}", "target": "rain"} for i in range(60)])
    command = verb, pair_folder, "--input", file, "--output"
    with files_of_at_most(2000):
        message = refused(*command, "out.json")
    assert "cannot write out.json" in message and "the same command continues" in message
    cli(*command, "out.json"), cli(*command, "whole.json")
    assert Path("out.json").read_text() == Path("whole.json").read_text()
