"""The settings of a training run. The field docstrings are the help text."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from pathmlm import plugins
from pathmlm.data.schema.columns import Columns, QuestionColumns
from pathmlm.errors import at_least
from pathmlm.scoring.config import SCORER_NAMES
from pathmlm.training.config.path import PathConfig, PreferenceConfig

FORMAT_VERSION = 2
MASKING_NAMES = ("uniform", "bert", "prefix_suffix")


@dataclass
class ModelConfig:
    """The model to start from."""

    name: str = "distilbert/distilroberta-base"
    """A masked LM's hub id, a model or run folder, or a checkpoint."""
    from_scratch: dict[str, Any] | None = None
    """Start from random weights: take only the tokenizer and the transformers configuration, with these changes."""
    keep_layers: int | None = None
    """Keep only this many of a masked LM's lowest layers, for a smaller and faster model. Default: all."""
    target_layers: int | None = None
    """Targets pass through only this many of the layers, spread evenly, which makes decoding faster. Default: half
    where the path stage trains all layers of an untouched model, on targets with spans that are at least a third as
    long as their sources; else as in the starting model."""
    attention: Literal["auto", "prefix", "full"] = "auto"
    """`auto` keeps a pair model's attention, and otherwise takes `prefix` where data and architecture allow it."""
    freeze_embeddings: bool = False
    """Do not train the token embeddings, nor an output matrix that is tied to them."""
    freeze_layers: int = 0
    """Do not train this many of the lowest layers, nor the embeddings below them. The backward pass then ends there."""
    activation_checkpointing: bool = False
    """Recompute each layer in the backward pass, to save memory."""
    dropout: float | None = 0.0
    """Every dropout rate in this run; null for the model's own."""
    compile: bool = False
    """Compile the encoder's layers, the teacher and rollouts with torch.compile."""
    lora_rank: int | None = None
    """Train LoRA adapters of this rank, and pathmlm's heads, instead of the whole model. They are merged on export."""
    lora_alpha: float | None = None
    """The adapters are scaled by this over their rank. Default: twice the rank."""

    @property
    def lora(self) -> dict[str, float] | None:
        return {"rank": self.lora_rank, "alpha": self.lora_alpha or 2 * self.lora_rank} if self.lora_rank else None

    def problems(self) -> Iterator[str]:
        yield from at_least(1, self, "keep_layers", "target_layers", "lora_rank", prefix="model.")
        yield from at_least(0, self, "freeze_layers", prefix="model.")
        if self.dropout is not None and not 0 <= self.dropout < 1:
            yield f"model.dropout must be at least 0 and below 1, not {self.dropout}."
        if self.lora_alpha is not None and not (self.lora_rank and self.lora_alpha > 0):
            yield "model.lora_alpha must be above 0, and needs model.lora_rank."
        if self.lora_rank and self.from_scratch is not None:
            yield "LoRA would freeze the random weights of model.from_scratch. Give one of them."


