import json

import lm_eval.tasks
import pytest
import torch
from lm_eval.api.instance import Instance
from lm_eval.models.huggingface import HFLM
from transformers import GPT2Config, GPT2LMHeadModel

import pathmlm
from pathmlm.decoding.methods.hypothesis import Hypothesis
from pathmlm.decoding.results import Generation
from pathmlm.evaluation.harness import tasks
from pathmlm.evaluation.harness.models import HarnessModel
from pathmlm.inference import continuations
from pathmlm.inference.generator import Examples, Generator
from pathmlm.model.io.folder import load_network, save_network
from tests.tiny import ROWS, tokenizer_for, write_rows
from tests.training.runs import Runs
from tests.training.stages.test_autoregressive import untouched

CHOICES = ["rain", "sun in Rome", "wind", "clouds on Monday"]
pytestmark = pytest.mark.usefixtures("few_tasks")


def write_arc(folder, split, questions, answers):
    (folder / "arc_easy").mkdir(exist_ok=True)
    choices = {"text": CHOICES, "label": list("ABCD")}
    rows = [
        {"question": q, "choices": choices, "answerKey": "ABCD"[a]} for q, a in zip(questions, answers, strict=True)
    ]
    write_rows(folder / "arc_easy" / f"{split}.jsonl", rows)


@pytest.mark.parametrize("scorer", ["left_to_right", "path", "span"])
def test_accuracy_is_that_of_scoring_the_harness_prompt(cli, tiny, tmp_path, scorer):
    lm, questions = pathmlm.load(tiny("bert")), [row["source"] for row in ROWS[:9]]
    scores = [lm.score(f"Question: {q}\nAnswer:", [f" {c}" for c in CHOICES], scorer=scorer) for q in questions]
    picks = [row.index(max(row)) for row in scores]
    write_arc(tmp_path, "test", questions, picks[:6] + [(pick + 1) % 4 for pick in picks[6:]])
    flags = "--data_dir", tmp_path, "--scorer", scorer, "--limit", 8, "--output", tmp_path / "out.json"
    table = cli("eval", tiny("bert"), "--tasks", "arc_easy", *flags)
    report = json.loads((tmp_path / "out.json").read_text())
    assert report["results"]["arc_easy"]["acc,none"] == 0.75
    assert (report["pathmlm"]["settings"]["scorer"], report["pathmlm"]["truncated_contexts"]) == (scorer, 0)
    assert "0.7500" in table


def test_shots_come_from_the_training_split_and_cut_contexts_are_counted(cli, tiny, tmp_path):
    write_arc(tmp_path, "test", ["Oslo", "Rome"], [0, 1])
    command = "eval", tiny("bert"), "--tasks", "arc_easy", "--data_dir", tmp_path, "--shots", 2
    cli(*command[:-1], 1)  # with no training split, from the other question
    write_arc(tmp_path, "train", ["rain " * 30, "sun " * 30], [0, 1])
    cli(*command, "--output", tmp_path / "out.json")
    report = json.loads((tmp_path / "out.json").read_text())
    assert (report["n-shot"]["arc_easy"], report["pathmlm"]["truncated_contexts"]) == (2, 8)


def test_outside_a_repository_git_stays_quiet(capfd, tmp_path, monkeypatch, tiny):
    monkeypatch.chdir(tmp_path)
    write_arc(tmp_path, "test", ["Oslo", "Rome"], [0, 1])
    report = tasks.Tasks(["arc_easy"], tmp_path, None).evaluate(pathmlm.load(tiny("bert")).harness(), None)
    assert report["git_hash"] is None and "fatal" not in capfd.readouterr().err


def test_mistakes_are_found_before_the_model_is_opened(refused, tmp_path):
    def message(task, *flags):
        return refused("eval", "./no-model", "--tasks", task, "--data_dir", tmp_path, *flags)

    assert "Did you mean 'arc_easy'" in message("arc_esy")
    assert "arc_easy/test.jsonl" in message("arc_easy")
    assert "one by one" in message("ai2_arc")
    (tmp_path / "arc_easy").mkdir()
    write_rows(tmp_path / "arc_easy/test.jsonl", [{"text": "x"}])
    assert "columns" in message("arc_easy")
    write_arc(tmp_path, "test", ["Oslo"], [0])
    assert "only with tasks that generate" in message("arc_easy", "--steps", 2)


