from itertools import permutations, product
from math import comb

import pytest
import torch

from pathmlm.model.heads.length import length_loss
from pathmlm.model.projection import LabelReader, OutputProjection
from pathmlm.objectives.losses import masked_loss
from tests.tiny import Plain, targets_of


@pytest.mark.parametrize(
    ("logits", "p", "loss"), [((3.2, 0.9, 0.4, 0.1), 0.829, 0.188), ((1.6, 1.3, 1.1, 0.6), 0.368, 1.000)]
)
def test_check_values(logits, p, loss):
    """The stated losses are those of the rounded probabilities."""
    first = torch.zeros(1, dtype=torch.long)
    logp = LabelReader(first[None])(OutputProjection(range(4), 4).prediction(torch.tensor([logits])), first)["logp"]
    assert logp.exp().item() == pytest.approx(p, abs=5e-4)
    assert masked_loss(logp[None], torch.tensor([[True]]), torch.tensor([1])).item() == pytest.approx(loss, abs=1.5e-3)


def test_the_expected_elbo_loss_is_the_mean_over_all_orders(network):
    layout, plain = network.layout, Plain(network)
    source, gold = layout.sources(["Oslo"])[0], targets_of(layout, ["Expect rain ."])[0]
    n, orders = len(gold), list(permutations(range(len(gold))))
    total = 0
    for order, t in product(orders, range(n)):
        state = [token if i in order[:t] else layout.mask_id for i, token in enumerate(gold)]
        total -= plain.logp(source, state)[order[t], gold[order[t]]].item()

    chosen = torch.tensor(list(product([False, True], repeat=n))[1:])
    golds = torch.tensor(gold).expand(len(chosen), n)
    (sources, source_index), lengths = network.sources([source] * len(chosen)), torch.full([len(chosen)], n)
    batch = sources.pack(source_index, lengths.numpy(), n).with_targets(golds.masked_fill(chosen, layout.mask_id))
    logp = network(batch.reading(chosen, int(chosen.sum())), LabelReader(golds)).values["logp"]
    losses = masked_loss(logp, chosen, lengths, elbo=True)
    chances = torch.tensor([1 / n / comb(n, m) for m in chosen.sum(1).tolist()])
    assert (losses @ chances).item() == pytest.approx(total / len(orders), rel=1e-5)


def test_the_length_loss_is_cross_entropy_and_smoothing_rewards_near_misses():
    logits, lengths = torch.randn(2, 12, generator=torch.Generator().manual_seed(0)), torch.tensor([3, 7])
    expected = torch.nn.functional.cross_entropy(logits, lengths, reduction="none")
    torch.testing.assert_close(length_loss(logits, lengths, 0), expected)
    near, far = length_loss(5 * torch.eye(12)[[4, 10]], torch.tensor([3, 3]), 1.0)
    assert near < far