@dataclass
class DataConfig:
    """The data and its batches."""

    train: list[str] | str | None = None
    """A file, a folder or pattern of shards, or a hub set as owner/name[:configuration][@split]; or a list of them."""
    weights: list[float] | None = None
    """For a list, each one's share of the examples. Default: by their sizes, which streams do not have."""
    validation: str | None = None
    """One such data set, for validation. Without it, the held-out rows serve."""
    holdout: int = 0
    """Keep this many sources out of training, with all their rows, and write them to holdout.jsonl."""
    sample: float = 1.0
    """Train on this share of the other sources. It is the same share in every run, and the rest is not tokenised."""
    columns: Columns = field(default_factory=Columns)
    questions: QuestionColumns = field(default_factory=QuestionColumns)
    global_batch_size: int = 32
    """Examples per optimiser step, over all devices."""
    micro_batch_size: int | None = None
    """Examples per pass on one device. Default: the largest size that divides the device's share, up to 32 and 4,096
    tokens on a CPU, and up to what the memory should hold on a GPU."""
    workers: int | None = None
    """Processes that mask and pack batches ahead of each device. Default: up to 4 for a GPU, and none for a CPU."""
    targets_per_source: int = 1
    """Up to this many examples with one source follow each other, so that the source is encoded once for them."""
    max_length: int | None = None
    """The most tokens in source and target together. Default: the model's limit."""
    truncate: bool = False
    """Cut rows that are too long, instead of refusing them."""
    pack: bool = True
    """Plain text: split long texts into pieces, and fill each example with pieces that do not see each other."""
    cache_dir: str = "runs/data-cache"
    """Where the tokenised training data is kept. Runs may share it."""
    streaming: bool = False
    """Read and tokenise the training data as it is needed, with no cache."""
    shuffle_window: int = 10_000
    """How many records of a stream are shuffled together."""

    @property
    def train_sets(self) -> list[str]:
        return [self.train] if isinstance(self.train, str) else self.train or []

    def problems(self) -> Iterator[str]:
        if not (names := self.train_sets):
            yield "no training data. Give --data.train FILE."
        if len(set(names)) < len(names):
            yield "data.train names a data set twice. Name it once, and raise its share in data.weights."
        if self.weights is None and self.streaming and len(names) > 1:
            yield "streams have no known sizes to be mixed by. Give data.weights, such as [1,1]."
        if self.weights is not None and (
            len(self.weights) != len(names) or not all(0 < w < 1e15 for w in self.weights)
        ):
            yield f"data.weights needs a number above 0 for each of the {len(names)} data sets in data.train."
        sizes = "global_batch_size", "micro_batch_size", "targets_per_source", "shuffle_window"
        yield from at_least(1, self, *sizes, prefix="data.")
        yield from at_least(0, self, "holdout", "workers", prefix="data.")
        yield from at_least(4, self, "max_length", prefix="data.")
        if not 0 < self.sample <= 1 or (self.streaming and self.sample < 1):
            yield "data.sample must be above 0 and at most 1, and 1 with data.streaming."
        if self.streaming and self.holdout:
            yield "data.holdout needs a pass over all rows, which data.streaming avoids. Give data.validation."


@dataclass
class ObjectiveConfig:
    """The masked loss."""

    name: str = "uniform"
    """What is masked: `uniform`, `bert`, or `prefix_suffix`, which teaches a model to continue plain text; or your own
    module.function."""
    min_rate: float = 0.0
    """`uniform` masks at least this share of a target. Default: 0.25 in the path stage, else 0."""
    weighting: Literal["mean", "elbo"] = "mean"
    """`mean` over masked tokens, or `elbo`, a bound on the any-order negative log-likelihood per token."""
    planner_weight: float = 0.0
    """Weigh each masked token by 1 + this × its share of the gold probability, as in PAPL."""
    label_smoothing: float = 0.0
    """The share of each token's target that is spread over the vocabulary. The logged masked_loss is without it."""
    length_weight: float = 0.1
    """The weight of the length head's loss."""
    length_smoothing: float = 1.0
    """The standard deviation, in tokens, of the length head's target around the true length."""
    length_regression: bool | None = None
    """Also predict the length by regression on the source's, which takes far fewer examples. Default: true in a new
    run of the path stage on pairs."""
    crf: bool | None = None
    """Train a CRF head, with which decoding chooses neighbouring slots together. Default: true in a new run of the
    path stage on pairs without spans."""
    recurrent: bool | None = None
    """In its place, train a small recurrent head, which chooses each slot knowing those before it. Default: true in a
    new run of the path stage with spans."""
    spans: bool | None = None
    """Let a slot hold a whole span of the source. Default: true in a new run on pairs whose targets copy enough."""
    blanks: bool | None = None
    """Pad targets with blank slots, so that a predicted length need only be long enough. Default: true in a new run
    with a recurrent head."""
    shortlist: bool | None = None
    """Let decoding choose among the training targets' tokens alone. Default: true where new targets need few others."""
    heads: list[str] = field(default_factory=list)
    """Your own heads to train, each as module.Class."""

    def problems(self) -> Iterator[str]:
        yield from at_least(0, self, "planner_weight", "length_weight", "length_smoothing", prefix="objective.")
        if self.crf and self.recurrent:
            yield "decoding uses only one of objective.crf and objective.recurrent. Leave out the other."
        yield from plugins.problems("objective.name", self.name, MASKING_NAMES)
        yield from (problem for name in self.heads for problem in plugins.problems("objective.heads", name, ()))
        if not 0 <= self.label_smoothing < 1:
            yield f"objective.label_smoothing must be at least 0 and below 1, not {self.label_smoothing}."
        if self.weighting == "elbo" and (self.name != "uniform" or self.min_rate):
            yield "objective.weighting `elbo` is a bound only with plain `uniform` masking. Change one of them."
        if not 0 <= self.min_rate <= (self.name == "uniform"):
            yield "objective.min_rate must lie between 0 and 1, and needs objective.name `uniform`."


