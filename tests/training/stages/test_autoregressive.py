"""The autoregressive stage, and its model as a teacher."""

import json
import signal
from pathlib import Path

import pytest
import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForSeq2SeqLM

import pathmlm
from pathmlm.errors import InputError
from pathmlm.model.autoregressive import pack_sequences
from pathmlm.model.io.checkpoint import load_any
from pathmlm.model.io.folder import load_network
from pathmlm.training.stages.path import stage as path
from tests.tiny import ROWS, SOURCES, assert_same_results, targets_of, tokenizer_for, write_rows
from tests.training.ranks import Fault

STAGE = "--stage", "autoregressive"
BART = {f"{part}_{name}": n for part in ("encoder", "decoder") for name, n in (("layers", 1), ("ffn_dim", 32))}
SHAPES = {
    "gpt2": {"n_embd": 32, "n_layer": 2, "n_head": 2, "n_positions": 128},
    "gemma2": {  # it caps its logits after the output layer
        **{"hidden_size": 32, "num_hidden_layers": 1, "intermediate_size": 32, "head_dim": 8},
        **{"final_logit_softcapping": 0.1, "max_position_embeddings": 128},
    },
    "t5": {"d_model": 32, "d_kv": 8, "d_ff": 32, "num_layers": 1, "num_heads": 2, "decoder_start_token_id": 1},
    "bart": {"d_model": 32, "max_position_embeddings": 128, **BART},
}
PAIRS = [{"source": row["source"], "target": row["references"][i]} for i, row in enumerate(ROWS[:4])]


def model_class(config):
    return AutoModelForSeq2SeqLM if config.is_encoder_decoder else AutoModelForCausalLM


def untouched(folder, architecture):
    tokenizer = tokenizer_for(True)
    special = {f"{name}_token_id": getattr(tokenizer, f"{name}_token_id") for name in ("bos", "eos", "pad")}
    config = AutoConfig.for_model(architecture, vocab_size=len(tokenizer), **special, **SHAPES[architecture])
    torch.manual_seed(0)
    for part in (model_class(config).from_config(config), tokenizer):
        part.save_pretrained(folder / architecture)
    return str(folder / architecture)


def learnt_by_heart(runs, architecture):
    runs.model = untouched(runs.folder, architecture)
    runs.data = runs.validation = write_rows(runs.folder / "pairs.jsonl", PAIRS)
    flags = "--trainer.max_steps", 120, "--optimizer.learning_rate", 0.02, "--model.dropout", 0
    flags += "--checkpoint.every_steps", 500, "--trainer.val_check_interval", 500, "--evaluation.sources", 4
    return runs.train("teacher", *STAGE, *flags)


def test_an_output_layer_that_only_the_config_ties_stays_apart(runs):
    runs.model = untouched(runs.folder, "t5")
    start = AutoModelForSeq2SeqLM.from_pretrained(runs.model)
    start.config.scale_decoder_outputs = False
    start.lm_head.weight = torch.nn.Parameter(torch.randn_like(start.shared.weight))  # as in Flan-T5
    start.save_pretrained(runs.model)
    model = Path(runs.train("run", *STAGE, "--trainer.max_steps", 2, "--optimizer.learning_rate", 1e-6))
    for stored in (model, model.parent / "checkpoints/step-00000002.ckpt"):
        torch.testing.assert_close(load_any(str(stored)).backbone.state_dict(), start.state_dict(), atol=1e-4, rtol=0)
    assert json.loads((model / "config.json").read_text())["tie_word_embeddings"] is False


def test_no_layer_is_dropped_since_ranks_would_drop_different_ones(runs):
    runs.model = untouched(runs.folder, "bart")
    flags = *STAGE, "--trainer.max_steps", 1
    runs.train("all", *flags)
    AutoConfig.from_pretrained(runs.model, encoder_layerdrop=1.0, decoder_layerdrop=1.0).save_pretrained(runs.model)
    runs.train("dropping", *flags)
    torch.testing.assert_close(runs.weights("dropping"), runs.weights("all"), rtol=0, atol=0)


@pytest.mark.parametrize("architecture", SHAPES)
def test_the_loss_is_that_of_transformers_on_each_pair_alone(tmp_path, architecture):
    network = load_network(untouched(tmp_path, architecture), autoregressive=True)
    sources = network.layout.sources([*SOURCES[:3], SOURCES[1]])  # an encoder reads the repeated one once
    targets = targets_of(network.layout, [pair["target"] for pair in PAIRS])
    expected = 0
    for source, target in zip(sources, targets, strict=True):
        causal = network.decoder_start is None
        ids, labels = ([*source, *target], [-100] * len(source) + list(target)) if causal else (source, target)
        expected += network.backbone(input_ids=torch.tensor([ids]), labels=torch.tensor([labels])).loss * len(target)
    ours = -network.teacher_forced(pack_sequences(sources, targets, network.decoder_start))["logp"].sum()
    torch.testing.assert_close(ours, expected)


