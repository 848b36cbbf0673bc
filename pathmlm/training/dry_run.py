"""A dry run: what the model would see, and how long a step would take."""

import time
from itertools import islice

import torch
from lightning import Trainer

from pathmlm.data.tokenizing import quantile
from pathmlm.training.datamodule import Batching, MicroBatch
from pathmlm.training.distributed.strategies import autocast
from pathmlm.training.splits import Splits
from pathmlm.training.stages.finetune import FineTuning

EXAMPLES = 3


def preview(module: FineTuning, batching: Batching, splits: Splits, trainer: Trainer, plan: str) -> None:
    if not trainer.is_global_zero:
        return
    steps, spell = list(islice(batching.steps(splits.items(None, None)), 2)), batching.layout.detokenize
    draws = sorted((draw for batch in steps[0] for draw in batch.draws), key=lambda draw: draw.place)
    for number, (example, masked, *_) in enumerate(draws[:EXAMPLES], 1):
        print(f"Example {number}\n  source  {spell(masked.prefix.inputs if masked.prefix else example.source)!r}")
        print(f"  target  {spell(example.target)!r}\n  masked  {spell(masked.inputs)!r}")
    if splits.distils:
        print("The teacher's texts will replace these targets. Its time is not measured here.")
    print(f"\nTokens{' in the first window' if splits.stream else ''}: least, median, 90%, 99%, most")
    for part in ("source", "target"):
        counts = dict(splits.train.facts[part])
        print(f"  {part}", min(counts), *(quantile(counts, s) for s in (0.5, 0.9, 0.99)), max(counts), sep="  ")
    print(*splits.train.facts["notes"] or ["No row is cut or left out."], "", plan, sep="\n", flush=True)

    device = trainer.strategy.root_device
    module.to_device(device)
    optimizer = module.adamw(fused=device.type in ("cpu", "cuda"))
    _, seconds = (_timed(module, optimizer, batches[:: trainer.world_size], trainer.precision) for batches in steps)
    print(
        f"One step took {seconds:.2f} s on {device}, so the run needs about {seconds * trainer.max_steps / 60:.1f} "
        "minutes, without validation, checkpoints and communication."
    )


def _timed(module: FineTuning, optimizer: torch.optim.Optimizer, batches: list[MicroBatch], precision: str) -> float:
    """One rank's share of a step."""
    start, device = time.perf_counter(), module.network.device
    for batch in batches:
        with autocast(device, precision):
            loss = module.loss(batch.to(device))
        loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    loss.cpu()  # waits for a GPU
    return time.perf_counter() - start
