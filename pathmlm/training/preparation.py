"""From settings to a network and examples. Every mistake in them is found here, before anything is written."""

import hashlib
import logging
from dataclasses import dataclass, replace

import torch

from pathmlm.data.examples import Example, tokenise
from pathmlm.data.rows import Row, hold_out, read_rows, without_empty
from pathmlm.decoding.search import Search
from pathmlm.errors import InputError
from pathmlm.model import architectures
from pathmlm.model.batch import Ids
from pathmlm.model.layout import Attention, Kind, Layout
from pathmlm.model.network import Network
from pathmlm.model.storage import load_network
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


def epoch_size(splits: Splits, config: TrainConfig) -> int:
    """The number of examples in an epoch. A teacher's output is repeated, with other masks, for each target slot."""
    wanted = config.path.teacher.sources
    if config.stage != "path" or wanted == 0:
        return sum(len(row.targets) for row in splits.train)
    sources = len({row.source for row in splits.train})
    return min(sources, wanted or sources) * config.data.targets_per_source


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
    if config.stage == "path" and config.path.order_head:
        wanted.append("order")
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
        else:
            head.spacing.data.copy_(torch.tensor(config.path.spacing))


def set_training_options(network: Network, config: ModelConfig) -> None:
    if config.freeze_embeddings:
        network.backbone.get_input_embeddings().weight.requires_grad_(False)
    if config.activation_checkpointing:
        architectures.checkpoint_activations(network.backbone)


def references_by_source(rows: list[Row], examples: list[Example]) -> dict[Ids, list[str]]:
    """All the target texts of each tokenised source."""
    references: dict[Ids, list[str]] = {}
    for example, text in zip(examples, (text for row in rows for text in row.targets), strict=True):
        references.setdefault(example.source, []).append(text)
    return references


def load_reference(config: TrainConfig, kind: Kind) -> Network:
    """The frozen starting model of path optimisation, which is also the teacher."""
    if kind != "pair":
        raise InputError(f"`stage: path` needs rows with a source, and {config.data.train} is plain text.")
    reference = load_network(config.model.name)
    if "length" not in reference.heads:
        raise InputError(
            f"`stage: path` starts from a model fine-tuned on pairs, and {config.model.name} is not one. "
            "Train that first, and give its folder as model.name."
        )
    if config.model.attention not in ("auto", reference.layout.attention):
        raise InputError("`stage: path` keeps the model's attention. Set model.attention to `auto`.")
    Search(reference, config.path.teacher.decoding())  # refuses an order that this model lacks
    return reference
