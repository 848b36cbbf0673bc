"""The two heads that predict a target's length from its source."""

from typing import Any

import torch
from torch import Tensor, nn

from pathmlm.model.heads.base import ExampleLengths, Features, Head, Loss, Sizes, SourceStates


class LengthHead(Head):
    """A classifier on the mean source state. Class n is the length n, closing token included."""

    loss_names = ("length_loss",)

    def __init__(self, sizes: Sizes) -> None:
        super().__init__(sizes)
        self.weight = nn.Parameter(torch.zeros(sizes.max_length + 1, sizes.hidden))
        self.bias = nn.Parameter(torch.zeros(sizes.max_length + 1))

    def start(self, lengths: ExampleLengths, objective: Any) -> None:
        """Begin by predicting the training targets' distribution, whatever the source."""
        values, counts = lengths.target_counts.T
        shares = counts / counts.sum() @ smoothed_lengths(values, len(self.bias), objective.length_smoothing)
        self.bias.data.copy_((shares + 1e-8).log())

    def losses(self, features: Features, objective: Any) -> dict[str, Loss]:
        losses = length_loss(features.length_logits, features.lengths, objective.length_smoothing)
        return {"length_loss": Loss(losses.sum(), weight=objective.length_weight)}

    def length_logits(self, source: SourceStates) -> Tensor:
        return nn.functional.linear(source.mean(), self.weight, self.bias)

    def usual_limit(self) -> int:
        """A length that about 99% of the training targets stayed within: the bias starts as their distribution."""
        return max(2, int((self.bias.softmax(0).cumsum(0) < 0.99).sum()))


class LengthRegression(Head):
    """Adds to the length head's logits a Laplace distribution of the length's logarithm, centred by the source's.

    A classifier has to learn each length on its own. This starts as a line that is fitted to the training data.
    """

    def __init__(self, sizes: Sizes) -> None:
        super().__init__(sizes)
        self.state = nn.Linear(sizes.hidden, 2)  # the centre, and the logarithm of the scale
        self.slope, self.classes = nn.Parameter(torch.zeros(1)), sizes.max_length + 1
        nn.init.zeros_(self.state.weight)
        nn.init.zeros_(self.state.bias)

    def start(self, lengths: ExampleLengths, objective: Any) -> None:
        x, y = lengths.sample.log().T
        self.slope.data.fill_(((x - x.mean()) * y).mean() / (x.var(correction=0) + 1e-3))
        rest = y - self.slope.data * x
        scale = ((rest - rest.mean()).abs() + (objective.length_smoothing + 0.5) / lengths.sample[:, 1]).mean()
        self.state.bias.data.copy_(torch.stack([rest.mean(), scale.log()]))

    def length_logits(self, source: SourceStates) -> Tensor:
        centre, scale = self.state(nn.functional.normalize(source.mean(), dim=-1)).split(1, dim=-1)
        lengths, given = torch.arange(self.classes, device=centre.device), (source.ids >= 0).sum(1, keepdim=True)
        return -(lengths.clamp(min=1).log() - centre - self.slope * given.log()).abs() / scale.exp()


def smoothed_lengths(lengths: Tensor, classes: int, deviation: float) -> Tensor:
    """[targets, classes]: a Gaussian around each true length, or all weight on it for a deviation of 0."""
    distance = torch.arange(classes, device=lengths.device) - lengths[:, None]
    return (-0.5 * (distance / max(deviation, 1e-3)) ** 2).softmax(-1)


def length_loss(logits: Tensor, lengths: Tensor, smoothing: float) -> Tensor:
    """Cross-entropy of the length head for each target, [targets]."""
    return -(smoothed_lengths(lengths, logits.shape[1], smoothing) * logits.log_softmax(-1)).sum(-1)
