"""Training on questions, answering them in one pass, and the harness as its users know it."""

import json
from dataclasses import replace
from itertools import permutations

import pytest
import torch
import transformers

import pathmlm
from pathmlm.data.schema.questions import question_prompt
from pathmlm.evaluation.harness.options import as_question
from pathmlm.model.io.folder import load_network, save_network
from pathmlm.model.packed.questions import pack_questions
from pathmlm.scoring.multiple_choice import option_logp
from pathmlm.text.questions import encode_questions
from tests.tiny import Plain, tokenizer_for, write_rows
from tests.training.runs import Runs

CITIES = {"oslo": "rain", "rome": "sunny", "paris": "wind", "delhi": "snow"}
QUESTIONS = [{"question": city, "choices": list(CITIES.values()), "answer": i} for i, city in enumerate(CITIES)]
TASK = """
task: weather
dataset_path: json
dataset_kwargs: {{data_files: {{test: {}}}}}
test_split: test
output_type: multiple_choice
doc_to_text: "Question: {{{{question}}}}\\nAnswer:"
doc_to_choice: choices
doc_to_target: answer
metric_list: [{{metric: acc}}, {{metric: acc_norm}}]
"""


@pytest.fixture
def own_tasks(tmp_path):
    (tmp_path / "tasks").mkdir()
    (tmp_path / "tasks/weather.yaml").write_text(TASK.format(write_rows(tmp_path / "questions.jsonl", QUESTIONS)))
    return "--tasks", "weather", "--include_path", tmp_path / "tasks"


def test_one_pass_equals_a_plain_one_in_which_options_share_positions_and_see_only_the_question(tiny):
    network, choices = load_network(tiny("bert")), ["rain in oslo", "sun", "cold wind"]
    ((source, options),) = encode_questions(network.layout, [(question_prompt("what", "in rome"), choices)])
    source_index = torch.tensor([0] * len(source) + [i for i, option in enumerate(options, 1) for _ in option])
    positions = torch.tensor(
        [*range(len(source)), *(len(source) + i for option in options for i in range(len(option)))]
    )
    sees = (source_index[:, None] == 0) | (source_index == 0) | (source_index[:, None] == source_index)
    ids, (yes, no) = torch.tensor(sum(options, source)), network.layout.yes_and_no
    logits = (
        Plain(network).model(ids[None], torch.where(sees, 0, -1e30)[None, None], position_ids=positions[None]).logits[0]
    )
    expected = (logits[:, yes] - logits[:, no])[ids == network.layout.mask_id].softmax(0).tolist()
    assert pathmlm.PathMLM(network).choose("what", choices, "in rome", scorer="choice") == pytest.approx(
        expected, abs=1e-4
    )


@pytest.mark.parametrize("architecture", ["roberta", "modernbert", "deberta-v2"])
def test_the_order_of_the_options_changes_nothing(tiny, architecture):
    lm, found = pathmlm.load(tiny(architecture)), set()
    for choices in permutations(["rain in Oslo", "sun", "cold wind"]):
        found.add(frozenset(zip(choices, lm.score("What?", choices, scorer="choice"), strict=True)))
    assert len(found) == 1


@pytest.mark.parametrize("architecture", ["roberta", "modernbert", "deberta-v2"])
@torch.no_grad()
def test_questions_of_very_different_lengths_share_a_pass_and_keep_their_answers(tiny, architecture):
    network = load_network(tiny(architecture))
    options = ["rain in Oslo", "sun", "cold wind"]
    asked = [("rain " * words, options[:count]) for words, count in [(33, 2), (1, 3), (35, 3), (2, 2)]]
    questions = encode_questions(network.layout, asked)
    batch = pack_questions(questions, network.packed)
    assert (len(batch.inputs.groups) > 2) == network.packed
    for question, together in zip(questions, option_logp(network, batch), strict=True):
        (alone,) = option_logp(network, pack_questions([question], network.packed))
        torch.testing.assert_close(together[: len(alone)], alone, atol=1e-4, rtol=0)


def test_where_the_contexts_differ_the_options_begin_at_that_word():
    assert as_question([("It fit as Sam", " was big."), ("It fit as Sally", " was big.")]) == (
        "It fit as ",
        ["Sam was big.", "Sally was big."],
    )


def test_a_model_learns_questions_from_two_files_and_every_door_gives_its_answers(cli, tiny, tmp_path, own_tasks):
    runs = Runs(tmp_path, tiny("bert", spread=0.2, dropout=0.0), cli)
    lettered = [row | {"answer": "ABCD"[row["answer"]]} for row in QUESTIONS[2:]]
    runs.data = f"[{write_rows(tmp_path / 'a.jsonl', QUESTIONS[:2])},{write_rows(tmp_path / 'b.jsonl', lettered)}]"
    runs.validation, flags = tmp_path / "questions.jsonl", ("--data.weights", "[1,1]", "--trainer.max_steps", 120)
    flags += "--checkpoint.every_steps", 60, "--trainer.val_check_interval", 60, "--optimizer.learning_rate", 0.003
    model = runs.train("run", *flags)
    assert runs.metrics("run")[120, "validation/accuracy"] == 1
    chances = pathmlm.load(model).choose("rome", ["snow", "sunny", "rain"])
    assert chances[1] > 0.5 and sum(chances) == pytest.approx(1)

    cli("eval", model, *own_tasks, "--output", "out.json")
    report = json.loads((tmp_path / "out.json").read_text())
    assert report["pathmlm"]["settings"]["scorer"] == "choice" and "acc_norm,none" not in report["results"]["weather"]
    sample = report["samples"]["weather"][1]
    assert report["results"]["weather"]["acc,none"] == 1
    assert (sample["question"], sample["prompt"]) == (QUESTIONS[1], "Question: rome\nAnswer:")

    table = cli(
        "eval",
        model.parent,
        "--input",
        runs.validation,
        "--checkpoints",
        "all",
        "--output",
        "all.json",
        "--report",
        "all.html",
    )
    assert [one["step"] for one in json.loads((tmp_path / "all.json").read_text())["checkpoints"]] == [60, 120]
    assert table.count("questions/acc") == 3 and (tmp_path / "all.html").read_text().count("<svg") == 1

    cli("harness", "--model", "pathmlm", "--model_args", f"pretrained={model}", *own_tasks, "--output_path", "harness")
    assert json.loads(next(tmp_path.glob("harness/*/results*.json")).read_text())["results"]["weather"]["acc,none"] == 1


