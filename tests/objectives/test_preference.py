import math

import pytest
import torch

from pathmlm.objectives.losses import planner_weights, preference_loss
from pathmlm.objectives.ordering import calibration_loss, support


def test_the_preference_loss_by_hand():
    losses, margins = preference_loss(torch.tensor([[0.5, -0.2], [-0.3, -0.1]]), beta=0.1, penalty=10)
    assert margins.tolist() == pytest.approx([0.7, -0.2])
    assert losses.tolist() == pytest.approx([math.log1p(math.exp(-0.07)) + 2, math.log1p(math.exp(0.02)) + 4])


def test_the_calibration_loss_is_least_at_the_log_of_the_rate():
    priority = torch.tensor(0.25).log().requires_grad_()
    calibration_loss(priority, torch.tensor([1.0, 0, 0, 0])).sum().backward()
    assert priority.grad.item() == pytest.approx(0, abs=1e-6)


def test_planner_weights_share_out_alpha_among_the_masks_without_a_gradient():
    logp = torch.tensor([[0.6, 0.9, 0.2]], requires_grad=True).log()
    weights = planner_weights(logp, torch.tensor([[True, False, True]]), alpha=2)
    assert weights[0].tolist() == pytest.approx([2.5, 1, 1.5])
    assert not weights.requires_grad


def test_support_marks_wrong_and_repeated_tokens_and_draws_on_all_references():
    assert support((1, 2, 3), [(9,), (0, 1, 2, 3)]) == [1, 1, 1]
    assert support((1, 2, 7), [(1, 2, 3)]) == pytest.approx([2 / 3, 2 / 4, 0])
    assert support((5, 5), [(5,), (5, 6)]) == [0.25, 0.25]
