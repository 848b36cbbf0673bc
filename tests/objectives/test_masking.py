import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pathmlm.data.cache.store import Example
from pathmlm.objectives.masking import MASKINGS, bert, prefix_suffix, uniform


def draw(masking, target, layout, rng, **options):
    """The inputs and the chosen positions, for a target with no source."""
    return masking(Example((), tuple(target)), layout, rng, **options)[2:4]


def test_uniform_masks_every_count_and_position_equally_often_and_never_none(network):
    layout, target, rng = network.layout, (10, 11, 12, 13), np.random.default_rng(0)
    inputs, chosen = map(np.array, zip(*(draw(uniform, target, layout, rng) for _ in range(4000)), strict=True))
    assert np.bincount(chosen.sum(1)) / 4000 == pytest.approx([0, 0.25, 0.25, 0.25, 0.25], abs=0.025)
    assert chosen.any(1).all()
    assert chosen.mean(0) == pytest.approx([2.5 / 4] * 4, abs=0.025)
    assert (inputs == np.where(chosen, layout.mask_id, target)).all()


def test_bert_chooses_15_percent_and_treats_them_80_10_10(network):
    layout, target, rng = network.layout, tuple(range(10, 40)), np.random.default_rng(0)
    inputs, chosen = map(np.array, zip(*(draw(bert, target, layout, rng) for _ in range(2000)), strict=True))
    masks, same = inputs == layout.mask_id, inputs == np.array(target)
    assert chosen.mean() == pytest.approx(0.15, abs=0.003)
    assert [masks[chosen].mean(), same[chosen].mean()] == pytest.approx([0.8, 0.1], abs=0.015)
    assert same[~chosen].all()
    assert not set(inputs[~masks]) & set(layout.special_ids)
    assert all(draw(bert, [10], layout, rng)[1] == [True] for _ in range(20))


def test_a_floor_leaves_the_counts_above_it_equally_likely(network):
    rng = np.random.default_rng(0)
    counts = [sum(draw(uniform, [10] * 8, network.layout, rng, min_rate=0.75)[1]) for _ in range(3000)]
    assert np.bincount(counts) / 3000 == pytest.approx([0] * 6 + [1 / 3] * 3, abs=0.03)


def test_prefix_suffix_splits_and_masks_at_the_published_rates(network):
    rng = np.random.default_rng(0)
    rows = [prefix_suffix(Example((), (10,) * 200), network.layout, rng) for _ in range(2000)]
    prefixes, suffixes = zip(*(np.split(row.chosen, [len(row.source)]) for row in rows), strict=True)
    prefix, suffix = ([part.mean() for part in parts] for parts in (prefixes, suffixes))
    assert np.quantile([len(part) / 200 for part in prefixes], [0, 0.5, 1]) == pytest.approx([0.2, 0.5, 0.8], abs=0.02)
    assert np.quantile(suffix, [0.1, 0.5, 0.9]) == pytest.approx([0.1, 0.5, 0.9], abs=0.03)
    assert np.polyfit(suffix, prefix, 1) == pytest.approx([-0.2, 0.3], abs=0.01)
    sparse = [chosen for chosen in suffixes if chosen.mean() < 0.2]
    followed = sum((chosen[1:] & chosen[:-1]).sum() for chosen in sparse) / sum(map(np.sum, sparse))
    assert 0.35 < followed < 0.5  # spans of mean length 18/11 give 0.39; single masks would give about 0.13


@given(st.sampled_from(sorted(MASKINGS)), st.lists(st.integers(10, 60), min_size=1, max_size=40), st.integers(0, 2**32))
def test_any_masking_chooses_something_and_leaves_the_rest_alone(network, name, target, seed):
    masked = MASKINGS[name](Example((), tuple(target)), network.layout, np.random.default_rng(seed))
    inputs, chosen = masked.inputs, masked.chosen
    assert chosen[len(masked.source) :].any()
    assert all(picked or new == old for new, old, picked in zip(inputs, target, chosen, strict=True))