def test_questions_train_alike_on_two_ranks_and_are_held_out_as_eval_reads_them(cli, tiny, tmp_path):
    runs = Runs(tmp_path, tiny("bert", spread=0.05, dropout=0.0), cli)
    runs.data = write_rows(tmp_path / "a.jsonl", [row | {"context": "in may"} for row in QUESTIONS])
    flags = "--data.validation", "null", "--data.holdout", 2, "--trainer.max_steps", 3, "--optimizer.epsilon", 0.001
    model = runs.train("one", *flags)
    runs.finish("two", *flags, strategy="fsdp")
    runs.assert_close("two", "one")
    cli("eval", model, "--input", model.parent / "holdout.jsonl", "--output", "out.json")
    samples = json.loads((tmp_path / "out.json").read_text())["samples"]["questions"]
    loss = -sum(float(one["filtered_resps"][0][0]) for one in samples) / 2
    assert loss == pytest.approx(runs.metrics("one")[3, "validation/choice_loss"], abs=1e-4)


def test_the_chat_template_is_the_format_that_the_model_learnt(cli, refused, network, pair_folder, tmp_path, own_tasks):
    chatting = load_network(pair_folder)
    chatting.layout = replace(chatting.layout, conversational=True)
    save_network(chatting, tmp_path / "chat")
    command = "harness", "--model", "pathmlm", *own_tasks, "--apply_chat_template", "--system_instruction", "be kind"
    cli(*command, "--model_args", "pretrained=chat,scorer=left_to_right", "--output_path", "out", "--log_samples")
    sample = json.loads(next(tmp_path.glob("out/*/samples*.jsonl")).read_text().splitlines()[0])
    messages = [{"role": "system", "content": "be kind"}, {"role": "user", "content": "Question: oslo\nAnswer:"}]
    expected = pathmlm.PathMLM(chatting).score(messages, list(CITIES.values()), scorer="left_to_right")
    assert [float(score) for score, _ in sample["filtered_resps"]] == pytest.approx(expected, abs=1e-4)
    assert "not trained on conversations" in refused(*command, "--model_args", f"pretrained={pair_folder}")


def test_an_encoder_decoder_model_runs_through_the_harness(cli, tmp_path, own_tasks):
    tokenizer = tokenizer_for(True)
    config = transformers.T5Config(
        vocab_size=len(tokenizer), d_model=16, d_ff=16, d_kv=8, num_layers=1, num_heads=2, decoder_start_token_id=1
    )
    model = transformers.T5ForConditionalGeneration(config).eval()
    model.lm_head.weight = torch.nn.Parameter(torch.randn_like(model.shared.weight))  # its own, as Flan-T5's is
    for part in (model, tokenizer):
        part.save_pretrained(tmp_path / "t5")
    cli("eval", "t5", *own_tasks, "--output", "out.json")
    report = json.loads((tmp_path / "out.json").read_text())
    assert len(report["samples"]["weather"]) == 4 and 0 <= report["results"]["weather"]["acc,none"] <= 1
    first = report["samples"]["weather"][0]
    source = torch.tensor([tokenizer(first["prompt"]).input_ids])
    for option, (score, _) in zip(CITIES.values(), first["filtered_resps"], strict=True):
        target = torch.tensor([tokenizer(f" {option}", add_special_tokens=False).input_ids])
        assert score == pytest.approx(-model(source, labels=target).loss.item() * target.numel(), abs=1e-3)


def test_a_repeated_option_keeps_its_probability(tiny):
    lm = pathmlm.load(tiny("bert"))
    rain, sun = lm.score("Oslo?", [" rain", " sun"], scorer="choice")
    assert lm.score("Oslo?", [" rain", " sun", " rain"], scorer="choice") == [rain, sun, rain]
    with pytest.raises(pathmlm.InputError, match="at most 1024"):
        lm.choose("Oslo?", map(str, range(5000)))


def test_a_long_option_does_not_cut_the_question_away(tiny):
    lm, options = pathmlm.load(tiny("bert")), [" rain" * 61, " sun"]
    first, second = (
        lm.score(f"{city} on Monday?", options, scorer="choice", truncate=True) for city in ("Oslo", "Rome")
    )
    assert first != second
    with pytest.raises(pathmlm.InputError, match="next to none"):
        lm.score("Oslo on Monday?", [" rain" * 59], truncate=True)