def report_of(cli, tmp_path, *command):
    cli("eval", *command, "--output", tmp_path / "out.json", "--overwrite")
    return json.loads((tmp_path / "out.json").read_text())


def test_ties_do_not_favour_the_first_option(cli, tiny, tmp_path):
    rows = [
        {"question": f"Oslo {i}", "choices": ["☂", "☀", "☃", "☁"], "answer": "A"} for i in range(120)
    ]  # all unknown
    results = report_of(cli, tmp_path, tiny("bert"), "--input", write_rows(tmp_path / "q.jsonl", rows))["results"]
    assert [results["questions"][f"{m},none"] for m in ("acc", "acc_norm")] == pytest.approx([0.25, 0.25], abs=0.1)


def test_an_interrupted_evaluation_continues_where_it_stopped(cli, tiny, tmp_path, monkeypatch):
    write_arc(tmp_path, "test", [row["source"] for row in ROWS[:6]], [0, 1, 2, 3, 0, 1])
    command = tiny("bert"), "--tasks", "arc_easy", "--data_dir", tmp_path, "--batch_size", 4
    whole, score, batches = report_of(cli, tmp_path, *command), continuations._score_batch, []

    def interrupted(*arguments):
        batches.append(1)
        if len(batches) in (3, 6):
            raise KeyboardInterrupt
        return score(*arguments)

    monkeypatch.setattr(continuations, "_score_batch", interrupted)
    for flags in ((), ("--scorer", "path")):  # the scores of another scorer must not be taken
        with pytest.raises(SystemExit):
            report_of(cli, tmp_path, *command, *flags)
    with (tmp_path / "out.json.journal").open("a") as journal:
        journal.write("[12, [-3.")
    assert report_of(cli, tmp_path, *command)["samples"] == whole["samples"]
    assert len(batches) == 6 + 4 and not (tmp_path / "out.json.journal").exists()


def test_a_file_of_choices_takes_texts_letters_or_numbers_and_examples(cli, refused, tiny, tmp_path):
    def file(name, answers, key="question", choices=CHOICES):
        rows = [{key: f"Oslo {i}", "choices": choices, "answer": answer} for i, answer in enumerate(answers)]
        return write_rows(tmp_path / name, rows)

    def scores(*flags):
        (sample, *_), lm = (
            report_of(cli, tmp_path, tiny("bert"), *flags)["samples"]["questions"],
            pathmlm.load(tiny("bert")),
        )
        assert sample["target"] == 2
        return pytest.approx([logp for logp, _ in sample["filtered_resps"]], abs=1e-4), lm

    options = [f" {choice}" for choice in CHOICES]
    for answers in (["wind", "rain"], ["C", "a"], [2, 0]):
        found, lm = scores("--input", file("q.jsonl", answers))
        assert found == lm.score("Question: Oslo 0\nAnswer:", options)
    assert scores("--input", file("q.jsonl", [2], "story"))[0] == lm.score("Oslo 0", options)
    found, _ = scores(
        "--input", file("q.jsonl", [2], "story"), "--examples", file("e.jsonl", [1, 0], "story"), "--shots", 1
    )
    assert found == lm.score("Oslo 1 rain\n\nOslo 0", options)
    assert "row 2: the answer '4'" in refused("eval", tiny("bert"), "--input", file("q.jsonl", [1, 4]))
    assert "could be" in refused("eval", tiny("bert"), "--input", file("q.jsonl", [1], choices=["1", "2"]))


def test_short_answers_are_scored_by_exact_match_and_f1(cli, tiny, tmp_path, monkeypatch):
    asked = []
    monkeypatch.setattr(
        HarnessModel, "_generate", lambda _, prompts, wanted: asked.extend(prompts) or ["The rain.", "sun in Oslo"]
    )
    rows = [
        {"context": "It rains.", "question": "What?", "answers": {"text": answers}}
        for answers in (["x", "rain"], ["sun"])
    ]
    results = report_of(cli, tmp_path, tiny("bert"), "--input", write_rows(tmp_path / "q.jsonl", rows))["results"]
    assert (results["questions"]["exact_match,none"], results["questions"]["f1,none"]) == (0.5, 0.75)
    assert asked[0] == "It rains.\nQuestion: What?\nAnswer:"


