"""Training speed: the same examples and masks through pathmlm and through transformers' Trainer."""

from itertools import islice
from pathlib import Path
from typing import NamedTuple

import lightning
import numpy as np
import torch
import transformers
from common.timing import Times, clock
from torch.nn.utils.rnn import pad_sequence

from pathmlm.data.collate import Counts, MaskedExample
from pathmlm.model.architectures import linear_flops
from pathmlm.training.datamodule import data_workers
from pathmlm.training.run.run import Run


class Race(NamedTuple):
    """For each round: the seconds a step took on each side, and our FLOPs in a step."""

    ours: Times
    theirs: Times
    flops: np.ndarray


class Stopwatch:
    """Reads the clock every `stride` steps, since that makes the host wait for a GPU."""

    def __init__(self, stride: int) -> None:
        self.stride, self.steps, self.marks = stride, 0, []

    def step(self) -> None:
        self.steps += 1
        if self.steps % self.stride == 0:
            self.marks.append(clock())

    def times(self) -> Times:
        """The first stride is the warm-up."""
        return Times(np.diff(self.marks) / self.stride)


class Ours(Stopwatch, lightning.Callback):
    def on_train_batch_end(self, trainer: lightning.Trainer, *_: object) -> None:
        if trainer.global_step > self.steps:
            self.step()


class Theirs(Stopwatch, transformers.TrainerCallback):
    def on_step_end(self, *_: object, **__: object) -> None:
        self.step()


def race(folder: Path, model: str | Path, file: Path, device: str, size: int, rounds: int, stride: int) -> Race:
    """pathmlm has its defaults, but the model's own dropout and one token a slot, as Trainer has.

    On a GPU, Trainer is given the same: bf16, TF32, fused AdamW and data workers."""
    steps, on_gpu = (1 + rounds) * stride, device == "cuda"
    flags = {"run_dir": folder / "run", "model.name": model, "data.train": file, "data.cache_dir": folder}
    flags |= {"data.global_batch_size": size, "trainer.max_steps": steps, "trainer.devices": 1}
    flags |= {"trainer.accelerator": device, "trainer.enable_progress_bar": "false", "model.dropout": "null"}
    flags |= {"objective.spans": "false"}
    run, ours, theirs = Run([f"--{k}={v}" for k, v in flags.items()]), Ours(stride), Theirs(stride)
    run.trainer.callbacks.append(ours)
    run.train()

    collator = run.stage.collator(size)
    batches = [collator.mask(step) for step in islice(run.stage.steps(run.stage.splits.train), steps)]
    bf16 = run.trainer.precision == "bf16-mixed"
    settings = transformers.TrainingArguments(
        folder / "trainer",
        per_device_train_batch_size=run.schedule.micro_size,
        gradient_accumulation_steps=run.schedule.accumulation,
        num_train_epochs=1,
        save_strategy="no",
        use_cpu=not on_gpu,
        bf16=bf16,
        tf32=bf16 or None,
        optim="adamw_torch_fused",
        train_sampling_strategy="sequential",
        remove_unused_columns=False,
        disable_tqdm=True,
        dataloader_pin_memory=on_gpu,
        dataloader_num_workers=data_workers(torch.device(device), 1),
    )
    backbone, rows = transformers.AutoModelForMaskedLM.from_pretrained(model), [r for step in batches for r in step]
    peer = transformers.Trainer(backbone, settings, collate, rows, callbacks=[theirs])
    peer.remove_callback(transformers.PrinterCallback)
    peer.train()
    flops = [3 * linear_flops(backbone.config, own.tokens, own.masks) for own in map(Counts.of, batches[stride:])]
    return Race(ours.times(), theirs.times(), np.reshape(flops, (rounds, stride)).mean(1))


def collate(rows: list[MaskedExample]) -> dict[str, torch.Tensor]:
    ids = [torch.tensor(row.inputs) for row in rows]
    gold = [torch.tensor(row.source + row.target) for row in rows]
    labels = [own.where(own != given, -100) for own, given in zip(gold, ids, strict=True)]
    padded = pad_sequence(ids, batch_first=True, padding_value=1)
    return {"input_ids": padded, "attention_mask": padded != 1, "labels": pad_sequence(labels, True, -100)}
