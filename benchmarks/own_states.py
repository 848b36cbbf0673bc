"""Training on the model's own states (SMART; Ghazvininejad et al. 2020), which the package does not have.

python benchmarks/own_states.py VERB ...

This is the `pathmlm` command with two changes. Training fills the masks with the model's guesses, masks again, and
predicts the true token at every position. Decoding predicts every position in every step.
"""

from dataclasses import replace

import torch

from pathmlm.cli import main
from pathmlm.decoding.search.engine import Engine
from pathmlm.training.module import StageModule

supervised_loss, fill = StageModule.supervised_loss, Engine.fill


def loss_on_own_states(module, batch):
    inputs, gold, lengths, *_ = batch.tensors
    with torch.no_grad():
        guesses = module.network(inputs, lambda logits, _: {"token": logits.argmax(-1)}).values["token"]
    real = torch.arange(gold.shape[1], device=gold.device) < lengths[:, None]
    rates = torch.randint(1, 5, (len(gold), 1), device=gold.device) / 4  # those of four steps
    tokens = guesses.where(inputs.read, gold)
    tokens = tokens.masked_fill(torch.rand(gold.shape, device=gold.device) < rates, module.network.layout.mask_id)
    tensors = batch.tensors._replace(inputs=inputs.with_targets(tokens).reading(real, int(lengths.sum())))
    totals = replace(batch.totals, masked=batch.totals.target_tokens)
    return supervised_loss(module, replace(batch, tensors=tensors, totals=totals))


def fill_every_position(engine, state, plan, cache):
    every = state.free & state.masked.any(-1, keepdim=True)
    filled, cache = fill(engine, state._replace(masked=every), plan._replace(masks=int(every.sum())), cache)
    return filled._replace(masked=state.masked), cache


if __name__ == "__main__":
    StageModule.supervised_loss, Engine.fill = loss_on_own_states, fill_every_position
    main()