def test_empty_answers_are_counted_and_skip_blank_reads_past_a_leading_newline(tiny, monkeypatch, caplog):
    lm = pathmlm.load(tiny("roberta"))
    script = iter(lm._network.layout.encode(["\n"])[0] + lm._network.layout.encode(["\n rain\nsun"])[0])
    extended = Hypothesis.extended
    monkeypatch.setattr(Hypothesis, "extended", lambda self, _, *rest: extended(self, (next(script),), *rest))
    request = Instance("generate_until", {}, ("Oslo", {"until": ["\n"], "max_gen_toks": 12}), 0)
    assert lm.harness().generate_until([request]) == [""]
    assert "1 of 1 generated answers are empty" in caplog.text and "--skip_blank" in caplog.text
    caplog.clear()
    assert lm.harness(skip_blank=True).generate_until([request]) == ["rain"]
    assert "empty" not in caplog.text


def test_the_harness_model_generates_and_scores_whole_texts(tiny, manager, tmp_path):
    lm, text = pathmlm.load(tiny("bert")), "sun in Rome " * 25
    model = lm.harness(trailing_masks=1)
    written = lm.generate("Oslo", max_tokens=6, trailing_masks=1)[0].text
    stop = written.split()[-1]
    request = Instance("generate_until", {}, ("Oslo", {"until": [stop], "max_gen_toks": 6}), 0)
    assert model.generate_until([request]) == [written[: written.index(stop)].strip()]
    words = text.split()
    parts = [(" ".join(words[max(0, at - 29) : at]), " " + " ".join(words[at : at + 32])) for at in (0, 32, 64)]
    expected = sum(lm.score(*part, scorer="left_to_right", trailing_masks=1)[0] for part in parts)
    assert model.loglikelihood_rolling([Instance("loglikelihood_rolling", {}, (text,), 0)]) == pytest.approx([expected])
    write_arc(tmp_path, "test", ["Oslo"], [0])
    loaded = tasks.Tasks(["arc_easy"], tmp_path, None).loaded
    assert "acc,none" in lm_eval.simple_evaluate(model, tasks=loaded, task_manager=manager)["results"]["arc_easy"]


def test_a_causal_model_runs_through_the_harness_backend(cli, refused, tmp_path):
    tokenizer = tokenizer_for(True)
    config = GPT2Config(vocab_size=len(tokenizer), n_embd=16, n_layer=1, n_head=2, bos_token_id=0, eos_token_id=2)
    (model := GPT2LMHeadModel(config).eval()).save_pretrained(tmp_path / "gpt")
    tokenizer.save_pretrained(tmp_path / "gpt")
    write_arc(tmp_path, "test", ["Oslo"], [0])
    command = tmp_path / "gpt", "--tasks", "arc_easy", "--data_dir", tmp_path
    (sample,) = report_of(cli, tmp_path, *command)["samples"]["arc_easy"]
    own = HFLM(model, tokenizer=tokenizer).loglikelihood(
        [Instance("loglikelihood", {}, ("Question: Oslo\nAnswer:", " rain"), 0)]
    )
    assert sample["filtered_resps"][0][0] == pytest.approx(own[0][0], abs=1e-4)
    assert "only with a masked LM" in refused("eval", *command, "--scorer", "span")


def test_tasks_and_generation_run_during_training_as_they_do_after_it(cli, tiny, tmp_path):
    write_arc(tmp_path, "test", [row["source"] for row in ROWS[:7]], [0, 1, 2, 3, 0, 1, 2])
    runs = Runs(tmp_path, tiny("bert"), cli)
    flags = "--evaluation.tasks", "[arc_easy]", "--evaluation.data_dir", tmp_path, "--evaluation.sources", 3
    model, metrics = runs.train("run", *flags, "--checkpoint.best", "arc_easy/acc"), runs.metrics("run")
    after = report_of(cli, tmp_path, model, "--tasks", "arc_easy", "--data_dir", tmp_path)["results"]["arc_easy"]
    assert metrics[8, "validation/arc_easy/acc"] == pytest.approx(after["acc,none"])
    assert metrics[8, "validation/chrf"] == pytest.approx(
        report_of(cli, tmp_path, model, "--input", runs.validation)["results"]["chrf"]
    )
    runs.train("plain")
    torch.testing.assert_close(runs.weights("run"), runs.weights("plain"), rtol=0, atol=0)


