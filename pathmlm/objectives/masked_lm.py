"""The masked LM's training pass: packing masked examples, and the losses that the objective and the heads name."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from pathmlm.data.collate import MaskedExample
from pathmlm.model.heads.base import Features, Loss
from pathmlm.model.network import Network
from pathmlm.model.packed.batch import PackedBatch
from pathmlm.model.packed.packing import Sources, first, lengths_of, pad
from pathmlm.model.projection import LabelReader
from pathmlm.objectives.losses import masked_loss, planner_weights
from pathmlm.text.layout import Layout


class MaskedTensors(NamedTuple):
    inputs: PackedBatch
    """It reads the masked positions. Where the sources have masks too, their columns stand before the targets'."""
    labels: Tensor
    """The true tokens, in the same columns."""
    real: Tensor
    """[targets, width]: false for the targets' padding."""
    lengths: Tensor
    """[targets]: their lengths without blanks."""
    sources_alone: PackedBatch | None
    """For the length under full attention, where the sources in `inputs` can see how long the target is."""


def pack_masked(layout: Layout, rows: Sequence[MaskedExample]) -> MaskedTensors:
    prefix, given = layout.attention == "prefix", [row.inputs[: len(row.source)] for row in rows]
    labels, lengths = pad([row.target for row in rows]), lengths_of([row.target for row in rows])
    chosen, width = pad([row.chosen[len(row.source) :] for row in rows], bool), labels.shape[1]
    masks_sources = layout.kind == "suffix"
    sources, index = (
        (Sources(given, prefix), np.arange(len(rows))) if masks_sources else Sources.distinct(given, prefix)
    )
    inputs = sources.flagged(layout).pack(index, lengths, width)
    inputs = inputs.with_targets(torch.from_numpy(pad([row.inputs[len(row.source) :] for row in rows])))
    if masks_sources:
        labels = np.hstack([pad([row.source for row in rows]), labels])
        chosen = np.hstack([pad([row.chosen[: len(row.source)] for row in rows], bool), chosen])
        source_places = inputs.groups[0].queries.places[:, : sources.ids.shape[1]]
        inputs = inputs._replace(places=torch.hstack([source_places, inputs.places]))
    inputs = inputs.reading(torch.from_numpy(chosen), int(chosen.sum()))
    alone = sources.pack_alone(index) if layout.kind == "pair" and not prefix else None
    unpadded = lengths_of([layout.without_blanks(row.target) for row in rows]).clip(max=lengths)  # a cut one has no end
    real = torch.from_numpy(first(lengths, width))
    return MaskedTensors(inputs, torch.from_numpy(labels), real, torch.from_numpy(unpadded), alone)


def masked_lm_losses(network: Network, tensors: MaskedTensors, objective: Any) -> dict[str, Loss]:
    """Run the pass. `objective` holds the run's `objective.*` settings."""
    inputs, labels, real, lengths, alone = tensors
    assert inputs.read is not None
    smoothing, predicts_length = objective.label_smoothing, bool(network.heads_with("length_logits"))
    reader = LabelReader(labels, smoothing > 0, network.candidates)
    output = network(inputs, reader, predict_length=predicts_length and not alone, hidden=network.needs("hidden"))
    split, elbo = labels.shape[1] - real.shape[1], objective.weighting == "elbo"
    values, chosen = {name: grid[:, split:] for name, grid in output.values.items()}, inputs.read[:, split:]
    weights = planner_weights(values["logp"], chosen, objective.planner_weight) if objective.planner_weight else 1

    def cross_entropy(logp: Tensor, weight: float) -> Loss:
        total = masked_loss(logp * weights, chosen, real.sum(-1), elbo).sum()
        return Loss(total, "target_tokens", weight) if elbo else Loss(total, "masks", weight, divisor=chosen.sum())

    losses = {"masked_loss": cross_entropy(values["logp"], 1 - smoothing)}
    losses["accuracy"] = Loss(values["top"].sum(), weight=0, divisor=chosen.sum())
    if split:
        in_prefix = -output.values["logp"][:, :split].sum()
        losses["prefix_loss"] = Loss(in_prefix, "masks", 1 - smoothing, divisor=inputs.read[:, :split].sum())
    if smoothing:
        spread = cross_entropy(values.pop("uniform"), smoothing)
        losses["smoothing_loss"] = spread._replace(
            total=spread.total - output.values["uniform"][:, :split].sum(), divisor=None
        )
    if network.heads_with("losses"):
        del values["top"]
        logits = (network(alone, predict_length=True) if alone and predicts_length else output).length_logits
        features = Features(labels, chosen, real, hidden=output.hidden, source=output.source, length_logits=logits)
        for own in network.run_heads("losses", features._replace(lengths=lengths, **values), objective):
            losses |= own
    return losses
