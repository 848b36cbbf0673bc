import json

import pytest
import torch

import pathmlm
from pathmlm.model.io.folder import load_network
from pathmlm.training.module import StageModule
from pathmlm.training.stages.path import stage as path
from pathmlm.training.stages.path import teacher
from pathmlm.training.stages.rewards import REWARDS, exact_match
from tests.tiny import ROWS, text_in

PUBLISHED = "--path.teacher.sources", 0


@pytest.fixture
def stage(runs, tiny):
    """The flags of a second stage, on a model that has had a first."""

    def flags(dropout=0.1):
        runs.model = tiny("bert", dropout=dropout)
        return runs.path_stage()

    return flags


@pytest.fixture
def rewards(tmp_path, monkeypatch):
    code = "def same(text, references): return 1\ndef long(text, references): return len(text)\ndef bad(text): ..."
    (tmp_path / "my_rewards.py").write_text(code)
    monkeypatch.syspath_prepend(tmp_path)


def test_by_default_the_stage_distils_and_rolls_out_no_pairs(runs, stage, monkeypatch):
    stage()
    monkeypatch.setattr(path, "PathPairs", None)
    model = runs.train("run", "--stage", "path", "--trainer.precision", "bf16-mixed")
    logged = {name for _, name in runs.metrics("run")}
    assert {"train/crf_loss", "validation/bleu"} <= logged and "train/preference_loss" not in logged
    saved = torch.load(runs.checkpoints("run")[-1], weights_only=True)["state_dict"]
    assert set(saved) == set(load_network(str(model)).state_dict())


@pytest.mark.parametrize(("steps", "least", "most"), [(1, 0.6, 0.95), (2, 0, 0.3)])
def test_for_one_step_most_targets_are_masked_whole(runs, monkeypatch, steps, least, most):
    rows, loss = [], StageModule.loss
    monkeypatch.setattr(StageModule, "loss", lambda self, batch: rows.extend(batch.rows) or loss(self, batch))
    model = runs.train("run", "--stage", "path", *PUBLISHED, "--path.steps", steps, "--evaluation.sources", 0)
    assert least < sum(row.chosen.sum() == len(row.target) for row in rows) / len(rows) < most
    assert load_network(str(model)).usage.steps == steps


@pytest.mark.parametrize(
    "flags",
    [(*PUBLISHED, "--path.pairs", "random"), (*PUBLISHED, "--path.pairs", "confidence"), ("--path.likelihood", "path")],
    ids=["random", "confidence", "path"],
)
def test_token_preferences_start_level_and_move_the_policy_but_not_the_reference(runs, stage, monkeypatch, flags):
    flags, seen = (*stage(), *flags, "--path.reward", "chrf"), []
    flags += "--objective.crf", "false", "--objective.length_regression", "false"
    monkeypatch.setattr(StageModule, "on_train_end", lambda self: seen.append(self.stage.reference))
    runs.train("run", *flags)
    runs.train("without", *flags, "--path.preference_weight", 0)
    margins = [value for (_, name), value in runs.metrics("run").items() if name == "train/preference_margin"]
    assert runs.metrics("run")[1, "train/preference_margin"] == pytest.approx(0, abs=1e-6)
    assert max(map(abs, margins)) > 1e-4
    assert not runs.weights("run")["cls.predictions.bias"].equal(runs.weights("without")["cls.predictions.bias"])
    assert not any(module.training for module in seen[0].modules())
    torch.testing.assert_close(seen[0].state_dict(), load_network(str(runs.model)).state_dict(), rtol=0, atol=0)


def test_a_run_of_only_ties_has_finite_losses(runs, stage, rewards):
    runs.train("run", *stage(), "--path.reward", "my_rewards:same", "--path.likelihood", "path")
    metrics = runs.metrics("run")
    assert all(metrics[step, "train/tied_pairs"] == 1 and 0 < metrics[step, "train/loss"] < 99 for step in range(1, 9))
    assert (1, "train/preference_loss") not in metrics


