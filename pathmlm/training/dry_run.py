"""A dry run: what the model would see, and how long a step would take."""

import time
from dataclasses import replace
from itertools import islice

import torch

from pathmlm.data.collate import MicroBatch
from pathmlm.data.tokenizing import quantile
from pathmlm.training.distributed.strategies import autocast
from pathmlm.training.run import Run
from pathmlm.training.stages.finetune_module import FineTuneModule

EXAMPLES = 3


def dry_run(run: Run) -> None:
    trainer, stage, splits, module = run.trainer, run.stage, run.splits, run.module
    if not trainer.is_global_zero:
        return
    collator = replace(stage.collator(module.network, run.schedule.micro_size), ranks=trainer.world_size)
    steps, text = list(islice(stage.steps(splits, splits.train), 2)), module.network.layout.detokenize
    for number, (example, masked, *_) in enumerate(collator.mask(steps[0])[:EXAMPLES], 1):
        print(f"Example {number}\n  source  {text(masked.prefix.inputs if masked.prefix else example.source)!r}")
        print(f"  target  {text(example.target)!r}")
        if tuple(masked.inputs) != example.target:
            print(f"  masked  {text(masked.inputs)!r}")
    print(f"\nTokens{' in the first window' if splits.stream else ''}: least, median, 90%, 99%, most")
    for part in ("source", "target"):
        counts = dict(splits.train.facts[part])
        print(f"  {part}", min(counts), *(quantile(counts, s) for s in (0.5, 0.9, 0.99)), max(counts), sep="  ")
    print(*splits.train.facts["notes"] or ["No row is cut or left out."], *stage.notes(splits), sep="\n")
    print(f"\n{run.plan()}", flush=True)

    device = trainer.strategy.root_device
    with run.on_device():
        module.to_device(device)
        optimizer = module.adamw(fused=device.type in ("cpu", "cuda"))
        _, seconds = (_timed(module, optimizer, collator(step), trainer.precision) for step in steps)
    print(
        f"One step took {seconds:.2f} s on {device}, so the run needs about {seconds * run.schedule.steps / 60:.1f} "
        "minutes, without validation, checkpoints, communication and any teacher."
    )


def _timed(
    module: FineTuneModule, optimizer: torch.optim.Optimizer, batches: list[MicroBatch], precision: str
) -> float:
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
