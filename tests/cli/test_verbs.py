import json
import subprocess
import sys

import pytest
import yaml

import pathmlm
from pathmlm.cli import VERBS
from pathmlm.training.config.parsing import parse
from pathmlm.training.config.trainer import trainer_problems
from tests.tiny import ROOT, ROWS, SOURCES, write_rows


def test_generate_writes_one_row_per_input_in_order(cli, pair_folder, tmp_path):
    file = write_rows(tmp_path / "in.jsonl", [{"prompt": source} for source in SOURCES])
    command = "generate", pair_folder, "--input", file, "--columns.source", "prompt", "--steps", 3, "--paths", 2
    assert cli(*command, "--output", tmp_path / "out.jsonl") == ""
    assert (tmp_path / "out.jsonl").read_text() == cli(*command)
    rows = [json.loads(line) for line in cli(*command).splitlines()]
    expected = pathmlm.load(pair_folder).generate(SOURCES, steps=3, paths=2)
    assert [row["source"] for row in rows] == SOURCES
    assert [(row["text"], row["score"], row["passes"]) for row in rows] == [(e.text, e.score, 5) for e in expected]


def test_an_output_is_replaced_only_on_request_and_only_by_a_whole_one(cli, refused, pair_folder, tmp_path):
    output = tmp_path / "out.jsonl"
    output.write_text("precious")
    command = "generate", pair_folder, "--prompt", "Oslo", "--output", output
    assert "--overwrite" in refused(*command)
    assert "does not fit" in refused(*command, "--overwrite", "--length", 999)
    assert [(path, path.read_text()) for path in tmp_path.iterdir()] == [(output, "precious")]
    cli(*command, "--overwrite")
    assert json.loads(output.read_text())["source"] == "Oslo"


def test_eval_gives_a_model_full_marks_on_its_own_texts(cli, pair_folder, tmp_path):
    own = pathmlm.load(pair_folder).generate(SOURCES, steps=3)
    rows = [{"source": source, "references": ["other", r.text]} for source, r in zip(SOURCES, own, strict=True)]
    file = write_rows(tmp_path / "in.jsonl", [*rows, ROWS[0]])
    table = cli("eval", pair_folder, "--input", file, "--steps", 3, "--limit", 4, "--output", tmp_path / "out.json")
    results = json.loads((tmp_path / "out.json").read_text())["results"]
    assert [results[name] for name in ("bleu", "chrf", "rougeL", "passes", "rows")] == pytest.approx(
        [100, 100, 100, 3, 4]
    )
    assert "100.00" in table


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("trian", "Did you mean 'train'"),
        ("generate MODEL --prompt a --input DATA", "either --prompt"),
        ("generate MODEL --prompt a --paths 9999", "at most 1024"),
        ("generate MODEL --prompt a --beams 2", "does not apply"),
        ("generate MODEL --prompt a --stesp 2", "Did you mean 'steps'"),
        ("generate MODEL --prompt a --steps many", "steps"),
        ("generate MODEL --prompt a --order margn", "Did you mean 'margin'"),
        ("generate MODEL --prompt a --device gpu7", "device 'gpu7'"),
        ("generate MODEL --input missing.jsonl", "no such file: missing.jsonl"),
        ("generate runs/none/model --prompt a", "not a model folder"),
        ("eval MODEL", "either --tasks"),
        ("eval MODEL --input DATA --scorer path", "--scorer applies only with --tasks"),
        ("eval MODEL --tasks piqa --scorer spn", "Did you mean 'span'"),
        ("eval MODEL --input DATA --limit 0", "--limit must be at least 1"),
        ("train", "--data.train"),
        ("train --config none.yaml", "no such config file"),
        ("train --data.trian DATA", "Did you mean 'data.train'"),
        ("train TRAIN --objective.name unifrom --checkpoint.keep 0", "2 problems"),
        ("train TRAIN --data.micro_batch_size 5", "must be a multiple"),
        ("train TRAIN --data.global_batch_size 15 --trainer.devices 2", "multiple of the number of devices (2)"),
        ("train TRAIN --trainer.val_check_interval 00:00:10:00", "val_check_interval"),
        ("eval MODEL --input DATA --bleu_tokenizer chinese", "unknown BLEU tokeniser"),
        ("train TRAIN --data.max_length 8", "--data.truncate"),
        ("train TRAIN --data.columns.references refs", "no column"),
        ("train TRAIN --trainer.accumulate_grad_batches 2", "data.global_batch_size"),
        ("train TRAIN --trainer.strategy deepspeed_stage2", "Did you mean 'deepspeed_stage_2'"),
        ("train TRAIN --data.streaming true", "trainer.max_steps"),
        ("train TRAIN --checkpoint.best bleu", "evaluation.* adds more"),
        ("train TRAIN --trainer.accelerator abacus", "abacus"),
        ("train TRAIN --resume none.ckpt", "no such checkpoint"),
    ],
)
def test_a_mistake_gets_one_message_and_writes_nothing(refused, pair_folder, tmp_path, monkeypatch, command, message):
    monkeypatch.chdir(tmp_path)
    words = command.replace("TRAIN", "--model.name MODEL --data.train DATA").split()
    names = {"MODEL": pair_folder, "DATA": ROOT / "data/weather_validation.jsonl"}
    assert message in refused(*(names.get(word, word) for word in words))
    assert all("data-cache" in str(path) for path in tmp_path.glob("*/*")) and not list(tmp_path.glob("*.*"))