@pytest.mark.full
@pytest.mark.parametrize("strategy", ["ddp", "deepspeed_stage_3", "fsdp"])
def test_two_ranks_count_each_question_once(cli, tiny, tmp_path, strategy):
    write_arc(tmp_path, "test", [row["source"] for row in ROWS[:11]], [0, 1, 2, 3] * 2 + [0] * 3)
    runs = Runs(tmp_path, tiny("bert", dropout=0.0), cli)
    flags = "--evaluation.tasks", "[arc_easy]", "--evaluation.data_dir", tmp_path, "--trainer.max_steps", 2
    runs.train("one", *flags)
    runs.finish("two", *flags, strategy=strategy)
    assert runs.metrics("two") == pytest.approx(runs.metrics("one"), rel=1e-3)


def test_without_a_training_split_no_question_is_among_its_own_examples(cli, tiny, tmp_path, monkeypatch):
    (tmp_path / "piqa").mkdir()
    rows = [{"goal": f"goal {i}", "sol1": "a", "sol2": "b", "label": 0} for i in range(3)]
    write_rows(tmp_path / "piqa/validation.jsonl", rows)
    asked = []
    monkeypatch.setattr(
        HarnessModel, "scores", lambda _, requests: [asked.append(r.args[0]) or (0, 0) for r in requests]
    )
    cli("eval", tiny("bert"), "--tasks", "piqa", "--data_dir", tmp_path, "--shots", 2)
    assert len(asked) == 6 and all(prompt.count(row["goal"]) == 1 for prompt in asked for row in rows)


def test_no_prompt_holds_its_own_solved_question(cli, refused, tiny, tmp_path):
    rows = [{"question": f"q{i % 5}", "choices": ["a", "b"], "answer": "A"} for i in range(6)]
    file = write_rows(tmp_path / "q.jsonl", rows)
    samples = report_of(cli, tmp_path, tiny("bert"), "--input", file, "--examples", file, "--shots", 4)["samples"]
    for sample, row in zip(samples["questions"], rows, strict=True):
        assert (sample["prompt"].count(row["question"]), sample["prompt"].count("Question")) == (1, 5)
    assert "5 other questions" in refused("eval", tiny("bert"), "--input", file, "--examples", file, "--shots", 5)
    examples = Examples([("a", "1"), ("b", "2"), ("c", "3")], 2)
    assert [examples.before(source) for source in "ac"] == [examples.pairs[1:], examples.pairs[:2]]


def test_a_split_without_labels_has_no_accuracy(refused, tmp_path):
    (tmp_path / "piqa").mkdir()
    write_rows(tmp_path / "piqa/validation.jsonl", [{"goal": "g", "sol1": "a", "sol2": "b", "label": -1}] * 2)
    assert "no usable labels" in refused("eval", "./no-model", "--tasks", "piqa", "--data_dir", tmp_path)


@pytest.mark.parametrize(
    ("asked", "expected"),
    [
        ({}, {"max_tokens": 256, "temperature": None}),
        ({"max_tokens": 7, "temperature": 0.5}, {"max_tokens": 7, "temperature": 0.5}),
        ({"max_new_tokens": 9, "num_beams": 3, "do_sample": False}, {"max_tokens": 9, "beams": 3}),
    ],
)
def test_a_tasks_generation_settings_are_followed(tiny, monkeypatch, asked, expected):
    model, seen = pathmlm.load(tiny("bert", max_position_embeddings=512)).harness(), []
    monkeypatch.setattr(Generator, "run", lambda self, _: seen.append(self.settings) or [Generation("a", 0, 1, ())])
    model.generate_until([Instance("generate_until", {}, ("Oslo", asked), 0)])
    assert {name: getattr(seen[0], name) for name in expected} == expected
    with pytest.raises(pathmlm.InputError, match="repetition_penalty"):
        model.generate_until([Instance("generate_until", {}, ("Oslo", {"repetition_penalty": 2}), 0)])


def test_a_fine_tuned_causal_baseline_gets_its_separator(cli, tmp_path):
    network = load_network(untouched(tmp_path, "gpt2"), autoregressive=True)
    save_network(network, tmp_path / "tuned")
    write_arc(tmp_path, "test", ["Oslo"], [0])
    command = tmp_path / "tuned", "--tasks", "arc_easy", "--data_dir", tmp_path
    (sample,) = report_of(cli, tmp_path, *command)["samples"]["arc_easy"]
    request = Instance("loglikelihood", {}, ("Question: Oslo\nAnswer:</s>", " rain"), 0)
    ((own, _),) = HFLM(network.backbone, tokenizer=network.layout.tokenizer).loglikelihood([request])
    assert sample["filtered_resps"][0][0] == pytest.approx(own, abs=1e-4)
