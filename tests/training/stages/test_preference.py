import math

import pytest
import torch

import pathmlm
from pathmlm.objectives.losses import ranking_loss
from tests.tiny import save_tiny_t5, write_rows

QUICK = "--data.global_batch_size", 12, "--checkpoint.every_steps", 999, "--trainer.val_check_interval", 999
STAGE = "--stage", "preference", "--preference.paths", 3, "--evaluation.sources", 0
SOURCES = [str(number) for number in range(5, 25)]


@pytest.fixture
def stage(runs, tiny):
    runs.model = tiny("bert", num_hidden_layers=1)
    runs.model = runs.train("base", "--trainer.max_steps", 2, "--objective.spans", True, "--objective.recurrent", True)
    return *STAGE, "--preference.winner_weight", 1


def likes_rome(text, references):
    return float(text == "expect rome")


def test_the_head_finds_the_rewarded_path_and_the_network_learns_to_take_it_at_once(runs, tmp_path):
    """Oslo is the likelier text, and only Rome is rewarded."""
    rows = [{"source": source, "references": ["expect oslo"] * 3 + ["expect rome"]} for source in SOURCES[:10]]
    runs.data = runs.validation = write_rows(tmp_path / "task.jsonl", rows)
    runs.model = runs.train("base", *QUICK, "--trainer.max_steps", 100, "--optimizer.learning_rate", 0.003)
    flags = *QUICK, *STAGE, "--preference.reward", f"{__name__}.likes_rome", "--trainer.max_steps", 25
    head = runs.train("head", *flags)
    both = runs.train("both", *flags, "--preference.winner_weight", 1, "--optimizer.learning_rate", 0.002)

    def texts(model, **settings):
        """On sources that training has not seen."""
        return {one.text for one in pathmlm.load(model).generate(SOURCES[10:], steps=2, **settings)}

    assert texts(runs.model, paths=3, proposals="forks") == texts(head, paths=1) == {"expect oslo"}
    assert texts(head, paths=3) == texts(both, paths=1) == {"expect rome"}
    metrics = runs.metrics("head")
    assert metrics[25, "validation/preference_accuracy"] == 1 > metrics[25, "validation/likelihood_accuracy"]
    before, after = runs.weights("base"), runs.weights("head")
    assert all(after[name].equal(before[name]) for name in before)


def test_the_loss_by_hand():
    values, rewards = torch.tensor([[1.0, 0, 7, 0]]), torch.tensor([[0.5, 0.2, math.nan, 0.2]])
    assert ranking_loss(values, rewards).item() == pytest.approx(10 * 0.3 * math.log(1 + math.exp(-1)))


def test_it_resumes_exactly(runs, stage):
    flags = *stage, "--model.dropout", 0.1, "--preference.new_sources", 4
    runs.train("run", *flags, "--checkpoint.keep", 9)
    runs.train("resumed", *flags, "--resume", runs.checkpoints("run")[1])
    torch.testing.assert_close(runs.weights("resumed"), runs.weights("run"), rtol=0, atol=0)


def test_a_judge_lowers_the_rewards_and_lets_the_network_learn(runs, stage, refused, pair_folder):
    flags = "--stage", "autoregressive", "--model.name", save_tiny_t5(runs.folder / "t5"), "--trainer.max_steps", 1
    judge = runs.train("judge", *flags)
    runs.train("run", *STAGE, "--preference.judge", judge, "--trainer.max_steps", 1)
    assert runs.metrics("run")[1, "train/best_reward"] < -1 and (1, "train/masked_loss") in runs.metrics("run")
    leaking = *STAGE, "--preference.judge", judge, "--data.holdout", 2, "--model.name", pair_folder
    assert f"{judge} was trained on" in refused(*runs.command("no", *leaking))
    assert "not a model of `stage: auto" in refused(*runs.command("no", *STAGE, "--preference.judge", runs.model))


def test_a_branch_may_take_another_judge_and_a_resumed_run_may_not(runs, stage, refused):
    flags = "--stage", "autoregressive", "--model.name", save_tiny_t5(runs.folder / "t5"), "--trainer.max_steps"
    first, second = runs.train("first", *flags, 1), runs.train("second", *flags, 2)
    runs.train("run", *STAGE, "--preference.judge", first, "--trainer.max_steps", 1)
    changed = *STAGE, "--preference.judge", second, "--trainer.max_steps", 2
    assert "or branch from it" in refused(*runs.command("run", *changed))
    runs.train("branch", *changed, "--resume", runs.folder / "run")
    assert (2, "train/best_reward") in runs.metrics("branch")


def test_the_backbone_learns_under_autocast(runs, stage):
    runs.train(
        "run", *stage, "--trainer.precision", "bf16-mixed", "--trainer.max_steps", 2, "--optimizer.weight_decay", 0
    )
    before, after = runs.weights("base"), runs.weights("run")
    assert not any(after[name].equal(before[name]) for name in before if name.endswith("dense.weight"))


@pytest.mark.parametrize(
    "strategy",
    ["ddp", *(pytest.param(s, marks=pytest.mark.full) for s in ("fsdp", "deepspeed_stage_2", "deepspeed_stage_3"))],
)
def test_two_ranks_equal_one_process(runs, stage, strategy):
    flags = *stage, "--model.dropout", 0, "--trainer.max_steps", 3, "--optimizer.head_learning_rate", "1e-4"
    runs.finish("two", *flags, "--data.micro_batch_size", 2, strategy=strategy)
    runs.train("one", *flags)
    runs.assert_close("two", "one")


def test_mistakes_and_the_dry_run(runs, stage, refused, tiny, cli):
    assert "One step took" in cli(*runs.command("run", *stage, "--dry_run"))
    assert "only with `stage: preference`" in refused(*runs.command("run", "--preference.steps", 3))
    assert "Leave out objective.*" in refused(*runs.command("run", *stage, "--objective.crf", True))
    assert "unknown preference.reward" in refused(*runs.command("run", *stage, "--preference.reward", "blue"))
    assert "not trained on pairs" in refused(*runs.command("run", *stage, "--model.name", tiny("bert")))