def test_the_teachers_best_outputs_are_the_targets_and_are_decoded_once(runs, stage, rewards, monkeypatch):
    flags, targets, original = (*stage(), "--trainer.max_steps", 1), [], path.distil
    monkeypatch.setattr(path, "distil", lambda *a: targets.append(original(*a)) or targets[-1])
    runs.train("stored", *flags, "--path.teacher.choice", "stored")
    monkeypatch.setattr(teacher, "job_batches", None)
    runs.train("reward", *flags, "--path.reward", "my_rewards.long", "--seed", 1)
    layout, sources = load_network(str(runs.model)).layout, [row["source"] for row in ROWS[:7]]
    stored, by_reward = (
        [text_in(layout, dict(found.examples())[s]) for s in layout.sources(sources)] for found in targets
    )
    assert stored == [r.text for r in pathmlm.load(runs.model).generate(sources, steps=8, lengths=3, order="spaced")]
    assert by_reward != stored and all(len(a) >= len(b) for a, b in zip(by_reward, stored, strict=True))
    with pytest.raises(TypeError, match="not callable"):  # other settings do not find those outputs
        runs.train("other", *flags, "--path.teacher.steps", 3)


def test_a_teacher_that_leaves_sources_out_says_so(runs, stage, cli):
    printed = cli(*runs.command("run", *stage(), "--path.teacher.sources", 2, "--dry_run"))
    assert "The other 5 of the 7 sources are not trained on. Set --path.teacher.sources null" in printed


@pytest.mark.full
def test_the_teacher_and_rollouts_give_the_same_run_when_compiled(runs, stage):
    flags = *stage(dropout=0.0), "--trainer.max_steps", 2, "--path.reward", "chrf", "--optimizer.learning_rate", "1e-4"
    runs.train("eager", *flags)
    runs.train("compiled", *flags, "--model.compile", "true", "--path.teacher.cache_dir", runs.folder / "other")
    runs.assert_close("compiled", "eager")


def test_fine_tuning_again_drops_the_value_head_that_it_would_outdate(runs, stage):
    stage()
    runs.model = runs.train("value", "--stage", "preference", "--trainer.max_steps", 1)
    assert json.loads((runs.train("again") / "pathmlm.json").read_text())["heads"] == ["length"]


def test_mistakes(runs, stage, rewards, refused):
    assert "fine-tuned on pairs" in refused(*runs.command("run", "--stage", "path"))
    assert "only with `stage: path`" in refused(*runs.command("run", "--path.steps", 3))
    command = runs.command("run", *stage())
    assert "Did you mean 'bleu'" in refused(*command, "--path.reward", "blue")
    assert "cannot import" in refused(*command, "--path.reward", "my_rewards.none")
    assert "takes 1 positional argument but 2" in refused(*command, "--path.reward", "my_rewards.bad")
    assert "no order head to keep" in refused(*command, "--path.order_head", "true")
    assert "no order head" in refused(*command, "--path.teacher.order", "learned")
    assert not (runs.folder / "run").exists()


@pytest.mark.parametrize("name", REWARDS)
def test_rewards_use_all_references_and_rank_closer_texts_higher(name):
    references, reward = ["sun in Rome today", "rain in Oslo on Monday"], REWARDS[name]
    assert reward(references[1], references) == pytest.approx(1)
    assert 1 > reward("rain in Oslo on Friday", references) > reward("wind", references) >= reward("", references) == 0
    assert exact_match("rain at Oslo", references) == 2 / 5


def test_rollouts_under_autocast_leave_the_gradients_whole(runs, tiny):
    runs.model = tiny("bert", spread=0.05, dropout=0.0)
    flags = *runs.path_stage(), "--path.teacher.sources", 0, "--trainer.max_steps", 1
    flags += "--path.likelihood", "path", "--optimizer.weight_decay", 0, "--trainer.precision", "bf16-mixed"
    runs.finish("run", *flags, strategy="deepspeed_stage_2", ranks=1)
    before, after = runs.weights("base"), runs.weights("run")
    assert not [name for name in after if "dense.weight" in name and after[name].equal(before[name])]
