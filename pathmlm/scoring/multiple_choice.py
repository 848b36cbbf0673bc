"""Answering a multiple-choice question in one pass (UniMC; Yang et al. 2022)."""

from collections.abc import Sequence

import torch
from torch import Tensor

from pathmlm.errors import check_number
from pathmlm.model.network import Network
from pathmlm.model.packed.questions import ChoiceBatch, pack_questions
from pathmlm.model.runtime.transfer import download, to_device
from pathmlm.text.questions import Question


def option_logp(network: Network, batch: ChoiceBatch) -> Tensor:
    """[questions, most options]: a softmax over how far each option's mask reads "yes" rather than "no"."""
    yes, no = (network.projection.column(token) for token in network.layout.yes_and_no)
    odds = network(batch.inputs, lambda read, _: {"odds": read.logp[:, yes] - read.logp[:, no]}).values["odds"][:, 0]
    return odds[batch.table].masked_fill(batch.table < 0, -torch.inf).log_softmax(-1)


@torch.no_grad()
def choose_batch(network: Network, questions: Sequence[Question]) -> list[list[float]]:
    """Each option's log-probability among the different ones, which are sorted so that their order changes nothing."""
    ordered = [question._replace(options=tuple(sorted(set(question.options)))) for question in questions]
    batch = to_device(pack_questions(ordered, network.packed), network.device)
    found = zip(ordered, download(option_logp(network, batch))[0].tolist(), strict=True)
    tables = (dict(zip(own.options, logp, strict=False)) for own, logp in found)
    return [[check_number(table[one]) for one in given.options] for given, table in zip(questions, tables, strict=True)]
