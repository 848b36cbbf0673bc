"""From settings to the network that a run trains. Every mistake in them is found before anything is written."""

import logging
from dataclasses import replace

import torch

from pathmlm.data.cache.store import Store
from pathmlm.errors import InputError
from pathmlm.model import architectures, lora
from pathmlm.model.autoregressive import AutoregressiveNetwork, require_masked
from pathmlm.model.heads.base import ExampleLengths
from pathmlm.model.io.checkpoint import load_any
from pathmlm.model.io.folder import random_network
from pathmlm.model.network import Network
from pathmlm.model.packed.skipping import half_of, layers_to_skip, skip_for_targets
from pathmlm.model.runtime.fused import BERT_SHAPED
from pathmlm.model.vocabulary import add_characters, lacking_characters
from pathmlm.text.layout import Attention
from pathmlm.text.tokenizer import LAYOUT_VERSION, Kind
from pathmlm.training.config.train import ModelConfig, TrainConfig
from pathmlm.training.stages.splits import Corpora

log = logging.getLogger(__name__)


def masked_lm(config: ModelConfig) -> Network:
    if config.from_scratch is None:
        return require_masked(load_any(config.name), "this stage")
    network = random_network(config.name, config.from_scratch)
    log.info("Starting from %.0fM random weights.", sum(weight.numel() for weight in network.parameters()) / 1e6)
    return network


def set_up_network(
    network: Network, config: ModelConfig, kind: Kind, corpora: Corpora, resumed: bool, adds_characters: bool
) -> None:
    """Give a network the layout and the options that it is trained with."""
    is_masked = not isinstance(network, AutoregressiveNetwork)
    attention = _attention(network, kind, config) if is_masked else network.layout.attention
    stored, network.layout = network.layout, network.layout.for_training(kind, attention, corpora.conversational)
    if resumed:
        network.layout = replace(network.layout, chat_template=stored.chat_template and corpora.conversational)
    elif adds_characters and stored.version > 1:
        network.layout = replace(network.layout, version=LAYOUT_VERSION)
        _add_lacking(network, corpora)
    architectures.turn_off_layerdrop(network.backbone)
    _check_same_layers(network, config)
    if config.keep_layers:
        architectures.drop_above(network.backbone, config.keep_layers)
    if config.lora and not resumed:
        lora.add_adapters(network.backbone, int(config.lora["rank"]), config.lora["alpha"])
    if config.freeze_embeddings:
        network.backbone.get_input_embeddings().weight.requires_grad_(False)
    if config.freeze_layers:
        architectures.freeze_below(network.backbone, config.freeze_layers)
    is_unfamiliar = is_masked and not network.packed
    if is_unfamiliar and (unused := architectures.freeze_unused(network.backbone, network.layout.ordinary_ids)):
        log.info("Not training %d weights that the loss does not reach, such as %s.", len(unused), unused[0])
    if config.dropout is not None:
        architectures.set_dropout(network.backbone, config.dropout)
    if config.activation_checkpointing:
        architectures.checkpoint_activations(network.backbone)


def suits_half(network: Network, examples: Store) -> bool:
    """Whether targets should take half of the layers. Beside a far longer source, that would save little time."""
    source, target = (sum(size * count for size, count in examples.facts[part]) for part in ("source", "target"))
    return network.layout.copies and 3 * target >= source


def set_target_layers(network: Network, config: ModelConfig, usually_half: bool) -> None:
    """Apply `target_layers`. Where that is not set, targets take all layers, or `usually_half`."""
    layout, total = network.layout, len(architectures.layers(network.backbone))
    is_possible = network.backbone.config.model_type in BERT_SHAPED and layout.attention == "prefix"
    is_possible &= layout.version == LAYOUT_VERSION
    kept = config.target_layers or (half_of(total) if usually_half and is_possible else total)
    if layout.skipped_layers or kept == total:
        return
    if not is_possible or kept > total:
        raise InputError(
            f"model.target_layers needs prefix attention, a model of the type {', '.join(BERT_SHAPED)} in a folder of "
            f"version 2 or later, and at most its {total} layers. Leave it out."
        )
    log.info("Targets pass through %d of the %d layers (model.target_layers).", kept, total)
    network.layout = replace(layout, skipped_layers=layers_to_skip(total, kept))
    skip_for_targets(network.backbone, network.layout.skipped_layers)


def _check_same_layers(network: Network, config: ModelConfig) -> None:
    """A model whose targets skip layers goes on skipping the same ones."""
    total, skipped = len(architectures.layers(network.backbone)), len(network.layout.skipped_layers)
    is_same = config.keep_layers in (None, total) and config.target_layers in (None, total - skipped)
    if skipped and not (is_same and network.layout.attention == "prefix"):
        raise InputError(
            f"the targets of {config.name} skip layers, so it keeps its layers and its prefix attention. Train it "
            "on rows with a source, and leave out model.keep_layers, model.target_layers and model.attention."
        )


def _add_lacking(network: Network, corpora: Corpora) -> None:
    layout = network.layout
    if not layout.holds_any_character and (lacking := lacking_characters(layout, corpora.texts(layout))):
        log.info("Adding %d characters that the data needs and the tokenizer lacks: %r", len(lacking), lacking[:60])
        add_characters(network, lacking)


def layout_kind(data: Kind, config: TrainConfig) -> Kind:
    if config.objective.name != "prefix_suffix":
        return data
    if data == "pair":
        raise InputError("`prefix_suffix` splits plain text, and data.train has sources. Use `uniform`.")
    return "suffix"


def _attention(network: Network, kind: Kind, config: ModelConfig) -> Attention:
    attention: Attention = "prefix" if kind != "text" and network.packed else "full"
    if config.attention == "prefix" and attention == "full":
        lacks = "plain text has no source" if kind == "text" else f"{network.backbone.config.model_type} cannot take it"
        raise InputError(f"model.attention is `prefix`, but {lacks}. Set it to `full`.")
    if config.attention != "auto":
        return config.attention
    return network.layout.attention if network.layout.kind == kind else attention


def set_heads(network: Network, wanted: list[str], examples: Store, config: TrainConfig) -> None:
    """Give the network these heads, and no others. New ones start from the training examples."""
    for name in [name for name in network.heads if name not in wanted]:
        log.warning("Leaving out the %s head of %s: this run does not train it.", name, config.model.name)
        del network.heads[name]
    for name in [name for name in wanted if name not in network.heads]:
        log.info("Adding a new %s head.", name)
        lengths = ExampleLengths(torch.tensor(examples.facts["target"]), torch.tensor(examples.some_lengths()))
        network.add_head(name).start(lengths, config.objective)
