"""The heads that pathmlm adds to a masked LM."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import gelu, normalize, pad


class LengthHead(nn.Linear):
    """Logits over the target's length, closing token included, from the mean source state. Class n is length n."""

    def __init__(self, hidden_size: int, max_length: int) -> None:
        super().__init__(hidden_size, max_length + 1)
        nn.init.zeros_(self.weight)
        nn.init.zeros_(self.bias)

    @torch.no_grad()
    def start_from(self, shares: Tensor) -> None:
        """Begin by predicting these shares, [max_length + 1], whatever the source."""
        self.bias.copy_((shares + 1e-8).log())

    def usual_limit(self) -> int:
        """A length that about 99% of the training targets stayed within: the bias starts as their distribution."""
        return max(2, int((self.bias.softmax(0).cumsum(0) < 0.99).sum()))


class LengthRegression(nn.Module):
    """Adds to the length head's logits a Laplace distribution of the length's logarithm, centred by the source's.

    A classifier has to learn each length on its own. This starts as a line that is fitted to the training data.
    """

    def __init__(self, hidden_size: int) -> None:
        super().__init__()
        self.state = nn.Linear(hidden_size, 2)  # the centre, and the logarithm of the scale
        self.slope = nn.Parameter(torch.zeros(1))
        nn.init.zeros_(self.state.weight)
        nn.init.zeros_(self.state.bias)

    @torch.no_grad()
    def start_from(self, sources: Tensor, targets: Tensor, smoothing: float) -> None:
        """Fit the line to the lengths of some examples. The loss spreads each by `smoothing` tokens."""
        x, y = sources.log(), targets.log()
        self.slope.fill_(((x - x.mean()) * y).mean() / (x.var(correction=0) + 1e-3))
        rest = y - self.slope * x
        scale = ((rest - rest.mean()).abs() + (smoothing + 0.5) / targets).mean()
        self.state.bias.copy_(torch.stack([rest.mean(), scale.log()]))

    def forward(self, means: Tensor, source_lengths: Tensor, classes: int) -> Tensor:
        centre, scale = self.state(normalize(means, dim=-1)).split(1, dim=-1)
        lengths = torch.arange(classes, device=means.device).clamp(min=1)
        return -(lengths.log() - centre - self.slope * source_lengths.log()).abs() / scale.exp()


class Predictions(NamedTuple):
    """Targets whose masks have just been filled, as the order head sees them. All are [rows, width] or wider."""

    hidden: Tensor
    """The hidden states of the pass that filled them, [rows, width, hidden size]."""
    tokens: Tensor
    logp: Tensor
    """The log-probability that each token had when it was last predicted."""
    masked: Tensor
    """The positions that this pass filled."""
    real: Tensor
    """False for padding."""


class Ranking(NamedTuple):
    """The order head's verdict."""

    priority: Tensor  # [rows, width]
    spacing: Tensor
    """[2]: what a token loses at distance 1 and 2 from one that is kept in the same step."""


class OrderHead(nn.Module):
    """A residual on each position's log-confidence, which starts at zero.

    The backbone predicts all masks independently. This head sees the tokens that were chosen, side by side, so it can
    tell when two of them clash; and it sees older tokens in their new context, so it can take one back.
    """

    WIDTH = 64

    def __init__(self, hidden_size: int, embedding_size: int) -> None:
        super().__init__()
        self.hidden, self.token = nn.Linear(hidden_size, self.WIDTH), nn.Linear(embedding_size, self.WIDTH)
        self.facts = nn.Linear(9, self.WIDTH)
        self.context = nn.Conv1d(self.WIDTH, self.WIDTH, kernel_size=5, padding=2)
        self.residual = nn.Linear(self.WIDTH, 1)
        nn.init.zeros_(self.residual.weight)
        nn.init.zeros_(self.residual.bias)
        self.spacing = nn.Parameter(torch.zeros(2))

    def start_from(self, spacing: tuple[float, float]) -> None:
        self.spacing.data.copy_(torch.tensor(spacing))

    def forward(self, filled: Predictions, embeddings: Tensor) -> Ranking:
        """`embeddings` are those of the filled tokens."""
        mixed = self.hidden(unit(filled.hidden)) + self.token(unit(embeddings)) + 3 * self.facts(_facts(filled))
        local = gelu(mixed) * filled.real[:, :, None]
        residual = self.residual(local + gelu(self.context(local.mT).mT))[:, :, 0]
        return Ranking(filled.logp + residual, self.spacing.clamp(min=0))


def unit(vectors: Tensor) -> Tensor:
    """A fixed length before a linear layer, so that hundreds of dimensions do not drown the few facts."""
    return 3 * normalize(vectors.float(), dim=-1)


def _facts(filled: Predictions) -> Tensor:
    """[rows, width, 9]: confidence, age, progress and repetition."""
    _, ids, logp, masked, real = filled
    positions = torch.arange(ids.shape[1], device=ids.device)
    distance = (positions[:, None] - positions).abs()
    same = (ids[:, :, None] == ids[:, None, :]) & real[:, :, None] & real[:, None, :] & (distance > 0)
    before, after = pad(same, (1, 0, 1, 0))[:, :-1, :-1], pad(same, (0, 1, 0, 1))[:, 1:, 1:]
    phrase = same & (before | after)
    weaker = logp[:, :, None] < logp[:, None, :]
    facts = [
        logp,
        logp.exp(),
        masked,
        (masked.sum(-1) / real.sum(-1).clamp(min=1))[:, None].expand_as(logp),
        same.any(-1),
        (same & (distance <= 2)).any(-1),
        (same & weaker).any(-1),
        phrase.any(-1),
        (phrase & weaker).any(-1),
    ]
    return torch.stack([fact.float() for fact in facts], dim=-1)
