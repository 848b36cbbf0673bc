"""The path preference loss (Xiao et al., "Path Selection Makes BERT-family Good Generators")."""

from torch import Tensor
from torch.nn.functional import logsigmoid, relu


def preference_loss(tokens: Tensor, order: Tensor, beta: float, penalty: float) -> tuple[Tensor, Tensor]:
    """The loss and the margin of each pair, [pairs] each.

    `tokens` and `order` are [pairs, 2], the winner first: each path's log-likelihood under the policy less that under
    the reference, per position, for its tokens and for its order. The penalty keeps the tokens of both paths from
    becoming less likely than the reference finds them; an order has to lose probability for another to gain it.
    """
    winner, loser = (tokens + order).unbind(-1)
    margin = winner - loser
    return -logsigmoid(beta * margin) + penalty * relu(-tokens).sum(-1), margin


def group_preference_loss(scores: Tensor, rewards: Tensor) -> Tensor:
    """[groups]: minus the expected advantage of a choice that is drawn by its score. Both are [groups, group size].

    An advantage is a reward less its group's mean.
    """
    return -(scores.softmax(-1) * (rewards - rewards.mean(-1, keepdim=True))).sum(-1)
