"""From settings to a network and examples. Every mistake in them is found here, before anything is written."""

import hashlib
import logging
from dataclasses import dataclass, replace

import torch

from pathmlm.data.examples import Example, tokenise
from pathmlm.data.rows import Row, hold_out, read_rows, without_empty
from pathmlm.errors import InputError
from pathmlm.model import architectures
from pathmlm.model.layout import Attention, Kind, Layout
from pathmlm.model.network import Network
from pathmlm.objectives.losses import smoothed_lengths
from pathmlm.training.config import DataConfig, ModelConfig, TrainConfig

log = logging.getLogger(__name__)


@dataclass
class Splits:
    """The rows of a run."""

    train: list[Row]
    validation: list[Row]
    held_out: list[Row]

    @property
    def kind(self) -> Kind:
        return "text" if self.train[0].source is None else "pair"

    def fingerprint(self) -> str:
        """Changes whenever the training texts do."""
        digest = hashlib.sha256()
        for row in self.train:
            digest.update(repr((row.source, row.targets)).encode())
        return digest.hexdigest()[:16]


def read_splits(config: DataConfig) -> Splits:
    def read(name: str, split: str) -> list[Row]:
        return without_empty(read_rows(name, config.columns, "data.columns", split), name)

    assert config.train is not None
    train, held_out = hold_out(read(config.train, "train"), config.holdout)
    validation = read(config.validation, "validation") if config.validation else held_out
    if validation and (validation[0].source is None) != (train[0].source is None):
        raise InputError(
            f"of {config.train} and {config.validation}, only one has sources. Give both the same columns."
        )
    return Splits(train, validation, held_out)


def tokenise_splits(splits: Splits, layout: Layout, config: DataConfig) -> tuple[list[Example], list[Example]]:
    """Training and validation examples."""
    limit = config.max_length or layout.max_length
    if limit > layout.max_length:
        raise InputError(f"data.max_length is {limit}, but the model holds {layout.max_length} tokens. Lower it.")
    train = tokenise(splits.train, layout, str(config.train), limit, config.truncate)
    return train, tokenise(splits.validation, layout, str(config.validation or config.train), limit, config.truncate)


def set_layout(network: Network, kind: Kind, config: ModelConfig) -> None:
    """Give the network the layout that it will be trained in."""
    attention: Attention = "prefix" if kind == "pair" and network.packed else "full"
    if config.attention == "prefix" and attention == "full":
        lacks = "plain text has no source" if kind == "text" else f"{network.backbone.config.model_type} cannot take it"
        raise InputError(f"model.attention is `prefix`, but {lacks}. Set it to `full`.")
    if config.attention != "auto":
        attention = config.attention
    elif network.layout.kind == kind:
        attention = network.layout.attention
    network.layout = replace(network.layout, kind=kind, attention=attention)


def set_heads(network: Network, examples: list[Example], config: TrainConfig) -> None:
    """Give the network the heads that this run trains, and no others."""
    wanted = ["length"] if network.layout.kind == "pair" else []
    for name in [name for name in network.heads if name not in wanted]:
        log.warning("Leaving out the %s head of %s: this run does not train it.", name, config.model.name)
        del network.heads[name]
    for name in [name for name in wanted if name not in network.heads]:
        log.info("Adding a new %s head.", name)
        head = network.add_head(name)
        if name == "length":
            lengths, counts = torch.tensor([len(example.target) for example in examples]).unique(return_counts=True)
            spread = smoothed_lengths(lengths, head.out_features, config.objective.length_smoothing)
            head.start_from(counts / counts.sum() @ spread)


def set_training_options(network: Network, config: ModelConfig) -> None:
    if config.freeze_embeddings:
        network.backbone.get_input_embeddings().weight.requires_grad_(False)
    if config.activation_checkpointing:
        architectures.checkpoint_activations(network.backbone)
