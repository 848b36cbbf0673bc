"""From settings to the network that a run trains. Every mistake in them is found before anything is written."""

import logging
from dataclasses import replace

import torch

from pathmlm.data.store import Store
from pathmlm.decoding.search import Search
from pathmlm.errors import InputError
from pathmlm.model import architectures
from pathmlm.model.io.checkpoint import load_any
from pathmlm.model.io.folder import random_network
from pathmlm.model.layout import Attention, Kind
from pathmlm.model.network import Network
from pathmlm.objectives.losses import smoothed_lengths
from pathmlm.training.config import ModelConfig, TrainConfig

log = logging.getLogger(__name__)


def starting_network(config: ModelConfig) -> Network:
    if config.from_scratch is None:
        return load_any(config.name)
    network = random_network(config.name, config.from_scratch)
    log.info("Starting from %.0fM random weights.", sum(weight.numel() for weight in network.parameters()) / 1e6)
    return network


def layout_kind(data: Kind, config: TrainConfig) -> Kind:
    if config.objective.name != "prefix_suffix":
        return data
    if data == "pair":
        raise InputError(f"`prefix_suffix` splits plain text, and {config.data.train} has sources. Use `uniform`.")
    return "suffix"


def set_layout(network: Network, kind: Kind, config: ModelConfig) -> None:
    """Give the network the layout that it will be trained in."""
    attention: Attention = "prefix" if kind != "text" and network.packed else "full"
    if config.attention == "prefix" and attention == "full":
        lacks = "plain text has no source" if kind == "text" else f"{network.backbone.config.model_type} cannot take it"
        raise InputError(f"model.attention is `prefix`, but {lacks}. Set it to `full`.")
    if config.attention != "auto":
        attention = config.attention
    elif network.layout.kind == kind:
        attention = network.layout.attention
    network.layout = replace(network.layout, kind=kind, attention=attention)


def set_heads(network: Network, examples: Store, config: TrainConfig) -> None:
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
            lengths, counts = torch.tensor(examples.facts["target"]).T
            spread = smoothed_lengths(lengths, head.out_features, config.objective.length_smoothing)
            head.start_from(counts / counts.sum() @ spread)
        else:
            head.spacing.data.copy_(torch.tensor(config.path.spacing))


def set_training_options(network: Network, config: ModelConfig) -> None:
    if config.freeze_embeddings:
        network.backbone.get_input_embeddings().weight.requires_grad_(False)
    if config.dropout is not None:
        architectures.set_dropout(network.backbone, config.dropout)
    if config.activation_checkpointing:
        architectures.checkpoint_activations(network.backbone)


def load_reference(config: TrainConfig, kind: Kind) -> Network:
    """The frozen starting model of path optimisation, which is also the teacher."""
    if kind == "text":
        raise InputError(
            f"{config.data.train} is plain text, where `stage: path` needs objective.name `prefix_suffix`."
        )
    if kind == "suffix" and config.path.teacher.sources:
        raise InputError("plain text has no sources for a teacher. Leave out path.teacher.sources.")
    reference = load_any(config.model.name)
    if reference.layout.kind != kind:
        raise InputError(
            f"`stage: path` starts from a model fine-tuned {'on pairs' if kind == 'pair' else 'with prefix_suffix'}, "
            f"and {config.model.name} is not one. Train that first, and give its folder as model.name."
        )
    if config.model.attention not in ("auto", reference.layout.attention):
        raise InputError("`stage: path` keeps the model's attention. Set model.attention to `auto`.")
    Search(reference, config.path.teacher.decoding())  # refuses an order that this model lacks
    return reference.requires_grad_(False)
