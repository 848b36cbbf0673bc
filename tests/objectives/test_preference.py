import math

import pytest
import torch

from pathmlm.objectives.losses import planner_weights, preference_loss


def test_the_preference_loss_by_hand():
    losses, margins = preference_loss(torch.tensor([[0.5, -0.2], [-0.3, -0.1]]), beta=0.1, penalty=10)
    assert margins.tolist() == pytest.approx([0.7, -0.2])
    assert losses.tolist() == pytest.approx([math.log1p(math.exp(-0.07)) + 2, math.log1p(math.exp(0.02)) + 4])


def test_planner_weights_share_out_alpha_among_the_masks_without_a_gradient():
    logp = torch.tensor([[0.6, 0.9, 0.2]], requires_grad=True).log()
    weights = planner_weights(logp, torch.tensor([[True, False, True]]), alpha=2)
    assert weights[0].tolist() == pytest.approx([2.5, 1, 1.5])
    assert not weights.requires_grad
