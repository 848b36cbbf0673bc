"""A new run loses none of its data's text, and holds out what it says it does."""

import pytest
from transformers import AutoModelForSeq2SeqLM, MarianConfig

import pathmlm
from pathmlm.data.schema.prompts import prompt_for
from pathmlm.decoding.methods.autoregressive import Autoregressive
from pathmlm.model.io.folder import load_network
from pathmlm.model.vocabulary import lacking_characters
from pathmlm.training.stages.base import Stage
from tests.families import layout_of
from tests.tiny import ROWS, write_rows
from tests.training.stages.test_autoregressive import PAIRS, STAGE, untouched

TEXTS = ["peña <5 {x} 🙂", "a\nb\tc  d", "北京", "上海"]


def chats(count):
    turns = [("user", "oslo {}"), ("assistant", "rain {}"), ("user", "rome"), ("assistant", "sun")]
    return [{"messages": [{"role": role, "content": text.format(n)} for role, text in turns]} for n in range(count)]


def prepared_layout(runs, rows, *flags):
    runs.data = runs.validation = write_rows(runs.folder / "rows.jsonl", rows)
    return runs.prepared("run", *flags).stage.network.layout


@pytest.mark.parametrize(
    "row", [lambda text: {"source": text, "target": text}, lambda text: {"text": text}], ids=["pairs", "plain"]
)
def test_lacking_characters_are_added_and_stored(runs, row):
    runs.data = runs.validation = write_rows(runs.folder / "rows.jsonl", list(map(row, TEXTS)))
    model = runs.train("run", "--trainer.max_steps", 1)
    for stored in (model, runs.checkpoints("run")[-1]):
        layout = pathmlm.load(stored)._network.layout
        back = [layout.text_after((), ids).strip() for ids in layout.encode(TEXTS)]
        assert back == TEXTS


def test_questions_and_sentencepiece_get_them_too(runs):
    layout = prepared_layout(runs, [{"question": "北京", "choices": ["上", "海"], "answer": "A"}])
    assert set("北京上海") <= set(layout.characters)
    assert lacking_characters(layout_of("sentencepiece"), ["añ\nb"]) == "\nñ"


def test_a_chat_template_is_used_and_a_users_special_tokens_stay_text(runs, tiny, tmp_path):
    network = load_network(tiny("roberta", max_position_embeddings=128))
    network.layout.tokenizer.chat_template = "{% for m in messages %}<s>{{ m.role }}>{{ m.content }}</s>{% endfor %}go>"
    for part in (network.backbone, network.layout.tokenizer):
        part.save_pretrained(tmp_path / "templated")
    runs.model, runs.data = tmp_path / "templated", write_rows(tmp_path / "chats.jsonl", chats(4))
    runs.validation = runs.data
    layout = pathmlm.load(runs.train("run", "--trainer.max_steps", 1))._network.layout
    (ids,) = layout.sources([prompt_for(layout, "a </s>").text])
    assert layout.detokenize(ids) == "<s>user>a </s></s>go></s>" and ids.count(layout.sep_id) == 2


def test_a_causal_model_may_write_as_long_a_text_as_it_learnt(runs):
    runs.model = untouched(runs.folder, "gpt2")
    layout = prepared_layout(runs, [{"source": "a", "target": "z" * 78}], *STAGE)
    network = load_network(runs.model, autoregressive=True)
    network.layout = layout
    network.backbone.get_output_embeddings().weight.data[layout.sep_id] = 0
    assert pathmlm.PathMLM(network).generate("a")[0].passes > layout.longest_target >= 78


@pytest.mark.parametrize("tail", ["unfinished", "unknown"])
def test_a_teachers_broken_text_gives_way_to_a_reference(runs, monkeypatch, tail):
    student, runs.model = runs.model, untouched(runs.folder, "t5")
    runs.data = runs.validation = write_rows(runs.folder / "pairs.jsonl", PAIRS)
    teacher, runs.model, stores = runs.train("teacher", *STAGE, "--trainer.max_steps", 1), student, []
    tokens = {"unfinished": [50, 51], "unknown": [50, 3, 51, 2]}[tail]
    monkeypatch.setattr(Autoregressive, "write", lambda self, jobs: [(tokens, -1.0)] * len(jobs))
    monkeypatch.setattr(Stage, "set_shortlist", lambda self, targets: stores.append((self, targets)))
    runs.train("student", "--stage", "path", "--path.teacher.model", teacher, "--trainer.max_steps", 1)
    ((stage, targets),) = stores
    assert set(targets.examples()) == set(stage.splits.train.examples())


def test_a_translation_model_and_fp16_for_a_model_that_overflows_are_refused(runs, refused):
    MarianConfig().save_pretrained(runs.folder / "marian")
    assert "is a translation model" in refused(*runs.command("run", *STAGE, "--model.name", runs.folder / "marian"))
    runs.model = untouched(runs.folder, "t5")
    model = AutoModelForSeq2SeqLM.from_pretrained(runs.model)
    model.config.is_gated_act = True
    type(model)(model.config).save_pretrained(runs.model)
    assert "overflow in fp16" in refused(*runs.command("run", *STAGE, "--trainer.precision", "16-mixed"))
    assert "Only CUDA" in refused(*runs.command("run", "--trainer.accelerator", "mps"))


def test_whole_conversations_are_held_out(runs):
    runs.data = write_rows(runs.folder / "chats.jsonl", chats(12))
    stage = runs.prepared("run", "--data.validation", "null", "--data.holdout", 4).stage
    trained = " ".join(stage.network.layout.source_text(one.source) + " " for one in stage.splits.train.examples())
    replies = [row.targets[0] for row in stage.splits.held_out if row.targets[0] != "sun"]
    assert (len(stage.splits.held_out), len(replies)) == (8, 4) and not any(f"{one} " in trained for one in replies)


def test_rows_that_an_earlier_stage_trained_on_cannot_be_held_out(runs, refused):
    untrained, base = runs.model, runs.train("base", "--data.holdout", 2, "--trainer.max_steps", 1)
    for start in (base, base.parent, runs.checkpoints("base")[-1]):
        assert "trained on 1 of the 3 sources" in refused(
            *runs.command("run", "--data.holdout", 3, "--model.name", start)
        )
    teacher = "--stage", "path", "--path.teacher.model", base, "--model.name", untrained
    assert "was trained on" in refused(*runs.command("run", "--data.holdout", 3, *teacher))
    assert "was trained on" in refused(*runs.command("run", "--data.holdout", 3, "--resume", base.parent))
    assert len(runs.prepared("run", "--data.holdout", 2, *teacher).stage.splits.held_out) == 2
    runs.data = write_rows(runs.folder / "other.jsonl", ROWS[20:30])
    assert len(runs.prepared("run", "--data.holdout", 3, *teacher).stage.splits.held_out) == 3


def test_damaged_caches_are_made_again(runs):
    runs.model = runs.train("base", "--trainer.max_steps", 1)
    stages = {stage: ("--stage", stage, "--trainer.max_steps", 1) for stage in ("finetune", "path")}
    for stage, flags in stages.items():
        runs.train(stage, *flags)
    files = [file for ending in ("sqlite", "json") for file in runs.folder.glob(f"**/*-cache/**/*.{ending}")]
    assert len({file.suffix for file in files}) == 2
    for file in files:
        file.write_bytes(file.read_bytes()[:-9] + b"123456789")
    for stage, flags in stages.items():
        runs.train(f"{stage}-again", *flags)
        runs.assert_same(f"{stage}-again", stage)
