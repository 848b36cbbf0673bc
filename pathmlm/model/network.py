"""The one module that every pass goes through."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, cast

import torch
from torch import Tensor, nn

from pathmlm.model import architectures
from pathmlm.model.attention import IMPLEMENTATION, Packing, SourceCache
from pathmlm.model.batch import Batch, Tokens
from pathmlm.model.heads import Filled, LengthHead, OrderHead
from pathmlm.model.layout import Layout

LOGITS_AT_ONCE = 2**24  # 64 MB in fp32: 333 positions of RoBERTa's vocabulary

Reader = Callable[[Tensor, Tensor, Tensor], dict[str, Tensor]]
"""Turns logits [n, vocabulary] at (rows [n], columns [n]) into named values [n], so that logits are never kept."""


def read_gold(gold: Tensor) -> Reader:
    """Read `logp`, the log-probability of the tokens `gold` [targets, width], and `top`: whether they rank first."""

    def reader(logits: Tensor, rows: Tensor, columns: Tensor) -> dict[str, Tensor]:
        tokens, logp = gold[rows, columns], logits.log_softmax(-1)
        own = logp.gather(1, tokens[:, None])[:, 0]
        return {"token": tokens, "logp": own, "top": own >= logp.detach().amax(-1)}

    return reader


@dataclass
class Output:
    """What a pass gives. Fields that were not asked for are empty."""

    read: dict[str, Tensor] = field(default_factory=dict)
    """The reader's values, [targets, width], zero where nothing was read."""
    length_logits: Tensor | None = None
    """[sources, max_length + 1]"""
    cache: SourceCache | None = None
    hidden: Tensor | None = None
    """The target's hidden states, [real tokens, hidden size]."""
    priority: Tensor | None = None
    """The order head's, [rows, width]."""
    spacing: Tensor | None = None
    """The order head's, [2]."""


class Network(nn.Module):
    """A transformers masked LM, its layout and our heads."""

    def __init__(self, backbone: Any, layout: Layout) -> None:
        super().__init__()
        self.backbone = backbone
        self.layout = layout
        self.heads = nn.ModuleDict()
        self.packed = backbone.config.model_type in architectures.PACKED
        self.first_position = architectures.first_position(backbone)
        if self.packed:
            backbone.set_attn_implementation(IMPLEMENTATION)

    @property
    def device(self) -> torch.device:
        return self.backbone.device

    def add_head(self, name: str) -> Any:
        """Add an untrained head, and return it."""
        hidden_size = self.backbone.config.hidden_size
        heads: dict[str, Callable[[], nn.Module]] = {
            "length": lambda: LengthHead(hidden_size, self.layout.max_length),
            "order": lambda: OrderHead(hidden_size, self.backbone.get_input_embeddings().embedding_dim),
        }
        self.heads[name] = heads[name]().to(self.device)
        return self.heads[name]

    def forward(
        self,
        batch: Batch | Tokens | Filled,
        where: Tensor | None = None,
        reader: Reader | None = None,
        *,
        cache: SourceCache | None = None,
        predict_length: bool = False,
    ) -> Output:
        """Run a batch and apply `reader` at the target positions `where` [targets, width].

        Given sources alone, return their cache (with prefix attention), which later passes over the same sources
        take as `cache`. `predict_length` needs the sources to be encoded, so it does not go with `cache`.
        Given filled states, run the order head alone.
        """
        if isinstance(batch, Filled):
            return self._order_pass(batch)
        if isinstance(batch, Tokens):
            return self._source_pass(batch, predict_length)
        assert where is not None and reader is not None
        output = Output()
        if self.layout.attention == "prefix":
            states = self._run(Packing.prefix(batch, cache))
            split = len(states) - int(batch.target.lengths.sum())
            target_states = states[split:]
            if predict_length:
                output.length_logits = self._length_logits(states[:split], batch.source)
        else:
            joined = batch.joined()
            in_target = joined.positions >= batch.source.lengths[batch.owner, None]
            target_states = self._separately(joined)[in_target[joined.real]]
            if predict_length:  # in a pass of its own: these source states have seen how long the target is
                output.length_logits = self._source_pass(batch.source, True).length_logits
        output.hidden = target_states
        output.read = self._read(target_states[where[batch.target.real]], where, reader)
        return output

    def _source_pass(self, source: Tokens, predict_length: bool) -> Output:
        if self.layout.attention == "prefix":
            packing = Packing.separate(source, record=True)
            states = self._run(packing)
            logits = self._length_logits(states, source) if predict_length else None
            return Output(length_logits=logits, cache=packing.recorded)
        return Output(length_logits=self._length_logits(self._separately(source), source) if predict_length else None)

    def _order_pass(self, filled: Filled) -> Output:
        head, embeddings = self.heads["order"], self.backbone.get_input_embeddings()(filled.target.ids).detach()
        with torch.autocast(self.device.type, enabled=False):
            return Output(
                priority=filled.logp + head(filled, embeddings), spacing=cast(Tensor, head.spacing).clamp(min=0)
            )

    def _separately(self, tokens: Tokens) -> Tensor:
        """States [real tokens, hidden size] with full attention inside each row."""
        if self.packed:
            return self._run(Packing.separate(tokens))
        ids = tokens.ids.masked_fill(~tokens.real, self.layout.tokenizer.pad_token_id or 0)
        return self.backbone.base_model(input_ids=ids, attention_mask=tokens.real.long())[0][tokens.real]

    def _run(self, packing: Packing) -> Tensor:
        positions = packing.positions[None] + self.first_position
        return self.backbone.base_model(input_ids=packing.ids[None], position_ids=positions, packing=packing)[0][0]

    def _length_logits(self, states: Tensor, source: Tokens) -> Tensor:
        rows = source.real.nonzero()[:, 0]
        sums = torch.zeros(len(source.ids), states.shape[1], device=states.device).index_add(0, rows, states.float())
        head = self.heads["length"]
        with torch.autocast(states.device.type, enabled=False):  # bf16 cannot tell neighbouring lengths apart
            return head((sums / source.lengths[:, None]).to(next(head.parameters()).dtype)).float()

    def _read(self, states: Tensor, where: Tensor, reader: Reader) -> dict[str, Tensor]:
        rows, columns = where.nonzero(as_tuple=True)
        size = max(1, LOGITS_AT_ONCE // self.backbone.config.vocab_size)
        chunks = [
            reader(architectures.vocabulary_logits(self.backbone, chunk).float(), at_rows, at_columns)
            for chunk, at_rows, at_columns in zip(
                states.split(size), rows.split(size), columns.split(size), strict=True
            )
        ]
        values = {name: torch.cat([chunk[name] for chunk in chunks]) for name in chunks[0]}
        return {name: flat.new_zeros(where.shape).index_put((rows, columns), flat) for name, flat in values.items()}
