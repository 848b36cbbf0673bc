import numpy as np
import pytest

from pathmlm.objectives.masking import bert, uniform


def test_uniform_masks_every_count_and_position_equally_often_and_never_none(network):
    layout, target, rng = network.layout, (10, 11, 12, 13), np.random.default_rng(0)
    inputs, chosen = map(np.array, zip(*(uniform(target, layout, rng) for _ in range(4000)), strict=True))
    assert np.bincount(chosen.sum(1)) / 4000 == pytest.approx([0, 0.25, 0.25, 0.25, 0.25], abs=0.025)
    assert chosen.any(1).all()
    assert chosen.mean(0) == pytest.approx([2.5 / 4] * 4, abs=0.025)
    assert (inputs == np.where(chosen, layout.mask_id, target)).all()


def test_bert_chooses_15_percent_and_treats_them_80_10_10(network):
    layout, target, rng = network.layout, tuple(range(10, 40)), np.random.default_rng(0)
    inputs, chosen = map(np.array, zip(*(bert(target, layout, rng) for _ in range(2000)), strict=True))
    masks, same = inputs == layout.mask_id, inputs == np.array(target)
    assert chosen.mean() == pytest.approx(0.15, abs=0.003)
    assert [masks[chosen].mean(), same[chosen].mean()] == pytest.approx([0.8, 0.1], abs=0.015)
    assert same[~chosen].all()
    assert not set(inputs[~masks]) & set(layout.special_ids)
    assert all(bert((10,), layout, rng).chosen == [True] for _ in range(20))
