"""The training part of speed.py: the same examples and masks through pathmlm and through transformers' Trainer."""

import json
from pathlib import Path

import lightning
import numpy as np
import peers
import torch
import transformers
from tables import header, row
from timing import Times, clock, linear_flops
from torch.nn.utils.rnn import pad_sequence

from pathmlm.cli.train import parse
from pathmlm.training.run import Run

WARM_UP = 1


class Ours(lightning.Callback):
    def __init__(self) -> None:
        self.marks, self.steps = [], []

    def on_train_start(self, *_: object) -> None:
        self.marks.append(clock())

    def on_train_batch_end(self, trainer: object, module: object, outputs: object, batch: object, index: int) -> None:
        self.marks.append(clock())
        self.steps.append(batch)


class Theirs(transformers.TrainerCallback):
    def __init__(self) -> None:
        self.marks = []

    def on_step_end(self, *_: object, **__: object) -> None:
        self.marks.append(clock())

    on_train_begin = on_step_end


def training(folder: Path, data: Path | None, rate: float, rounds: int) -> None:
    """With the default settings: all weights train, and examples are not grouped by source."""
    model, file, on_gpu = (
        "distilbert/distilroberta-base",
        data and data / "e2e_nlg/train.jsonl.gz",
        torch.cuda.is_available(),
    )
    if not file:
        config = transformers.ModernBertConfig(pad_token_id=1)
        model, file = peers.save_pair_model(folder / "modernbert", config), folder / "rows.jsonl"
        rows = np.random.default_rng(0).integers(5, 50000, (64, 509)).tolist()
        file.write_text(
            "".join(
                json.dumps({"source": peers.as_text(r[:254]), "target": peers.as_text(r[254:])}) + "\n" for r in rows
            )
        )
    size = 32 if data or on_gpu else 2
    flags = {"run_dir": folder / "run", "model.name": model, "data.train": file, "data.cache_dir": folder}
    flags |= {"data.global_batch_size": size, "trainer.max_steps": WARM_UP + rounds, "trainer.devices": 1}
    flags |= {"trainer.precision": "bf16-mixed" if on_gpu else "32-true", "model.compile": str(on_gpu).lower()}
    run, ours, theirs = Run(*parse([f"--{key}={value}" for key, value in flags.items()])), Ours(), Theirs()
    run.trainer.callbacks.append(ours)
    run.train()

    def collate(draws: list) -> dict[str, torch.Tensor]:
        ids = [torch.tensor([*draw.example.source, *draw.masked.inputs]) for draw in draws]
        gold = [torch.tensor(draw.example.source + draw.example.target) for draw in draws]
        labels = [own.where(own != given, -100) for own, given in zip(gold, ids, strict=True)]
        padded = pad_sequence(ids, batch_first=True, padding_value=1)
        return {"input_ids": padded, "attention_mask": padded != 1, "labels": pad_sequence(labels, True, -100)}

    settings = transformers.TrainingArguments(
        folder / "trainer",
        per_device_train_batch_size=size,
        num_train_epochs=1,
        save_strategy="no",
        bf16=on_gpu,
        train_sampling_strategy="sequential",
        remove_unused_columns=False,
        disable_tqdm=True,
        dataloader_pin_memory=on_gpu,
    )
    backbone, draws = (
        transformers.AutoModelForMaskedLM.from_pretrained(model),
        [d for step in ours.steps for d in step.draws],
    )
    peer = transformers.Trainer(backbone, settings, collate, draws, callbacks=[theirs])
    peer.remove_callback(transformers.PrinterCallback)
    peer.train()
    own, other = (Times(np.diff(side.marks)[WARM_UP:]) for side in (ours, theirs))
    flops = np.array(
        [3 * linear_flops(backbone.config, s.totals.tokens, s.totals.masked) for s in ours.steps[WARM_UP:]]
    )
    header("Training", "Examples per second", "Of the matmul rate", "Times as fast as Trainer")
    share = Times(flops / own.values).median / rate
    row(backbone.config.model_type, f"{Times(size / own.values):.1f}", f"{share:.0%}", f"{other / own:.1f}")