@pytest.mark.parametrize("architecture", ["gpt2", "t5"])
def test_a_model_learns_its_pairs_and_generate_and_eval_open_it(runs, cli, architecture):
    model = learnt_by_heart(runs, architecture)
    lm, sources = pathmlm.load(model), [pair["source"] for pair in PAIRS]
    greedy, beams = lm.generate(sources), lm.generate(sources, beams=3)
    assert [r.text for r in greedy] == [r.text for r in beams] == [pair["target"] for pair in PAIRS]
    assert [r.score for r in beams] == pytest.approx([r.score for r in greedy], abs=1e-4)
    assert [r.passes for r in greedy] == [len(t) for t in targets_of(lm._network.layout, [r.text for r in greedy])]
    assert runs.metrics("teacher")[120, "validation/bleu"] == pytest.approx(100)
    assert "100.00" in cli("eval", model.parent, "--input", runs.data)
    assert (
        json.loads(cli("generate", runs.checkpoints("teacher")[-1], "--prompt", sources[0]))["text"] == greedy[0].text
    )
    for settings in ({}, {"temperature": 3.0, "top_k": 20}):  # a text does not depend on its batch
        assert_same_results(lm.generate(SOURCES, **settings), [lm.generate(s, **settings)[0] for s in SOURCES])
    assert lm.generate(SOURCES, temperature=3.0) != lm.generate(SOURCES, temperature=3.0, seed=1)
    assert model_class(AutoConfig.from_pretrained(model)).from_pretrained(model).generation_config.eos_token_id == 2


def test_tasks_take_its_run_folder_as_its_model_folder(runs, cli, refused, tmp_path):
    runs.model = untouched(runs.folder, "gpt2")
    model = runs.train("teacher", *STAGE, "--trainer.max_steps", 1)
    file = write_rows(tmp_path / "q.jsonl", [{"question": "Oslo", "choices": ["rain", "sun"], "answer": "rain"}])
    table = cli("eval", model, "--input", file)
    assert "acc" in table and cli("eval", model.parent, "--input", file) == table
    assert "pathmlm export" in refused("eval", runs.checkpoints("teacher")[-1], "--input", file)


@pytest.mark.parametrize(
    ("architecture", "strategy"),
    [
        ("gpt2", "fsdp"),
        ("t5", "deepspeed_stage_3"),
        *(
            pytest.param(*case, marks=pytest.mark.full)
            for case in [("gpt2", "ddp"), ("gpt2", "deepspeed_stage_3"), ("t5", "fsdp"), ("bart", "deepspeed_stage_2")]
        ),
    ],
)
def test_two_ranks_equal_one_process(runs, architecture, strategy):
    runs.model = untouched(runs.folder, architecture)
    flags = *STAGE, "--model.dropout", 0, "--trainer.max_steps", 3, "--evaluation.sources", 2
    runs.train("one", *flags)
    runs.finish("two", *flags, "--data.micro_batch_size", 2, strategy=strategy)
    runs.assert_close("two", "one")


@pytest.mark.parametrize(("architecture", "lora"), [("gpt2", 2), ("t5", "null")])
def test_a_killed_run_resumes_bit_for_bit(runs, architecture, lora):
    runs.model = untouched(runs.folder, architecture)
    flags = *STAGE, "--model.lora_rank", lora, "--model.activation_checkpointing", "true"
    assert runs.launch("broken", *flags, strategy="auto", ranks=1, fault=Fault(6))[0] == [-signal.SIGKILL]
    runs.train("broken", *flags), runs.train("unbroken", *flags)
    runs.assert_same("broken", "unbroken")
    assert runs.metrics("broken")[8, "validation/masked_loss"] < runs.metrics("broken")[3, "validation/masked_loss"]


def test_an_untouched_masked_lm_learns_a_teachers_texts_across_tokenizers_and_they_are_cached(runs, monkeypatch):
    student, teacher, stores, distil = runs.model, learnt_by_heart(runs, "gpt2"), [], path.distil
    runs.model = student  # uncased, so its own tokens would give the teacher other sources than it learnt
    runs.data = write_rows(runs.folder / "other.jsonl", [pair | {"target": "rain"} for pair in PAIRS])
    flags = "--stage", "path", "--path.teacher.model", teacher, "--trainer.max_steps", 2
    monkeypatch.setattr(path, "distil", lambda *given: stores.append(distil(*given)) or stores[-1])
    layout = load_network(str(runs.train("student", *flags))).layout
    sources, targets = ([pair[part] for pair in PAIRS] for part in ("source", "target"))
    assert dict(stores[0].examples()) == dict(zip(layout.sources(sources), targets_of(layout, targets), strict=True))
    assert json.loads((runs.folder / "student/model/pathmlm.json").read_text())["heads"] == [
        "length",
        "length_regression",
        "crf",
    ]
    monkeypatch.setattr(path.OtherTeacher, "candidates", None)
    runs.train("again", *flags, "--seed", 1)
    with pytest.raises(TypeError, match="not callable"):  # other settings do not find those texts
        runs.train("beams", *flags, "--path.teacher.beams", 2)