@dataclass
class OptimizerConfig:
    """AdamW, and the schedule of its learning rate."""

    learning_rate: float = 1e-4
    """The model's peak learning rate. Default: 2e-4 in the path stage, 5e-5 in the preference stage, 1e-3 for a T5,
    3e-4 for a GPT-2, else 1e-4."""
    head_learning_rate: float = 2e-3
    """The peak learning rate of pathmlm's own heads. Default: 1e-3 in the preference stage, else 2e-3."""
    weight_decay: float = 0.01
    """Applied to matrices, not to biases or norms."""
    betas: tuple[float, float] = (0.9, 0.98)
    """How slowly Adam's two moments change."""
    epsilon: float = 1e-6
    """Added to Adam's denominator."""
    schedule: Literal["linear", "cosine", "constant", "inverse_sqrt", "warmup_stable_decay"] = "linear"
    """What follows the linear warm-up."""
    warmup_ratio: float = 0.06
    """The share of the schedule that warms up."""
    decay_ratio: float = 0.2
    """`warmup_stable_decay`: the share of the schedule that decays."""
    final_ratio: float = 0.05
    """The learning rate at the schedule's end and after it, as a share of the peak. Not for `constant` and
    `inverse_sqrt`, which have no end."""
    schedule_steps: int | None = None
    """The step at which the schedule ends. Default: the run's length when the schedule began."""
    schedule_start: int | None = None
    """The step after which the schedule begins, to restart it in a run that continues. Default: as so far, or 0."""

    def problems(self) -> Iterator[str]:
        yield from at_least(0, self, "learning_rate", "head_learning_rate", "weight_decay", prefix="optimizer.")
        yield from at_least(1, self, "schedule_steps", prefix="optimizer.")
        yield from at_least(0, self, "schedule_start", "epsilon", prefix="optimizer.")
        if not all(0 <= beta < 1 for beta in self.betas):
            yield f"optimizer.betas must be at least 0 and below 1, not {list(self.betas)}."
        if self.schedule == "warmup_stable_decay" and self.warmup_ratio + self.decay_ratio > 1:
            yield "optimizer.warmup_ratio and optimizer.decay_ratio add up to more than 1. Lower one."
        if self.schedule != "warmup_stable_decay" and self.decay_ratio != OptimizerConfig.decay_ratio:
            yield "optimizer.decay_ratio applies only to optimizer.schedule `warmup_stable_decay`. Leave it out."
        for name in ("warmup_ratio", "final_ratio", "decay_ratio"):
            if not 0 <= getattr(self, name) <= 1:
                yield f"optimizer.{name} must lie between 0 and 1, not {getattr(self, name)}."


