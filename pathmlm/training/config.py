"""The settings of a training run. The field docstrings are the help text."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal

from pathmlm.data.rows import Columns
from pathmlm.errors import at_least, unknown
from pathmlm.objectives.masking import MASKINGS

FORMAT_VERSION = 1


@dataclass
class ModelConfig:
    """The model to start from."""

    name: str = "distilbert/distilroberta-base"
    """A masked LM's hub id or folder."""
    attention: Literal["auto", "prefix", "full"] = "auto"
    """`auto` keeps a pair model's attention, and otherwise takes `prefix` where data and architecture allow it."""
    freeze_embeddings: bool = False
    """Do not train the token embeddings, nor an output matrix that is tied to them."""
    activation_checkpointing: bool = False
    """Recompute each layer in the backward pass, to save memory."""


@dataclass
class DataConfig:
    """The data and its batches."""

    train: str | None = None
    """A file, or a hub set as owner/name[:configuration][@split]."""
    validation: str | None = None
    """The same, for validation. Without it, the held-out rows serve."""
    holdout: int = 0
    """Keep this many sources out of training, with all their rows, and write them to holdout.jsonl."""
    columns: Columns = field(default_factory=Columns)
    global_batch_size: int = 32
    """Examples per optimiser step, over all devices."""
    micro_batch_size: int | None = None
    """Examples per pass on one device. Default: the largest size up to 32 that divides the device's share."""
    targets_per_source: int = 1
    """Up to this many examples with one source follow each other, so that the source is encoded once for them."""
    max_length: int | None = None
    """The most tokens in source and target together. Default: the model's limit."""
    truncate: bool = False
    """Cut rows that are too long, instead of refusing them."""


@dataclass
class ObjectiveConfig:
    """The masked loss."""

    name: str = "uniform"
    """What is masked: `uniform` or `bert`."""
    weighting: Literal["mean", "elbo"] = "mean"
    """`mean` over masked tokens, or `elbo`, a bound on the any-order negative log-likelihood per token."""
    length_weight: float = 0.1
    """The weight of the length head's loss."""
    length_smoothing: float = 1.0
    """The standard deviation, in tokens, of the length head's target around the true length."""


@dataclass
class OptimizerConfig:
    """AdamW, with linear warm-up and linear decay."""

    learning_rate: float = 1e-4
    """The peak learning rate of the masked LM."""
    head_learning_rate: float = 1e-3
    """The peak learning rate of pathmlm's own heads."""
    weight_decay: float = 0.01
    """Applied to matrices, not to biases or norms."""
    warmup_ratio: float = 0.06
    """The share of the schedule that warms up."""
    final_ratio: float = 0.05
    """The learning rate at the schedule's end and after it, as a share of the peak."""
    schedule_steps: int | None = None
    """The schedule's length. Default: the run's length when it first started."""


@dataclass
class CheckpointConfig:
    """Checkpoints, from which the same command resumes."""

    every_steps: int = 500
    """Optimiser steps between checkpoints. There is always one at the end."""
    keep: int = 2
    """How many of the newest checkpoints to keep."""


@dataclass
class TrainConfig:
    """Fine-tune a masked language model."""

    run_dir: str = "runs/default"
    """The run's folder. The same command again resumes it."""
    seed: int = 0
    """Decides data order, masks and dropout."""
    resume: str | None = None
    """A checkpoint to branch from, into a new run folder."""
    format_version: int = FORMAT_VERSION
    """The version of the config format."""
    model: ModelConfig = field(default_factory=ModelConfig)
    data: DataConfig = field(default_factory=DataConfig)
    objective: ObjectiveConfig = field(default_factory=ObjectiveConfig)
    optimizer: OptimizerConfig = field(default_factory=OptimizerConfig)
    checkpoint: CheckpointConfig = field(default_factory=CheckpointConfig)

    def problems(self) -> Iterator[str]:
        """Everything wrong with the settings that can be told without opening a file."""
        data, objective, optimizer = self.data, self.objective, self.optimizer
        if data.train is None:
            yield "no training data. Give --data.train FILE."
        if objective.name not in MASKINGS:
            yield unknown("objective.name", objective.name, MASKINGS)
        elif objective.weighting == "elbo" and objective.name != "uniform":
            yield "objective.weighting `elbo` is a bound only with objective.name `uniform`. Change one of them."
        yield from at_least(1, data, "global_batch_size", "micro_batch_size", "targets_per_source", prefix="data.")
        yield from at_least(0, data, "holdout", prefix="data.")
        yield from at_least(4, data, "max_length", prefix="data.")
        yield from at_least(0, objective, "length_weight", "length_smoothing", prefix="objective.")
        yield from at_least(0, optimizer, "learning_rate", "head_learning_rate", "weight_decay", prefix="optimizer.")
        yield from at_least(1, optimizer, "schedule_steps", prefix="optimizer.")
        for name in ("warmup_ratio", "final_ratio"):
            if not 0 <= getattr(optimizer, name) <= 1:
                yield f"optimizer.{name} must lie between 0 and 1, not {getattr(optimizer, name)}."
        yield from at_least(1, self.checkpoint, "every_steps", "keep", prefix="checkpoint.")
