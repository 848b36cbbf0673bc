from collections import Counter

import pytest
import torch

from pathmlm.data.cache.store import Example
from pathmlm.data.collate import MaskedExample
from pathmlm.training.config.path import PathConfig
from tests.tiny import Plain, as_pair_model, with_order_head


@pytest.fixture(scope="module")
def policy(tiny):
    return with_order_head(as_pair_model(tiny("bert")))


def rolled_out(network, targets, first_seed=0, **settings):
    """Pairs, with their trace. All but the first token of each target is masked."""
    layout, path = network.layout, PathConfig(**settings)
    rows = [
        MaskedExample(
            Example(layout.sources(["Oslo, rain"])[0], t), Masked([], [i > 0 for i in range(len(t))]), 0, seed
        )
        for seed, t in enumerate(layout.targets(targets), first_seed)
    ]
    rollouts = [plan_rollout(row, layout, path) for row in rows]
    trace = roll_out(network, rollouts, path)
    return pairs_of(rollouts, trace), trace


TARGETS = ["It will be rainy and 12 degrees in Oslo on Monday.", "Expect rain in Oslo on Monday."]


def test_tokens_are_scored_where_the_path_last_predicted_them_or_in_the_first_state(policy):
    pairs, plain = rolled_out(policy, TARGETS, steps=4, noise=1.0)[0], Plain(policy)
    paths = [path for pair in pairs for path in pair.paths]
    assert any(set(later) - set(earlier) for p in paths for earlier, later in zip(p.path, p.path[1:], strict=False))
    assert token_likelihood(policy, pairs, True).flatten().tolist() == pytest.approx([p.score for p in paths], abs=1e-4)
    first = [
        plain.logp(pairs[0].rollout.source, policy.layout.blank(len(p.tokens)))[range(len(p.tokens)), p.tokens]
        for p in paths
    ]
    torch.testing.assert_close(token_likelihood(policy, pairs, False).flatten(), torch.stack([f.mean() for f in first]))


def test_roll_outs_are_drawn_with_the_probability_that_the_likelihood_gives_them(policy):
    decisions = Decisions(*rolled_out(policy, ["Expect rain ."] * 1500, steps=2, noise=1.5))
    chances = (4 * decisions.likelihood(policy.rank(decisions.predictions), 1.5)).exp().flatten().tolist()
    lists = [tuple(row) for row in decisions.drawn.argsort(descending=True)[:, :2].tolist()]
    assert len(set(lists)) > 6
    assert {k: n / 3000 for k, n in Counter(lists).items()} == pytest.approx(
        dict(zip(lists, chances, strict=True)), abs=0.025
    )


def test_a_roll_out_does_not_depend_on_its_neighbours(policy):
    together, alone = (rolled_out(policy, TARGETS[skip:], skip, noise=1.0)[0][-1] for skip in (0, 1))
    assert [path.path for path in together.paths] == [path.path for path in alone.paths]
    assert alone.paths[0].path != alone.paths[1].path


@pytest.mark.parametrize("by_confidence", [False, True])
def test_published_pairs_keep_the_same_share_of_the_masks_in_two_steps(policy, by_confidence):
    sizes = set()
    for pair in rolled_out(policy, TARGETS[:1] * 40, pairs="confidence" if by_confidence else "random")[0]:
        (first,), (second,) = (path.path for path in pair.paths)
        worst_first = (pair.paths[0].steps.logp[0, 1:].argsort() + 1).tolist()
        assert len(first) == len(second) and 0 not in first + second
        if by_confidence:
            assert (set(first), set(second)) == (set(worst_first[: len(first)]), set(worst_first[-len(first) :]))
        sizes.add(len(first))
    assert len(sizes) > 5 and sizes <= set(range(2, 11))  # of 12 masks