@dataclass
class CheckpointConfig:
    """Checkpoints, from which the same command resumes."""

    every_steps: int = 500
    """Optimiser steps between checkpoints. There is always one at the end."""
    every_minutes: float | None = None
    """Also write one whenever this long has passed since the last."""
    background: bool = True
    """Write while training goes on. That takes a copy of the checkpoint in host memory."""
    keep: int = 2
    """How many of the newest checkpoints to keep."""
    best: str = "masked_loss"
    """The logged metric that decides best.ckpt, such as bleu, piqa/acc, train/loss or a callback's own."""
    mode: Literal["auto", "min", "max"] = "auto"
    """Which end of it is best. `auto` is `min` for a loss or a perplexity, and else `max`."""
    keep_best: int = 1
    """How many of the best checkpoints to keep."""
    export: Literal["last", "best", "average"] = "last"
    """What model/ is made from: the last step, the best, or the average of the best that are kept."""

    def problems(self) -> Iterator[str]:
        yield from at_least(1, self, "every_steps", "keep", "keep_best", prefix="checkpoint.")
        if self.every_minutes is not None and not self.every_minutes > 0:
            yield f"checkpoint.every_minutes must be above 0, not {self.every_minutes}."
        if self.export == "average" and self.keep_best == 1:
            yield "checkpoint.export `average` needs several checkpoints. Raise checkpoint.keep_best."


@dataclass
class EvaluationConfig:
    """What else to measure at every validation."""

    tasks: list[str] = field(default_factory=list)
    """Zero-shot tasks, as for `pathmlm eval`."""
    data_dir: str | None = None
    """As for `pathmlm eval`."""
    limit: int | None = None
    """Use only the first rows of each task."""
    scorer: str | None = None
    """As for `pathmlm eval`."""
    sources: int | None = None
    """Log BLEU, chrF and ROUGE on this many validation sources. Default: 64 in the path stage, else 0."""
    steps: int | None = None
    """Their decoding steps. Default: path.steps in the path stage, else 8."""
    metrics: list[str] = field(default_factory=list)
    """Your own metrics of those texts, each as module.function. They are logged under the functions' names."""
    samples: int | None = None
    """Show the texts for this many validation sources, in the terminal and the logger. Default: 3, or 0 where the
    weights are sharded, since decoding takes a whole copy of them."""

    def problems(self) -> Iterator[str]:
        yield from at_least(1, self, "limit", "steps", prefix="evaluation.")
        yield from at_least(0, self, "sources", "samples", prefix="evaluation.")
        yield from plugins.problems("evaluation.scorer", self.scorer, SCORER_NAMES)


@dataclass
class TrainConfig:
    """Fine-tune a masked language model, or optimise its paths."""

    stage: Literal["finetune", "path", "preference", "autoregressive"] = "finetune"
    """`finetune` trains a masked LM on the data's targets. `path` distils a teacher into it, for few steps.
    `preference` teaches it which paths to prefer. `autoregressive` fine-tunes a causal or encoder-decoder model, as a
    teacher."""
    run_dir: str = "runs/default"
    """The run's folder. The same command again resumes it."""
    seed: int = 0
    """Decides data order, masks and dropout."""
    resume: str | None = None
    """A checkpoint, or a run folder for its newest, to branch from into a new run folder. Without data.train, its
    settings are the defaults."""
    dry_run: bool = False
    """Show what the run would do, and stop."""
    format_version: int = FORMAT_VERSION
    """The version of the config format."""
    model: ModelConfig = field(default_factory=ModelConfig)
    data: DataConfig = field(default_factory=DataConfig)
    objective: ObjectiveConfig = field(default_factory=ObjectiveConfig)
    optimizer: OptimizerConfig = field(default_factory=OptimizerConfig)
    path: PathConfig = field(default_factory=PathConfig)
    preference: PreferenceConfig = field(default_factory=PreferenceConfig)
    checkpoint: CheckpointConfig = field(default_factory=CheckpointConfig)
    evaluation: EvaluationConfig = field(default_factory=EvaluationConfig)

    def problems(self) -> Iterator[str]:
        """What is wrong in any stage, as far as can be told without opening a file."""
        for group in (self.model, self.data, self.objective, self.optimizer, self.checkpoint, self.evaluation):
            yield from group.problems()


def flatten(settings: Mapping[str, object], prefix: str = "") -> dict[str, object]:
    """Nested settings under dotted keys."""
    flat: dict[str, object] = {}
    for key, value in settings.items():
        if isinstance(value, dict) and key != "from_scratch":
            flat |= flatten(value, f"{prefix}{key}.")
        else:
            flat[f"{prefix}{key}"] = value
    return flat