@pytest.mark.oldest
def test_the_whole_help_of_train_offers_only_what_is_taken(cli, capsys):
    with pytest.raises(SystemExit):
        cli("train", "--help-all")
    text = " ".join(capsys.readouterr().out.split())
    assert "Default: 3, unless max_steps" in text and "deepspeed_stage_2" in text and "Adam's denominator" in text
    assert not [word for word in ("ModelCheckpoint", "DDPStrategy", "timedelta", "max_epochs = 1000") if word in text]


def test_each_verbs_help_is_one_page_with_an_example_and_imports_no_large_library():
    script = """
import contextlib, sys, pathmlm.cli
for verb in pathmlm.cli.VERBS:
    with contextlib.suppress(SystemExit):
        pathmlm.cli.main([verb, "--help"])
print("usage:", {"torch", "transformers", "lightning", "lm_eval", "datasets"} & set(sys.modules))"""
    _, *pages, imported = subprocess.check_output([sys.executable, "-c", script], text=True).split("usage:")
    assert imported == " set()\n"
    for verb, page in zip(VERBS, pages, strict=True):
        assert page.count("\n") < 100 and f"\n  pathmlm {verb} " in page and "None" not in page


def test_all_unknown_keys_of_a_config_file_are_reported_together(refused, tmp_path):
    (tmp_path / "c.yaml").write_text("sed: 1\noptimizer:\n  learning_rat: 1e-4\n")
    message = refused("train", "--config", tmp_path / "c.yaml")
    assert "c.yaml" in message and "'seed'" in message and "'optimizer.learning_rate'" in message


@pytest.mark.parametrize("file", sorted((ROOT / "configs").rglob("*.yaml")), ids=lambda file: file.name)
def test_every_config_opens_with_its_command_and_is_valid(file):
    assert file.read_text().startswith("# pathmlm train --config")
    config, options, *_ = parse(
        ["--config", str(file), *["--data.train", "rows.jsonl"] * ("  train:" not in file.read_text())]
    )
    assert [*config.problems(), *trainer_problems(options, config.data)] == []


def test_train_py_is_the_train_verb_and_later_settings_win():
    flags = "--config", "configs/demo/demo.yaml", "--config", "configs/launch/ddp.yaml", "--trainer.max_steps", "7"
    printed = subprocess.check_output([sys.executable, "train.py", *flags, "--print_config"], cwd=ROOT)
    config = yaml.safe_load(printed)
    assert (config["run_dir"], config["trainer"]["strategy"], config["trainer"]["max_steps"]) == ("runs/demo", "ddp", 7)