def test_a_teachers_texts_are_not_reused_for_a_source_that_is_cut_otherwise(runs):
    runs.model, teacher = runs.model, learnt_by_heart(runs, "gpt2")
    runs.data = runs.validation = write_rows(runs.folder / "one.jsonl", PAIRS[:1])
    flags = "--stage", "path", "--path.teacher.model", teacher, "--trainer.max_steps", 1, "--data.truncate", "true"
    for length in (8, 60):  # a span's slot is a place in the source
        runs.train(str(length), *flags, "--data.max_length", length, "--path.teacher.cache_dir", "cache")
    assert len(list(runs.folder.glob("cache/*/*.json"))) == 2


def test_another_masked_model_teaches_what_it_generates_and_ranks_share_the_work(runs, tiny):
    student, runs.model = runs.model, tiny("roberta", max_position_embeddings=128)
    teacher = runs.train("teacher", "--trainer.max_steps", 2)
    runs.model, runs.data = student, write_rows(runs.folder / "many.jsonl", ROWS[:40])
    flags = "--stage", "path", "--path.teacher.model", teacher, "--trainer.max_steps", 1, "--data.truncate", "true"
    runs.finish("student", *flags, "--path.teacher.cache_dir", runs.folder / "cache")
    files = list((runs.folder / "cache").glob("*/*.json"))
    results = pathmlm.load(teacher).generate([row["source"] for row in ROWS[:40]], steps=8, lengths=3, order="spaced")
    expected = targets_of(load_network(str(runs.folder / "student/model")).layout, [result.text for result in results])
    assert len(files) == 2 and {tuple(own[0]) for f in files for own in json.loads(f.read_text())[1]} == set(expected)


def test_an_encoder_decoder_reads_a_source_that_fills_its_positions(runs):
    runs.model = untouched(runs.folder, "bart")
    name = runs.train("run", *STAGE, "--trainer.max_steps", 1)
    layout, lm = load_network(str(name)).layout, pathmlm.load(name)
    fitting = max((text for n in range(128) if len(layout.sources([text := " Oslo" * n])[0]) <= 128), key=len)
    assert len(lm.generate(fitting)) == 1
    with pytest.raises(InputError, match=r"over 128 tokens\. Set truncate"):
        lm.generate(fitting + " Oslo")


@pytest.mark.parametrize("architecture", ["gpt2", "t5"])
def test_a_judge_picks_the_candidate_that_it_finds_likeliest(runs, tiny, pair_folder, refused, architecture):
    runs.model = untouched(runs.folder, architecture)
    name = str(runs.train("judge", *STAGE, "--trainer.max_steps", 2))
    judge, lm = load_network(name), pathmlm.load(pair_folder)

    def likelihood(source, text):
        (given,), (target,) = judge.layout.sources([source]), targets_of(judge.layout, [text])
        ids, labels = (
            ([*given, *target], [-100] * len(given) + [*target]) if architecture == "gpt2" else (given, target)
        )
        return -judge.backbone(input_ids=torch.tensor([ids]), labels=torch.tensor([labels])).loss.item()

    judged, plain = (lm.generate(SOURCES, steps=2, lengths=8, judge=given) for given in (name, None))
    for source, result in zip(SOURCES, judged, strict=True):
        candidates = [lm.generate(source, steps=2, length=length)[0].text for length in range(4, 12)]
        assert result.text == max(candidates, key=lambda text: likelihood(source, text)) and result.passes == 8 * 3
    assert [r.text for r in judged] != [r.text for r in plain]
    command = "generate", pair_folder, "--prompt", "Oslo", "--judge"
    assert "only one candidate" in refused(*command, name)
    assert "is not a model of `stage: autoregressive`" in refused(*command, runs.model, "--lengths", 2)


def test_mistakes(runs, refused):
    masked, runs.model = runs.model, untouched(runs.folder, "gpt2")
    assert "--stage autoregressive" in refused(*runs.command("run"))
    assert "neither a causal nor" in refused(*runs.command("run", *STAGE, "--model.name", masked))
    assert "only to a masked LM" in refused(*runs.command("run", *STAGE, "--objective.min_rate", 0.3))
    model = runs.train("teacher", *STAGE, "--trainer.max_steps", 1)
    assert "needs a masked LM" in refused(*runs.command("run", "--model.name", model))
    assert "steps does not apply" in refused("generate", model, "--prompt", "Oslo", "--steps", 4)
    assert "no path to draw" in refused("generate", model, "--prompt", "Oslo", "--show")
    student = *runs.command("run", "--stage", "path", "--model.name", masked), "--path.teacher.model"
    assert "not apply to an autoregressive teacher" in refused(*student, model, "--path.teacher.steps", 2)
    assert "was not trained on pairs" in refused(*student, masked)
    assert "fine-tuned on pairs" in refused(*student, model, "--path.pairs", "random")
    for work in (lambda lm: lm.fill("a <mask>"), lambda lm: lm.score("a", " b")):
        with pytest.raises(pathmlm.InputError, match="needs a masked LM"):
            work(pathmlm.load(model))
    assert not Path(runs.folder / "run").exists()
