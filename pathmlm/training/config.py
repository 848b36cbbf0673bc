"""The settings of a training run. The field docstrings are the help text."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal

from pathmlm.data.rows import Columns
from pathmlm.decoding.settings import Decoding
from pathmlm.errors import InputError, at_least, unknown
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
    planner_weight: float = 0.0
    """Weigh each masked token by 1 + this × its share of the gold probability, as in PAPL."""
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
class TeacherConfig:
    """Path distillation: how the starting model decodes the targets that it then learns."""

    sources: int | None = None
    """How many training sources to decode. Default: all. 0 trains on the data's own targets."""
    steps: int = 8
    """As for `generate`."""
    paths: int = 1
    """As for `generate`."""
    lengths: int = 3
    """As for `generate`."""
    order: str = "spaced"
    """As for `generate`."""
    choice: str = "reward"
    """As for `generate`, or `reward`: the candidate with the best reward on the source's references."""
    cache_dir: str = "runs/teacher-cache"
    """Where the outputs are kept. Runs may share it, and all ranks must see it."""

    def decoding(self) -> Decoding:
        choice = "stored" if self.choice == "reward" else self.choice
        return Decoding(self.steps, self.paths, self.lengths, order=self.order, choice=choice, batch_size=32)


@dataclass
class PathConfig:
    """Path optimisation (`stage: path`)."""

    steps: int = 4
    """The number of decoding steps to optimise for."""
    teacher: TeacherConfig = field(default_factory=TeacherConfig)
    reward: str = "bleu"
    """What ranks paths: bleu, chrf, rouge, exact_match, or your own module.function(text, references)."""
    pairs: Literal["search", "random", "confidence"] = "search"
    """`search`: two noisy runs of the real search. `random` and `confidence`: the published two-step paths."""
    pair_every: int = 8
    """Roll out a pair of paths for every so-manyth example of a step."""
    noise: float = 0.3
    """The scale of the Gumbel noise on the order, in `search` pairs."""
    order_head: bool = True
    """Train an order head. It needs `search` pairs."""
    spacing: tuple[float, float] = (2.0, 1.0)
    """Where a new order head's penalties beside a kept token start. At (0, 0) it starts as the confidence order."""
    order_target: Literal["references", "survival"] = "references"
    """What the order head predicts for each token: how far the references hold its n-grams, or whether it survives in
    the better path."""
    order_weight: float = 1.0
    """The weight of that prediction's loss."""
    preference_weight: float = 0.5
    """The weight of the preference loss."""
    likelihood: Literal["order", "path", "masked"] = "order"
    """What preferences train beside the order head: nothing (`order`), each token in the state in which its path
    predicted it (`path`), or all tokens in the first masked state, as published (`masked`)."""
    beta: float = 0.1
    """The scale of the preference margin."""
    penalty: float = 10.0
    """The weight of a path's tokens becoming less likely than under the reference."""
    validation_sources: int = 64
    """How many validation sources to decode for validation/bleu."""

    @property
    def rolls_out(self) -> bool:
        return self.order_head or self.preference_weight > 0

    def problems(self) -> Iterator[str]:
        yield from at_least(2, self, "steps", prefix="path.")
        yield from at_least(1, self, "pair_every", "validation_sources", prefix="path.")
        yield from at_least(0.001, self, "noise", prefix="path.")
        yield from at_least(0, self, "order_weight", "preference_weight", "beta", "penalty", prefix="path.")
        yield from at_least(0, self.teacher, "sources", prefix="path.teacher.")
        if self.order_head and self.pairs != "search":
            yield f"`{self.pairs}` pairs cannot train an order head. Set path.order_head to false."
        if self.preference_weight and self.likelihood == "order" and not self.order_head:
            yield "preferences have nothing to train. Change path.likelihood, or set path.preference_weight to 0."
        try:
            self.teacher.decoding()
        except InputError as error:
            yield f"in path.teacher: {error}"


@dataclass
class TrainConfig:
    """Fine-tune a masked language model, or optimise its paths."""

    stage: Literal["finetune", "path"] = "finetune"
    """`path` is the second stage: model.name is then a model that was fine-tuned on pairs."""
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
    path: PathConfig = field(default_factory=PathConfig)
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
        yield from at_least(0, objective, "planner_weight", "length_weight", "length_smoothing", prefix="objective.")
        yield from at_least(0, optimizer, "learning_rate", "head_learning_rate", "weight_decay", prefix="optimizer.")
        yield from at_least(1, optimizer, "schedule_steps", prefix="optimizer.")
        for name in ("warmup_ratio", "final_ratio"):
            if not 0 <= getattr(optimizer, name) <= 1:
                yield f"optimizer.{name} must lie between 0 and 1, not {getattr(optimizer, name)}."
        yield from at_least(1, self.checkpoint, "every_steps", "keep", prefix="checkpoint.")
        if self.stage == "path":
            yield from self.path.problems()
        elif self.path != PathConfig():
            yield "the path.* settings apply only with `stage: path`. Set it, or leave them out."
