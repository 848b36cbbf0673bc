"""Choosing the tokens of neighbouring masks together, from a conditional random field."""

import torch
from torch import Tensor

from pathmlm.decoding.config import Decoding
from pathmlm.decoding.sampling import sample
from pathmlm.objectives.crf import Field


def choose_chain(field: Field, settings: Decoding, uniforms: Tensor | None) -> tuple[Tensor, Tensor]:
    """The option [rows, width] at each position, and all options' marginal log-probabilities [rows, width, options].

    It is the best chain, or one drawn at `uniforms`. Tokens that are no options keep their share of the probability.
    """
    before, after = field.messages(torch.logsumexp)
    marginals = (before + field.unary + after).log_softmax(-1) + field.unary.logsumexp(-1, keepdim=True)
    if uniforms is None:  # the best chain through each option, which finds Viterbi's with no pass back
        before, after = field.messages(torch.amax)
        return (before + field.unary + after).argmax(-1), marginals
    drawn: list[Tensor] = []
    rows = torch.arange(len(uniforms), device=uniforms.device)
    for position, scores in enumerate((field.unary + after).unbind(1)):
        if drawn:
            scores = scores + field.transitions[rows, position - 1, drawn[-1]]
        how = settings.sampling_temperature, settings.top_k, settings.top_p
        drawn.append(sample(scores, uniforms[:, position], *how))
    return torch.stack(drawn, dim=1), marginals
