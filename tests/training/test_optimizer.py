import pytest
import torch
import transformers

from pathmlm.training.config.train import OptimizerConfig
from pathmlm.training.optimizer import LearningRate, adamw


def test_the_linear_schedule_warms_up_decays_and_then_stays():
    rate = LearningRate(OptimizerConfig(warmup_ratio=0.2, final_ratio=0.2), end=10)
    assert [rate.multiplier(step) for step in (0, 1, 2, 6, 10, 50)] == pytest.approx([0.5, 1, 1, 0.6, 0.2, 0.2])


@pytest.mark.oldest
@pytest.mark.parametrize(
    ("name", "at_6_15_18_and_100"),
    [
        ("cosine", [0.9657, 0.2999, 0.1343, 0.1]),
        ("constant", [1, 1, 1, 1]),
        ("inverse_sqrt", [(4 / step) ** 0.5 for step in (6, 15, 18, 100)]),
        ("warmup_stable_decay", [1, 1, 0.55, 0.1]),
    ],
)
def test_the_other_schedules(name, at_6_15_18_and_100):
    rate = LearningRate(OptimizerConfig(schedule=name, warmup_ratio=0.2, final_ratio=0.1), end=20)
    assert [rate.multiplier(step) for step in (6, 15, 18, 100)] == pytest.approx(at_6_15_18_and_100, abs=1e-4)
    assert rate.multiplier(1) < rate.multiplier(3) < rate.multiplier(4) == 1


def test_betas_epsilon_and_label_smoothing_are_torchs(runs):
    flags = "--optimizer.betas", "[0.8,0.9]", "--optimizer.epsilon", "1e-3", "--objective.label_smoothing", 0.2
    flags += "--model.attention", "full", "--objective.length_weight", 0, "--data.global_batch_size", 1
    run = runs.prepared("run", *flags)
    defaults = adamw(run.module.network, run.config.optimizer, fused=False).defaults
    assert (defaults["betas"], defaults["eps"]) == ((0.8, 0.9), 1e-3)
    collator, step = run.stage.collator(1), next(run.stage.steps(run.stage.splits.train))
    (row,) = collator.mask(step)
    plain = transformers.AutoModelForMaskedLM.from_pretrained(runs.model)
    logits = plain(torch.tensor([row.inputs])).logits[0, row.chosen]
    expected = torch.nn.functional.cross_entropy(
        logits, torch.tensor(row.source + row.target)[row.chosen], label_smoothing=0.2
    )
    torch.testing.assert_close(run.module.loss(collator(step)[0]), expected)
