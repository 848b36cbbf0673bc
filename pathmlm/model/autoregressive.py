"""Causal and encoder-decoder models, as baselines and teachers. They run transformers' own forward and `generate`."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from threading import get_ident
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from transformers import (
    MODEL_FOR_CAUSAL_LM_MAPPING,
    MODEL_FOR_MASKED_LM_MAPPING,
    MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING,
    GenerationConfig,
    PreTrainedConfig,
    PreTrainedModel,
)

from pathmlm.errors import InputError
from pathmlm.model.network import Network
from pathmlm.model.packed.packing import Sources, first, lengths_of, pad
from pathmlm.model.projection import LabelReader
from pathmlm.text.layout import Layout
from pathmlm.text.tokenizer import Ids


def is_autoregressive(config: PreTrainedConfig) -> bool:
    if getattr(config, "is_encoder_decoder", False):
        return type(config) in MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING
    return type(config) in MODEL_FOR_CAUSAL_LM_MAPPING and type(config) not in MODEL_FOR_MASKED_LM_MAPPING


@dataclass(frozen=True)
class AutoregressiveLayout(Layout):
    """The source is `source [EOS]`, after a start token if the tokenizer adds one. The target is `target [EOS]`."""

    longest_target: int = 0
    """The longest training target, in tokens."""

    @cached_property
    def sep_id(self) -> int:
        return self.tokenizer.eos_token_id

    @cached_property
    def source_start(self) -> Ids:
        start = self.tokenizer.bos_token_id
        return (start,) if self.tokenizer("a")["input_ids"][0] == start and not self.chat_template else ()

    @property
    def _source_end(self) -> Ids:
        return () if self.chat_template else (self.sep_id,)


class Sequences(NamedTuple):
    """Sources with their targets, padded on the right."""

    inputs: dict[str, Tensor]
    """The keyword arguments of the model's forward."""
    cells: Tensor
    """[target tokens]: the places in the decoder's flattened rows that predict them."""
    labels: Tensor  # [target tokens]
    source_index: Tensor | None
    """[targets]: the row of each one's source, where an encoder reads each source once."""


def pack_sequences(sources: Sequence[Ids], targets: Sequence[Ids], decoder_start: int | None) -> Sequences:
    """A causal model has no `decoder_start`. It never sees the padding to its right, and so needs no mask."""
    if decoder_start is None:
        rows = [(source + target)[:-1] for source, target in zip(sources, targets, strict=True)]
        inputs, given, source_index = {"input_ids": pad(rows)}, lengths_of(sources) - 1, None
    else:
        rows, given = [(decoder_start, *target[:-1]) for target in targets], np.zeros(len(targets))
        distinct, source_index = Sources.distinct(sources, prefix=True)
        mask = first(distinct.lengths, distinct.ids.shape[1]).astype(np.int64)
        inputs = {"input_ids": distinct.ids, "attention_mask": mask, "decoder_input_ids": pad(rows)}
    width = max(map(len, rows))
    cells = np.flatnonzero(first(lengths_of(rows), width) & ~first(given, width))
    tensors = {name: torch.from_numpy(array) for name, array in inputs.items()}
    labels = torch.from_numpy(np.concatenate(targets))
    return Sequences(
        tensors, torch.from_numpy(cells), labels, None if source_index is None else torch.from_numpy(source_index)
    )


class AutoregressiveNetwork(Network):
    """It is trained, stored and opened as a masked one is, but its passes go through `teacher_forced`."""

    layout: AutoregressiveLayout
    OTHER_PASSES = ("teacher_forced",)

    def __init__(self, backbone: PreTrainedModel, layout: AutoregressiveLayout) -> None:
        super().__init__(backbone, layout)
        self.decoder_start: int | None = None
        if backbone.config.is_encoder_decoder:
            self.decoder_start = getattr(backbone.config, "decoder_start_token_id", None)
            if self.decoder_start is None:
                raise InputError("the model's config.json has no decoder_start_token_id. Add it.")
        # Not the checkpoint's own, which may force tokens or ban repeats that these targets have.
        backbone.generation_config = GenerationConfig(
            eos_token_id=layout.sep_id, pad_token_id=layout.sep_id, decoder_start_token_id=self.decoder_start
        )

    def teacher_forced(self, batch: Sequences, uniform: bool = False) -> dict[str, Tensor]:
        """`logp` and `top` [target tokens], as `LabelReader` gives them. Logits are made only for those tokens."""

        def select(layer: nn.Module, given: tuple[Tensor, ...]) -> Tensor | None:
            return given[0].flatten(0, 1).index_select(0, batch.cells)[None] if get_ident() == thread else None

        thread = get_ident()  # other threads run the same layer
        inputs: dict[str, object] = dict(batch.inputs)
        if batch.source_index is not None:
            mask = batch.inputs["attention_mask"]
            encoded = self.backbone.get_encoder()(input_ids=inputs.pop("input_ids"), attention_mask=mask)
            encoded.last_hidden_state = encoded.last_hidden_state.index_select(0, batch.source_index)
            inputs |= {"encoder_outputs": encoded, "attention_mask": mask[batch.source_index]}
        # A hook, and not the output layer called on its own, since some models scale or cap what it gives.
        with self.backbone.get_output_embeddings().register_forward_pre_hook(select):
            logits = self.backbone(**inputs, use_cache=False).logits[0].float()
        cells = torch.arange(len(logits), device=logits.device)
        return LabelReader(batch.labels, uniform)(self.projection.prediction(logits), cells)


def require_masked(network: Network, purpose: str) -> Network:
    if isinstance(network, AutoregressiveNetwork):
        raise InputError(
            f"{purpose} needs a masked LM, and this model is autoregressive. Use one such as roberta-base."
        )
    return network
