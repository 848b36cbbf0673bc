import pytest
import torch

from pathmlm.decoding.sampling import sample

P = torch.tensor([0.0, 0.15, 0.5, 0.05, 0.3, 0.0])


@pytest.mark.parametrize(
    ("temperature", "top_k", "top_p", "weights"),
    [
        (1.0, None, None, P),
        (0.5, None, None, P**2),
        (1.0, 2, None, P * (P > 0.2)),
        (1.0, 99, None, P),
        (1.0, None, 0.9, P * (P > 0.1)),
        (1.0, None, 0.01, P * (P > 0.4)),
        (1.0, 3, 0.8, P * (P > 0.2)),
    ],
)
def test_evenly_spread_uniforms_give_the_distribution(temperature, top_k, top_p, weights):
    drawn = sample(P.log().expand(2000, -1), torch.arange(2000) / 2000, temperature, top_k, top_p)
    torch.testing.assert_close(drawn.bincount(minlength=6) / 2000, weights / weights.sum(), atol=1e-3, rtol=0)
    assert (weights[drawn] > 0).all()
